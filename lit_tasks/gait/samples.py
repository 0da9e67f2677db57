"""Sequences as clips."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import default_collate

from lit_tasks.core.sampling import Samples
from lit_tasks.gait.formats.silhouettes import Sequences
from lit_tasks.gait.transforms import cut_sides, unordered_frames


@dataclass(frozen=True, eq=False)
class Clips(Samples):
    """Some ``rows`` of the sequences.

    A training sample is ``(clip, label)``, with ``frames`` frames. One for scoring is
    ``(clip, label, length, view, in_gallery)``, with all of them.
    """

    sequences: Sequences
    rows: np.ndarray
    labels: np.ndarray
    views: np.ndarray
    in_gallery: np.ndarray
    frames: int

    def __len__(self) -> int:
        return len(self.rows)

    def load(self, index: int, rng: np.random.Generator | None) -> tuple[Any, ...]:
        row, label = self.rows[index], int(self.labels[index])
        start, length = self.sequences.starts[row], int(self.sequences.lengths[row])
        chosen = np.arange(length) if rng is None else unordered_frames(length, self.frames, rng)
        clip = torch.from_numpy(cut_sides(self.sequences.frames[start + chosen]))
        if rng is not None:
            return clip, label
        return clip, label, length, int(self.views[index]), bool(self.in_gallery[index])


def pad_clips(samples: Sequence[tuple[Any, ...]]) -> tuple[Tensor, ...]:
    """Collate samples, padding their clips to the longest."""
    clips = pad_sequence([sample[0] for sample in samples], batch_first=True)
    return clips, *default_collate([sample[1:] for sample in samples])
