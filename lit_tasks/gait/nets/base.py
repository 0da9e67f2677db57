"""The shape that all gait nets have: features of frames, a maximum over time, then parts."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from lit_tasks.core.checkpoint.rebuild import Rebuildable
from lit_tasks.core.errors import InputError
from lit_tasks.core.nn.layers import batch_norms
from lit_tasks.core.nn.transfer import upload
from lit_tasks.gait.nets.packing import Packing

# A multiple of every net's time stride.
MAX_FRAMES_AT_ONCE = 240


class Window(NamedTuple):
    """Frames ``start`` to ``end`` of a clip, of which ``first`` to ``last`` have their context."""

    clip: int
    start: int
    first: int
    last: int
    end: int


class GaitNet(Rebuildable, nn.Module):
    """Clips ``[B, T, H, W]``, and their ``lengths [B]`` if padded, to embeddings ``[B, parts, D]``.

    Out of training, an embedding depends on nothing but its clip, and long clips are taken a window
    at a time, with the result of the whole.

    Attributes:
        context: How many frames either way a frame's features depend on.
        time_stride: The input frames for each frame of features.
    """

    context = 0
    time_stride = 1

    def encode(self, frames: Tensor, packing: Packing) -> list[Tensor]:
        """The features of frames ``[F, 1, H, W]`` whose maximum over time is taken."""
        raise NotImplementedError

    def to_parts(self, maxima: list[Tensor]) -> Tensor:
        """``[B, parts, C]`` from those maxima."""
        raise NotImplementedError

    def build_parts(self, parts: int, channels: int, embedding_size: int) -> None:
        """Add a linear layer for each part, and draw all weights. Call it last."""
        self.embedding_shape = (parts, embedding_size)
        self.part_weights = nn.Parameter(torch.empty(parts, channels, embedding_size))
        for parameter in self.parameters():
            if parameter.ndim > 1:
                nn.init.xavier_uniform_(parameter)
        for norm in batch_norms(self):
            nn.init.normal_(norm.weight, 1, 0.02)

    def forward(self, clips: Tensor, lengths: Tensor | None = None) -> Tensor:
        count, longest = clips.shape[:2]
        if lengths is None and (
            torch.compiler.is_exporting() or self._fits_at_once(count, longest)
        ):
            packing = Packing(count, longest)
            features = self.encode(clips.flatten(0, 1)[:, None], packing)
            maxima = list(map(packing.strided(self.time_stride, clips.device).maximum, features))
        else:
            maxima = self._maxima_by_window(clips, lengths)
        parts = self.to_parts(maxima)
        # The triplet margin is small beside the embeddings, and half precision would blur it.
        with torch.autocast(clips.device.type, enabled=False):
            return torch.einsum(
                "bpc,pcd->bpd", parts.to(self.part_weights.dtype), self.part_weights
            )

    def _fits_at_once(self, count: int, frames: int) -> bool:
        return frames >= self.time_stride and (
            self.training or count * frames <= MAX_FRAMES_AT_ONCE
        )

    # Compiled, this would be compiled again for almost every batch's lengths.
    @torch.compiler.disable
    def _maxima_by_window(self, clips: Tensor, given: Tensor | None) -> list[Tensor]:
        lengths = [clips.shape[1]] * len(clips) if given is None else given.tolist()
        maxima: list[Tensor] = []
        for packing, rows, owners, counted in self._plan(lengths, clips.shape[1], clips.device):
            features = self.encode(clips.flatten(0, 1)[rows, None], packing)
            after = packing.strided(self.time_stride, clips.device)
            found = [after.maximum(maps, counted) for maps in features]
            if self.training:
                return found
            maxima = maxima or [x.new_full((len(clips), *x.shape[1:]), -torch.inf) for x in found]
            # A group has at most one window of each clip.
            maxima = [
                m.index_copy(0, owners, m[owners].maximum(x))
                for m, x in zip(maxima, found, strict=True)
            ]
        return maxima

    def _plan(
        self, lengths: list[int], longest: int, device: torch.device
    ) -> list[tuple[Packing, Tensor, Tensor, Tensor | None]]:
        """Each group of windows' packing, frames and clips, and the features that count."""
        if not 0 < min(lengths) <= max(lengths) <= longest:
            raise InputError(f"lengths must be in 1..{longest}, the frames of the padded clips.")
        plan = []
        for group in self._groups(lengths):
            clip, start, first, last, end = torch.tensor(group).T[..., None]
            frames = start + torch.arange(int((end - start).max()))
            rows = (clip * longest + frames % torch.tensor(lengths)[clip])[frames < end]
            counted = ((frames >= first) & (frames < last))[:, :: self.time_stride]
            rows, owners, counted = (upload(x, device) for x in (rows, clip[:, 0], counted))
            plan.append(
                (
                    Packing.of((end - start)[:, 0], device),
                    rows,
                    owners,
                    None if self.training else counted,
                )
            )
        return plan

    def _groups(self, lengths: list[int]) -> Iterator[list[Window]]:
        group: list[Window] = []
        frames = 0
        for clip, length in enumerate(lengths):
            # A clip too short for the stride is played again.
            length *= -(-self.time_stride // length)
            step = length if self.training else MAX_FRAMES_AT_ONCE
            for first in range(0, length, step):
                start, end = max(0, first - self.context), min(length, first + step + self.context)
                if group and not self.training and frames + end - start > MAX_FRAMES_AT_ONCE:
                    yield group
                    group, frames = [], 0
                group.append(Window(clip, start, first, first + step, end))
                frames += end - start
        yield group


def strips(maps: Tensor, count: int) -> Tensor:
    """Maps ``[B, C, H, W]`` as horizontal strips ``[B, count, cells, C]``."""
    check_rows(maps.shape[2], count)
    return maps.permute(0, 2, 3, 1).reshape(maps.shape[0], count, -1, maps.shape[1])


def pool_strips(maps: Tensor, counts: Sequence[int]) -> Tensor:
    """The mean plus the maximum of each strip, ``[B, sum(counts), C]``."""
    cuts = [strips(maps, count) for count in counts]
    return torch.cat([cut.mean(2) + cut.amax(2) for cut in cuts], 1)


def check_rows(rows: int, count: int) -> None:
    if rows % count:
        raise InputError(
            f"A feature map has {rows} rows, which {count} strips do not divide. "
            "Change the net's parts or strides, or data.frame_size."
        )
