import numpy as np
import pytest

from lit_tasks.core import InputError
from lit_tasks.core.data.samplers import EvalSampler, TrainSampler

CASES = np.random.default_rng(0).integers(1, [90, 6, 5], size=(25, 3)).tolist()


@pytest.mark.parametrize(("size", "per_rank", "world"), CASES)
def test_ranks_share_out_the_batches_of_one_process(size, per_rank, world):
    batch = per_rank * world
    alone = list(TrainSampler(range(size), batch, seed=3))
    assert len(alone) == max(1, size // batch) * batch
    assert len({draw.sample for draw in alone}) == min(size, len(alone))
    assert len({draw.seed for draw in alone}) == len(alone)
    for rank in range(world):
        sampler = TrainSampler(range(size), batch, 3, world, rank)
        assert list(sampler) == alone[rank::world]
        assert len(sampler) == len(alone) // world


@pytest.mark.parametrize(("size", "batch", "world"), CASES)
def test_scoring_sees_each_sample_once_in_the_same_batches(size, batch, world):
    samplers = [EvalSampler(range(size), batch, world, rank) for rank in range(world)]
    busy = [own for own in map(list, samplers) if own != [None]]
    assert [index for own in busy for index in own] == list(range(size))
    assert all(own[0] % batch == 0 for own in busy)
    assert all(len(sampler) for sampler in samplers)


def test_the_order_follows_seed_and_epoch():
    def order(seed, epoch):
        sampler = TrainSampler(range(40), 8, seed)
        sampler.set_epoch(epoch)
        return tuple(sampler)

    assert len({order(0, 0), order(0, 0), order(0, 1), order(1, 0)}) == 3


def test_an_uneven_split_is_refused():
    with pytest.raises(InputError, match="multiple of 3"):
        TrainSampler(range(40), 8, 0, world_size=3)
