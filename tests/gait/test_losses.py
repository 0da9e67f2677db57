import itertools

import pytest
import torch

from lit_tasks.gait import PartClassifier, batch_all_triplet, losses
from tests.gait.inputs import loss_inputs
from tests.references import assert_digest, numbers


def every_triple(embeddings, labels, margin):
    values = []
    for part in embeddings.unbind(1):
        terms = [
            (part[a] - part[p]).norm() - (part[a] - part[n]).norm() + margin
            for a, p, n in itertools.product(range(len(labels)), repeat=3)
            if labels[a] == labels[p] != labels[n]
        ]
        active = [term for term in terms if term > 0]
        values.append(sum(active) / len(active) if active else part.sum() * 0)
    return torch.stack(values).mean()


@pytest.mark.parametrize("labels", [[0, 0, 1, 1, 2, 2], [4, 9, 4, 4, 1, 9, 4], [0, 1, 2], [3, 3]])
@pytest.mark.parametrize("scale", [0.1, 1.0])
def test_triplet_loss_and_gradient_equal_a_loop_over_triples(labels, scale):
    embeddings = (scale * torch.randn(len(labels), 3, 5, dtype=torch.double)).requires_grad_()
    ours = batch_all_triplet(embeddings, torch.tensor(labels), 0.2)
    expected = every_triple(embeddings, labels, 0.2)
    torch.testing.assert_close(ours, expected)
    torch.testing.assert_close(
        *(torch.autograd.grad(loss, embeddings) for loss in (ours, expected))
    )


def test_identical_clips_give_the_margin_and_a_finite_gradient():
    embeddings = torch.ones(4, 2, 3, requires_grad=True)
    loss = batch_all_triplet(embeddings, torch.tensor([0, 0, 1, 1]), 0.2)
    loss.backward()
    assert loss.item() == pytest.approx(0.2, abs=1e-5)
    assert embeddings.grad.isfinite().all()


def test_the_classifier_is_smoothed_cross_entropy_on_each_parts_cosines():
    head, embeddings, labels = PartClassifier(3, 4, 5), torch.randn(6, 3, 4), torch.randint(5, (6,))
    normed = (embeddings - embeddings.mean(0)) / (embeddings.var(0, correction=0) + 1e-5).sqrt()
    values = []
    for part in range(3):
        cosines = torch.cosine_similarity(normed[:, part, :, None], head.centres[part][None], dim=1)
        log_p = (16 * cosines).log_softmax(1)
        values.append(-0.9 * log_p[range(6), labels].mean() - 0.1 * log_p.mean())
    torch.testing.assert_close(head(embeddings, labels)[0], torch.stack(values).mean())


def test_triplet_loss_and_gradient_equal_opengaits(monkeypatch):
    monkeypatch.setitem(losses.DISTANCES_AT_ONCE, "cpu", 300)
    (embeddings, labels), expected = loss_inputs(), numbers("gait", "OpenGait")["triplet"]
    loss = batch_all_triplet(embeddings.requires_grad_(), labels)
    loss.backward()
    # OpenGait's distance from a clip to itself is a rounding error, not 0.
    assert loss.item() == pytest.approx(expected["loss"], rel=1e-3)
    assert_digest(embeddings.grad, expected["gradient"], tolerance=1e-3)


def test_without_a_classifier_accuracy_is_that_of_the_nearest_clip():
    embeddings = torch.tensor([0, 1, 5, 9, 10.0]).view(5, 1, 1)
    assert losses.nearest_neighbour_accuracy(embeddings, torch.tensor([0, 0, 1, 2, 3])) == 0.4
