"""Sequences as clips."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import default_collate

from lit_tasks.core.sampling import Draw, Samples
from lit_tasks.gait.formats.tree import Sequences
from lit_tasks.gait.protocols import Trial
from lit_tasks.gait.transforms import FrameChoice, cut_sides


@dataclass(frozen=True, eq=False)
class Clips(Samples):
    """Some ``rows`` of the sequences.

    A training sample is ``(clip, label)``, and adds its length unless that is fixed. One for
    scoring is ``(clip, label, length, index)``.
    """

    sequences: Sequences
    rows: np.ndarray
    labels: np.ndarray
    choice: FrameChoice
    trial: Trial | None = None

    def __len__(self) -> int:
        return len(self.rows)

    def load(self, index: int, rng: np.random.Generator | None) -> tuple[Any, ...]:
        row, label = self.rows[index], int(self.labels[index])
        chosen = self.choice.choose(int(self.sequences.lengths[row]), rng)
        clip = torch.from_numpy(cut_sides(self.sequences.read(row, chosen)))
        if rng is None:
            return clip, label, len(clip), index
        return (clip, label) if isinstance(self.choice.frames, int) else (clip, label, len(clip))

    def name_of(self, index: int) -> str:
        return "/".join(self.sequences.keys[self.rows[index]])

    def batch(self, keys: Sequence[int | Draw]) -> tuple[Tensor, ...]:
        """With the clips padded to the longest."""
        samples = [self[key] for key in keys]
        if len({len(sample[0]) for sample in samples}) == 1:
            return tuple(default_collate(samples))
        clips = pad_sequence([sample[0] for sample in samples], batch_first=True)
        return clips, *default_collate([sample[1:] for sample in samples])
