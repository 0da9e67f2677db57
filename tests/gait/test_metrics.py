import itertools

import numpy as np
import pytest
import torch

from lit_tasks.gait import GaitRank1, metrics


def distance(first, second):
    return (first - second).norm(dim=1).mean()


@pytest.mark.parametrize("at_once", [2**24, 50])
def test_cross_view_rank1_equals_a_loop_over_the_view_matrix(at_once, monkeypatch):
    monkeypatch.setattr(metrics, "MAX_DISTANCES_AT_ONCE", at_once)
    rows = torch.tensor(list(itertools.product(range(6), range(3), range(4))))
    labels, views, walks = rows[torch.rand(len(rows)) > 0.25].T
    embeddings = torch.randn(6, 2, 4)[labels] + torch.randn(len(labels), 2, 4)
    metric = GaitRank1()
    for batch in torch.arange(len(labels)).split(9):
        metric.update(embeddings[batch], labels[batch], views[batch], walks[batch] < 2)

    matrix = np.zeros((3, 3))
    for probe_view, gallery_view in np.ndindex(3, 3):
        gallery = [i for i in range(len(labels)) if walks[i] < 2 and views[i] == gallery_view]
        probes = [i for i in range(len(labels)) if walks[i] >= 2 and views[i] == probe_view]
        nearest = [
            min(gallery, key=lambda g: distance(embeddings[g], embeddings[p])) for p in probes
        ]
        matrix[probe_view, gallery_view] = (labels[nearest] == labels[probes]).float().mean()
    scores = metric.compute()
    assert 0.2 < scores["rank1"] < 1
    assert scores["rank1"] == pytest.approx(matrix[~np.eye(3, dtype=bool)].mean())
    assert scores["rank1_same_view"] == pytest.approx(matrix.diagonal().mean())


def test_without_a_gallery_each_sequence_is_matched_against_the_others():
    metric = GaitRank1()
    metric.update(torch.tensor([0, 1, 5, 9, 10.0]).view(5, 1, 1), torch.tensor([0, 0, 1, 2, 3]))
    assert metric.compute() == {"rank1": pytest.approx(0.4)}
