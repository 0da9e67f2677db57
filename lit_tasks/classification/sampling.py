"""Batches in which every class is equally likely."""

from typing import Any

import numpy as np

from lit_tasks.core.data.samplers import TrainSampler


class BalancedSampler(TrainSampler):
    """Draws a class, and then one of its samples. An epoch has as many samples as the data."""

    def __init__(
        self, labels: Any, batch_size: int, seed: int, world_size: int = 1, rank: int = 0
    ) -> None:
        super().__init__(labels, batch_size, seed, world_size, rank)
        weights = 1 / np.bincount(labels)[labels]
        self.chances = weights / weights.sum()

    def batches(self, rng: np.random.Generator) -> np.ndarray:
        return rng.choice(self.size, (self.num_batches, self.batch_size), p=self.chances)
