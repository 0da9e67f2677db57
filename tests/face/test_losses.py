import math

import pytest
import torch

from lit_tasks.face import Margin, MarginSoftmax


def by_the_paper(embeddings, centres, labels, margin):
    losses = []
    for embedding, label in zip(embeddings.double(), labels, strict=True):
        logits = list(torch.cosine_similarity(embedding[None], centres.double()))
        logits[label] = torch.cos(margin.m1 * torch.acos(logits[label]) + margin.m2) - margin.m3
        logits = margin.scale * torch.stack(logits)
        losses.append(logits.logsumexp(0) - logits[label])
    return torch.stack(losses).mean().float()


@pytest.mark.parametrize(
    "margins", [(1, 0.5, 0), (1, 0, 0.4), (1, 0.3, 0.2), (1.2, 0, 0), (1, 0, 0)]
)
def test_loss_and_gradients_equal_the_formula(margins):
    head = MarginSoftmax(32, 7, Margin(30, *margins))
    embeddings, labels = torch.randn(12, 32, requires_grad=True), torch.randint(7, (12,))
    ours, expected = (
        head(embeddings, labels)[0],
        by_the_paper(embeddings, head.centres, labels, head.margin),
    )
    torch.testing.assert_close(ours, expected)
    gradients = [torch.autograd.grad(loss, [embeddings, head.centres]) for loss in (ours, expected)]
    torch.testing.assert_close(*gradients, atol=1e-3, rtol=1e-4)


def test_the_target_logit_falls_all_the_way_to_pi():
    logits = Margin().apply(torch.linspace(0.01, math.pi - 0.01, 300).cos())
    assert (logits.diff() < 0).all()


@pytest.mark.parametrize("half", [False, True])
@pytest.mark.parametrize("sign", [1, -1])
def test_it_is_finite_at_the_poles_and_accuracy_ignores_the_margin(sign, half):
    head = MarginSoftmax(8, 3, Margin(m3=2))
    embeddings = (sign * head.centres).detach().requires_grad_()
    with torch.autocast("cpu", enabled=half):
        loss, accuracy = head(embeddings, torch.arange(3))
    loss.backward()
    assert all(tensor.isfinite().all() for tensor in (loss, embeddings.grad, head.centres.grad))
    assert accuracy == (sign == 1)
