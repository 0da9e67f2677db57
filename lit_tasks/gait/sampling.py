"""P x K batches, which give the triplet loss its positives."""

from typing import Any

import numpy as np

from lit_tasks.core.data.samplers import TrainSampler
from lit_tasks.core.errors import InputError


class SubjectSampler(TrainSampler):
    """Batches of P subjects with K sequences each. An epoch has as many samples as the data.

    Subjects or sequences repeat within a batch only where there are too few.

    Args:
        labels: Each sequence's subject.
        per_subject: K.
        batch_size: P x K, over all ranks.
        seed: The seed of the run.
        world_size: The number of ranks.
        rank: This process's rank.
    """

    def __init__(
        self,
        labels: Any,
        per_subject: int,
        batch_size: int,
        seed: int,
        world_size: int = 1,
        rank: int = 0,
    ) -> None:
        super().__init__(labels, batch_size, seed, world_size, rank)
        if per_subject < 1 or batch_size % per_subject or batch_size < 2 * per_subject:
            raise InputError(
                f"batch_size {batch_size} must be a multiple of sequences_per_subject "
                f"({per_subject}), and at least twice it. Change either."
            )
        self.per_subject = per_subject
        order = np.argsort(labels, kind="stable")
        self.sequences_of = np.split(order, np.flatnonzero(np.diff(labels[order])) + 1)

    def batches(self, rng: np.random.Generator) -> np.ndarray:
        def some(population: int, count: int) -> np.ndarray:
            return np.resize(rng.choice(population, min(population, count), replace=False), count)

        groups = [
            self.sequences_of[subject][some(len(self.sequences_of[subject]), self.per_subject)]
            for _ in range(self.num_batches)
            for subject in some(len(self.sequences_of), self.batch_size // self.per_subject)
        ]
        return np.reshape(groups, (self.num_batches, self.batch_size))
