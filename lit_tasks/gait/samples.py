"""Sequences as clips."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import default_collate

from lit_tasks.core.data.index import Images
from lit_tasks.core.data.samples import ImageBatch, Samples
from lit_tasks.gait.evaluation.protocols import ProbeGallerySplit
from lit_tasks.gait.formats.tree import SequenceFiles, Sequences
from lit_tasks.gait.preprocessing import cut_sides
from lit_tasks.gait.transforms import FrameChoice


class PaddedClips(NamedTuple):
    """A training batch of clips ``[B, T, H, W]`` that differ in ``lengths [B]``."""

    clips: Tensor
    labels: Any
    lengths: Any


class ScoredClips(NamedTuple):
    """A batch for scoring, whose ``rows [B]`` are the clips' places in the split."""

    clips: Tensor
    labels: Any
    lengths: Any
    rows: Any


@dataclass(frozen=True, eq=False)
class Clips(Samples):
    """Some ``rows`` of the sequences."""

    sequences: Sequences
    rows: np.ndarray
    labels: np.ndarray
    choice: FrameChoice
    probe_gallery: ProbeGallerySplit | None = None

    def __len__(self) -> int:
        return len(self.rows)

    def load(self, index: int, rng: np.random.Generator | None) -> tuple[Any, ...]:
        row, label = self.rows[index], int(self.labels[index])
        chosen = self.choice.choose(int(self.sequences.lengths[row]), rng)
        clip = torch.from_numpy(cut_sides(self.sequences.read(row, chosen)))
        if rng is None:
            return ScoredClips(clip, label, len(clip), index)
        fixed = isinstance(self.choice.frames, int)
        return ImageBatch(clip, label) if fixed else PaddedClips(clip, label, len(clip))

    def name_of(self, index: int) -> str:
        return "/".join(self.sequences.keys[self.rows[index]])

    @property
    def subjects(self) -> list[str]:
        return self.sequences.keys[self.rows, 0].tolist()

    @property
    def files(self) -> Images:
        return SequenceFiles(self.sequences, self.subjects)

    def collate(self, samples: list[Any]) -> Any:
        """With the clips padded to the longest."""
        if len({len(sample[0]) for sample in samples}) == 1:
            return default_collate(samples)
        clips = pad_sequence([sample[0] for sample in samples], batch_first=True)
        return type(samples[0])(clips, *default_collate([sample[1:] for sample in samples]))
