import math

import pytest
import torch
import torch.nn.functional as F

from lit_tasks.core import InputError
from lit_tasks.face import AdaFace, Margin, MarginSoftmax, PlainSoftmax
from lit_tasks.face.partial_fc import negatives
from tests.face.inputs import head_inputs
from tests.references import assert_digest, numbers


@pytest.fixture(autouse=True)
def several_chunks(monkeypatch):
    monkeypatch.setattr(negatives, "chunk_rows", lambda table: 5)


def by_the_paper(embeddings, head, labels, rows=None):
    margin, losses = head.margin, []
    centres = head.centres.double().view(len(head.centres), -1, embeddings.shape[1])
    for embedding, label in zip(embeddings.double(), labels.tolist(), strict=True):
        cosines = torch.cosine_similarity(embedding, centres, dim=2).amax(1)
        target = torch.cos(margin.m1 * torch.acos(cosines[label]) + margin.m2) - margin.m3
        others = cosines[[row for row in rows or range(len(centres)) if row != label]]
        others = others * (others <= (head.interclass_filter or 1))
        logits = margin.scale * torch.cat([target[None], others])
        losses.append(logits.logsumexp(0) - logits[0])
    return torch.stack(losses).mean().float()


@pytest.mark.parametrize(
    "margins", [(1, 0.5, 0), (1, 0, 0.4), (1, 0.3, 0.2), (1.2, 0, 0), (1, 0, 0)]
)
@pytest.mark.parametrize("sample_rate", [1, 0.4])
@pytest.mark.parametrize(("sub_centres", "limit"), [(1, None), (3, None), (1, 0.2), (2, 0.2)])
def test_loss_and_gradients_equal_the_formula(margins, sample_rate, sub_centres, limit):
    head = MarginSoftmax(32, 43, Margin(30, *margins), sample_rate, sub_centres, limit)
    embeddings, labels = torch.randn(12, 32, requires_grad=True), torch.randint(43, (12,))
    ours = head(embeddings, labels)[0]
    gradients = torch.autograd.grad(ours, [embeddings, head.centres])
    rows = gradients[1].coalesce().indices()[0].tolist() if sample_rate < 1 else None
    expected = by_the_paper(embeddings, head, labels, rows)
    torch.testing.assert_close(ours, expected)
    torch.testing.assert_close(
        [gradient.to_dense() for gradient in gradients],
        torch.autograd.grad(expected, [embeddings, head.centres]),
        atol=1e-3,
        rtol=1e-4,
    )


def assert_reference(head, expected, calls=1):
    embeddings, head.centres.data, labels = head_inputs()
    embeddings.requires_grad_()
    for _ in range(calls):
        loss, _ = head(embeddings, labels)
    loss.backward()
    assert loss.item() == pytest.approx(expected["loss"], rel=1e-4)
    assert_digest(embeddings.grad, expected["embeddings"])
    assert_digest(head.centres.grad, expected["centres"])


@pytest.mark.parametrize(
    ("name", "margin", "limit"),
    [
        ("arcface", Margin(straight_through=True), None),
        ("cosface", Margin(m2=0, m3=0.4), None),
        ("no_margin", Margin(m2=0), None),
        ("filtered", Margin(m2=0, m3=0.4), 0.4),
    ],
)
def test_loss_and_gradients_equal_arcface_torchs(name, margin, limit):
    head = MarginSoftmax(16, 37, margin, interclass_filter=limit)
    assert_reference(head, numbers("face", "arcface_torch")["head"][name])


def test_adaface_equals_its_authors_after_six_batches():
    head = MarginSoftmax(16, 37, AdaFace(momentum=0.5))
    assert_reference(head, numbers("face", "AdaFace"), calls=6)


def test_adaface_keeps_its_statistics_from_scoring_and_overflows():
    margin = AdaFace()
    margin(torch.zeros(2), torch.tensor([1, torch.nan]))
    margin.eval()(torch.zeros(2), torch.tensor([1.0, 2]))
    assert margin.norm_statistics.tolist() == [20, 100]


def test_plain_softmax_is_a_linear_layer():
    head = MarginSoftmax(16, 37, PlainSoftmax())
    embeddings, head.centres.data, labels = head_inputs()
    inputs = [embeddings.requires_grad_(), head.centres]
    logits = F.linear(*inputs)
    (ours, accuracy), expected = head(embeddings, labels), F.cross_entropy(logits, labels)
    torch.testing.assert_close(ours, expected)
    torch.testing.assert_close(*(torch.autograd.grad(loss, inputs) for loss in (ours, expected)))
    assert accuracy == (logits.argmax(1) == labels).float().mean()


def test_sampling_keeps_the_positives_and_draws_the_rest_evenly():
    head, labels = MarginSoftmax(4, 50, sample_rate=0.2), torch.tensor([7, 7, 49, 0])
    counts = torch.zeros(50)
    for _ in range(200):
        head.centres.grad = None
        head(torch.randn(4, 4), labels)[0].backward()
        (rows,) = head.centres.grad.indices()
        assert len(rows.unique()) == 10
        counts[rows] += 1
    assert counts[labels].eq(200).all()
    assert 10 < counts[counts < 200].min() <= counts[counts < 200].max() < 55


def test_a_batch_with_more_identities_than_the_sample_keeps_them_all():
    head = MarginSoftmax(4, 50, sample_rate=0.02)
    head(torch.randn(9, 4), torch.arange(9) * 5)[0].backward()
    assert head.centres.grad.indices()[0].tolist() == list(range(0, 45, 5))


def test_the_target_logit_falls_all_the_way_to_pi():
    logits = Margin()(torch.linspace(0.01, math.pi - 0.01, 300).cos(), torch.ones(300))
    assert (logits.diff() < 0).all()


@pytest.mark.parametrize("margin", [Margin(m3=2), Margin(straight_through=True), AdaFace()])
@pytest.mark.parametrize("dtype", [None, torch.bfloat16, torch.float16])
@pytest.mark.parametrize("sign", [1, -1])
def test_it_is_finite_at_the_poles_and_accuracy_ignores_the_margin(sign, dtype, margin):
    head = MarginSoftmax(8, 3, margin)
    embeddings = (sign * head.centres).detach().requires_grad_()
    with torch.autocast("cpu", dtype, enabled=dtype is not None):
        loss, accuracy = head(embeddings, torch.arange(3))
    loss.backward()
    assert all(tensor.isfinite().all() for tensor in (loss, embeddings.grad, head.centres.grad))
    assert accuracy == (sign == 1)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_half_precision_is_close_to_full(dtype):
    head, results = MarginSoftmax(16, 37), []
    embeddings, head.centres.data, labels = head_inputs()
    for half in (False, True):
        with torch.autocast("cpu", dtype, enabled=half):
            loss = head(embeddings.requires_grad_(), labels)[0]
        results.append([loss, *torch.autograd.grad(loss, [embeddings, head.centres])])
    for full, half in zip(*results, strict=True):
        assert 0 < (full - half).norm() < 0.05 * full.norm()


@pytest.mark.parametrize("label", [-1, 3])
def test_a_label_without_a_centre_is_refused(label):
    with pytest.raises(InputError, match=r"0\.\.2"):
        MarginSoftmax(4, 3)(torch.randn(2, 4), torch.tensor([0, label]))
