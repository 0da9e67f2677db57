import numpy as np
import pytest
import torch
from sklearn.metrics import accuracy_score
from sklearn.model_selection import KFold

from lit_tasks.face import FaceRecognition, PairVerification
from lit_tasks.face.pairs import draw_pairs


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


def test_scoring_adds_the_mirrored_embedding():
    module = FaceRecognition(torch.nn.Flatten(), 2, embedding_size=12, normalize=False)
    images, metric = torch.rand(3, 3, 2, 2), PairVerification()
    module.score((images, torch.arange(3)), metric)
    torch.testing.assert_close(metric.kept()[0], (images + images.flip(3)).flatten(1))
