"""Remembering what a frozen backbone made of each image, so that it sees none twice."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, nn

MAX_BYTES = 2**29


class FeatureCache:
    """A frozen backbone's features, by the pixels that they came from.

    Pixels tell an image, so any loader will do, and an augmented image is never mistaken for one
    seen before.

    Args:
        head: The net's last layer, which goes on learning; None if the whole net is frozen.
    """

    def __init__(self, head: nn.Module | None) -> None:
        self.head = head
        self._features: dict[int, Tensor] = {}
        self._room = MAX_BYTES

    def __call__(self, pixels: Tensor, forward: Callable[[Tensor], Tensor]) -> Tensor:
        """What ``forward`` gives for a batch of pixels."""
        keys = content_keys(pixels).tolist()
        rows = [row for row, key in enumerate(keys) if key not in self._features]
        new: dict[int, Tensor] = {}
        if rows:
            features, output = self._run(forward, pixels[rows])
            if features is None:
                return output
            new = {keys[row]: one for row, one in zip(rows, features.detach(), strict=True)}
        features = torch.stack([new[key] if key in new else self._features[key] for key in keys])
        for key, one in new.items():
            if one.nbytes <= self._room:
                # A copy, since a view would keep all of the batch's tokens.
                self._features[key] = one.clone()
                self._room -= one.nbytes
        return self.head(features) if self.head else features

    def _run(
        self, forward: Callable[[Tensor], Tensor], pixels: Tensor
    ) -> tuple[Tensor | None, Tensor]:
        """The head's input, unless the net does more with it than to end in the head."""
        if self.head is None:
            return (output := forward(pixels)), output
        calls: list[tuple[Tensor, Tensor]] = []
        with self.head.register_forward_hook(lambda _, given, out: calls.append((given[0], out))):
            output = forward(pixels)
        return calls[0][0] if len(calls) == 1 and calls[0][1] is output else None, output


def content_keys(pixels: Tensor) -> Tensor:
    """A 64-bit hash of each sample of a batch, ``[B]``."""
    data = pixels.contiguous().flatten(1).view(torch.uint8)
    words = (F.pad(data, (0, -data.shape[1] % 8)) if data.shape[1] % 8 else data).view(torch.int64)
    generator = torch.Generator().manual_seed(pixels.shape[-1])
    factors = torch.randint(2**62, (2, words.shape[1]), generator=generator).to(words.device) | 1
    mixed = words * factors[0]
    # A product alone would leave a word's last byte to tell in only eight bits.
    return ((mixed ^ (mixed >> 32)) * factors[1]).sum(1)
