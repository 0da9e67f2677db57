import numpy as np
import pytest
import torch
from sklearn.metrics import accuracy_score
from sklearn.model_selection import KFold

from lit_tasks.face import FaceRecognition, PairVerification
from lit_tasks.face.pairs import draw_pairs
from tests.face.inputs import pair_embeddings
from tests.references import numbers


@pytest.mark.parametrize("count", [47, 120])
def test_verification_equals_a_plain_ten_fold_loop(count):
    labels = np.arange(60) % 12
    embeddings = torch.randn(12, 8)[labels] + torch.randn(60, 8)
    pairs = draw_pairs(labels)[:count]
    metric = PairVerification(pairs)
    for ids in torch.randperm(60).split(7):
        metric.update(embeddings[ids], ids)

    cosines = torch.cosine_similarity(
        embeddings[pairs[:, 0]].double(), embeddings[pairs[:, 1]].double()
    )
    distances, same, folds = 2 - 2 * cosines.numpy(), pairs[:, 2], []
    for rest, fold in KFold(10).split(pairs):
        best = max(np.arange(0, 4, 0.01), key=lambda t: np.sum((distances[rest] < t) == same[rest]))
        folds.append(accuracy_score(same[fold], distances[fold] < best))
    scores = metric.compute()
    assert 0.5 < scores["accuracy"] < 1
    assert scores["accuracy"] == pytest.approx(np.mean(folds))
    assert scores["accuracy_std"] == pytest.approx(np.std(folds))


@pytest.mark.parametrize("seed", range(5))
def test_drawn_pairs_are_right_balanced_and_distinct(seed):
    labels = np.random.default_rng(seed).integers(15, size=30) * 7
    first, second, same = draw_pairs(labels).T
    assert np.array_equal(labels[first] == labels[second], same)
    assert same.tolist() == [1, 0] * (len(same) // 2)
    assert (first != second).all()
    assert len({frozenset(pair) for pair in zip(first, second, strict=True)}) == len(same)


@pytest.mark.parametrize("flip", ["sum", "unit_sum", "none"])
def test_the_ways_of_fusing_the_mirrored_embedding(flip):
    net = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(12, 5))
    module = FaceRecognition(net, 2, embedding_size=5, normalize=False, flip=flip)
    images, metric = torch.rand(3, 3, 2, 2), PairVerification()
    module.score((images, torch.arange(3)), metric)
    views = [net(images)] + [net(images.flip(3))] * (flip != "none")
    norms = [view.norm(dim=1) for view in views]
    if flip == "unit_sum":
        views = [view / norm[:, None] for view, norm in zip(views, norms, strict=True)]
    torch.testing.assert_close(metric.kept()[::2], [sum(views), sum(norms) / len(norms)])


def test_figures_equal_arcface_torchs():
    embeddings, same = pair_embeddings()
    metric = PairVerification(np.column_stack([np.arange(12000).reshape(-1, 2), same]))
    metric.update(embeddings, torch.arange(12000))
    scores = metric.compute()
    for name, expected in numbers("face", "arcface_torch")["pairs"].items():
        assert scores[name] == pytest.approx(expected, rel=1e-5), name
    accepted = (
        torch.cosine_similarity(embeddings[::2], embeddings[1::2]) > scores["cosine_threshold"]
    )
    assert (accepted.numpy() == same).mean() == pytest.approx(float(scores["accuracy"]), abs=2e-3)
