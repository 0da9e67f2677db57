"""Which samples each rank loads, and in what order.

The samplers are ``DistributedSampler``s that yield flat keys, which Lightning leaves alone.
"""

from collections.abc import Iterator, Sequence, Sized
from typing import Any

import numpy as np
from torch.utils.data import DistributedSampler

from lit_tasks.core.data.samples import Draw
from lit_tasks.core.errors import InputError


class TrainSampler(DistributedSampler[Draw]):
    """Full global batches in an order set by (seed, epoch), each split over the ranks.

    Args:
        dataset: The training samples.
        batch_size: The global batch.
        seed: The seed of the run.
        world_size: The number of ranks.
        rank: This process's rank.
    """

    def __init__(
        self, dataset: Any, batch_size: int, seed: int, world_size: int = 1, rank: int = 0
    ) -> None:
        super().__init__(dataset, world_size, rank, seed=seed)
        if batch_size < 1 or batch_size % world_size:
            raise InputError(
                f"batch_size {batch_size} is the global batch and cannot be split evenly over "
                f"{world_size} processes. Use a positive multiple of {world_size}."
            )
        self.size = len(dataset)
        self.batch_size = batch_size
        self.num_batches = max(1, self.size // batch_size)
        self._start = (0, 0)

    def resume(self, epoch: int, batches_done: int) -> None:
        """Go on from a place in an epoch. The length stays whole, as Lightning expects."""
        self._start = (epoch, batches_done)
        # Lightning starts the workers before it first calls set_epoch.
        self.set_epoch(epoch)

    def batches(self, rng: np.random.Generator) -> np.ndarray:
        """One epoch's sample indices, ``[num_batches, batch_size]``."""
        # resize drops the remainder, or repeats a data set that is smaller than one batch.
        return np.resize(rng.permutation(self.size), (self.num_batches, self.batch_size))

    def __len__(self) -> int:
        return self.num_batches * self.batch_size // self.num_replicas

    def __iter__(self) -> Iterator[Draw]:
        rng = np.random.default_rng([self.seed, self.epoch])
        samples = self.batches(rng)
        draws = np.stack([samples, rng.integers(2**63, size=samples.shape)], axis=-1)
        start_epoch, batches_done = self._start
        first = batches_done if self.epoch == start_epoch else 0
        for batch in draws[first:, self.rank :: self.num_replicas]:
            yield from map(Draw._make, batch.tolist())


class EvalSampler(DistributedSampler[int]):
    """Each sample once. Ranks get runs of whole batches, so batches are the same on any number.

    A rank with no sample gets the key None, and so one batch that is None, since DDP's first
    forward pass waits for every rank.
    """

    def __init__(self, dataset: Sized, batch_size: int, world_size: int = 1, rank: int = 0) -> None:
        super().__init__(dataset, world_size, rank, shuffle=False)  # type: ignore[arg-type]
        num_batches = -(-len(dataset) // batch_size)
        first, end = (-(-num_batches * r // world_size) * batch_size for r in (rank, rank + 1))
        own = range(first, min(end, len(dataset)))
        self._indices: Sequence[Any] = own or [None]

    def __len__(self) -> int:
        return len(self._indices)

    def __iter__(self) -> Iterator[int]:
        return iter(self._indices)
