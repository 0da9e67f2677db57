"""Clips of any lengths as one run of frames, so that padding costs no work and skews no norm."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from lit_tasks.core.nn.transfer import upload


@dataclass(frozen=True)
class Packing:
    """Which clip each of the frames ``[F, ...]`` belongs to.

    Attributes:
        count: B, the number of clips.
        longest: T, the frames of the longest.
        lengths: ``[B]`` on the CPU, or None if all are T.
        places: Then each frame's place among B x T, on the frames' device.
    """

    count: int
    longest: int
    lengths: Tensor | None = None
    places: Tensor | None = None

    @staticmethod
    def of(lengths: Tensor, device: torch.device) -> "Packing":
        longest = int(lengths.max())
        real = torch.arange(longest) < lengths[:, None]
        if real.all():
            return Packing(len(lengths), longest)
        places = upload(real.flatten().nonzero()[:, 0], device)
        return Packing(len(lengths), longest, lengths, places)

    def strided(self, stride: int, device: torch.device) -> "Packing":
        """After each ``stride`` frames have become one, and the rest of a clip is dropped."""
        if self.lengths is None:
            return Packing(self.count, self.longest // stride)
        return Packing.of(self.lengths // stride, device)

    def pad(self, frames: Tensor, fill: float = 0) -> Tensor:
        """``[F, ...]`` to ``[B, T, ...]``."""
        if self.places is not None:
            padded = frames.new_full((self.count * self.longest, *frames.shape[1:]), fill)
            frames = padded.index_copy(0, self.places, frames)
        return frames.unflatten(0, (self.count, self.longest))

    def pack(self, clips: Tensor) -> Tensor:
        """``[B, T, ...]`` to ``[F, ...]``."""
        frames = clips.flatten(0, 1)
        return frames if self.places is None else frames.index_select(0, self.places)

    def along_time(
        self, layer: Callable[[Tensor], Tensor], maps: Tensor, after: "Packing | None" = None
    ) -> Tensor:
        """Apply a layer for ``[B, C, T, H, W]`` to maps ``[F, C, H, W]``.

        A clip is followed by zeros, as it would be by a convolution's own padding. With equal
        lengths and channels-last maps, nothing is copied.
        """
        clips = self.pad(maps.permute(0, 2, 3, 1)).permute(0, 4, 1, 2, 3)
        return (after or self).pack(layer(clips).permute(0, 2, 3, 4, 1)).permute(0, 3, 1, 2)

    def maximum(self, frames: Tensor, counted: Tensor | None = None) -> Tensor:
        """Each clip's maximum over time, of the frames in ``counted [B, >= T]`` if it is given."""
        clips = self.pad(frames.movedim(1, -1), -torch.inf)
        if counted is not None:
            skipped = ~counted[:, : self.longest]
            clips = clips.masked_fill(
                skipped.view(*skipped.shape, *[1] * (clips.ndim - 2)), -torch.inf
            )
        return clips.amax(1).movedim(-1, 1)
