import re
from functools import partial

import pytest
import torch

from lit_tasks.core import InputError
from lit_tasks.core.callbacks.fine_tuning import load_for_new_labels
from lit_tasks.core.checkpoint.format import read_checkpoint
from lit_tasks.gait import (
    DeepGaitV2,
    GaitBase,
    GaitBaseline,
    GaitGL,
    GaitPart,
    GaitRecognition,
    GaitSet,
    module,
)
from lit_tasks.gait.nets import base
from tests.gait import inputs
from tests.references import assert_digest, numbers, seeded_weights

MODES = ("2d", "3d", "p3d")
PUBLISHED = {
    "baseline": (GaitBaseline, "bn_neck"),
    "gaitset": (GaitSet, "none"),
    "gaitpart": (GaitPart, "none"),
    "gaitgl": (GaitGL, "linear"),
    "gaitgl_large": (partial(GaitGL, (32, 64, 128, 256), 2, 2), "linear"),
    "gaitbase": (GaitBase, "bn_neck"),
    **{f"deepgaitv2_{m}": (partial(DeepGaitV2, m, (1, 2, 1, 1)), "bn_neck") for m in MODES},
}
SMALL = {
    "baseline": partial(GaitBaseline, (4, 4, 4), (2, 1), 4),
    "gaitset": partial(GaitSet, (4, 4, 4), (2, 1), 4),
    "gaitpart": partial(GaitPart, (4, 4, 8), (1, 2, 2), 2),
    "gaitgl": partial(GaitGL, (4, 4, 4, 4), 2, 1, 4),
    "gaitgl_paired": partial(GaitGL, (4, 4, 4, 4), 2, 2, 4),
    "gaitbase": partial(GaitBase, 2, parts=2, embedding_size=4),
    **{f"deepgaitv2_{m}": partial(DeepGaitV2, m, (1, 2, 1, 1), 2, 2) for m in MODES},
}


def opengait_checkpoint(shapes):
    """``shapes`` leaves out what follows from a norm's weight, and has # for GaitPart's parts."""
    state = {}
    for pattern, shape in shapes.items():
        for name in {pattern.replace("#", str(part)) for part in range(16)}:
            state[name] = torch.empty(*map(int, shape.split("x")))
            if name.endswith(".weight") and state[name].ndim == 1:
                for entry in ("bias", "running_mean", "running_var"):
                    state[re.sub("weight$", entry, name)] = state[name]
    return {"model": seeded_weights(state), "optimizer": {}, "scheduler": {}, "iteration": 60000}


@pytest.mark.parametrize("name", PUBLISHED)
def test_opengaits_checkpoint_gives_its_embeddings_and_loss(name):
    (make, classifier), expected = PUBLISHED[name], numbers("gait", "OpenGait")["nets"][name]
    torch.save(opengait_checkpoint(expected["weights"]), "opengait.pt")
    model = GaitRecognition(make(), 74, classifier=classifier).eval()
    assert "New for" not in load_for_new_labels(model, read_checkpoint("opengait.pt"))
    with torch.no_grad():
        embeddings = model(inputs.clips())
    assert_digest(embeddings, expected["embeddings"], tolerance=1e-5)
    if model.head:
        loss, _ = model.head(embeddings, torch.tensor([3, 5]))
        assert loss.item() == pytest.approx(expected["cross_entropy"], rel=1e-5)


@pytest.mark.parametrize(
    ("make", "classifier", "classes", "millions"),
    [
        (partial(GaitBaseline, (32, 64, 128, 256)), "bn_neck", 5153, 44.11),
        (partial(GaitBaseline, (32, 64, 128, 256), (16,)), "bn_neck", 20000, 84.15),
        (partial(GaitSet, (64, 128, 256)), "none", 5153, 6.31),
        (partial(GaitPart, (32, 64, 128, 256), (1, 1, 8, 8)), "none", 5153, 4.84),
        (partial(GaitGL, (32, 64, 128, 256), 2, 2), "linear", 5153, 95.62),
        (DeepGaitV2, "bn_neck", 5153, 29.14),
    ],
)
def test_the_large_variants_have_opengaits_sizes(make, classifier, classes, millions):
    with torch.device("meta"):
        model = GaitRecognition(make(), classes, classifier=classifier)
    assert round(sum(p.numel() for p in model.parameters()) / 1e6, 2) == millions


@pytest.mark.parametrize("name", SMALL)
def test_an_embedding_ignores_padding_batch_mates_and_windows(name, monkeypatch):
    net, seen = SMALL[name]().double().eval(), []
    clips, lengths = torch.rand(6, 100, 8, 8).double(), [100, 1, 13, 2, 7, 25]
    alone = torch.cat(
        [net(clip[None, :length]) for clip, length in zip(clips, lengths, strict=True)]
    )
    torch.testing.assert_close(net(clips, torch.tensor(lengths)), alone, atol=1e-12, rtol=0)

    monkeypatch.setattr(base, "MAX_FRAMES_AT_ONCE", 12)
    encode = net.encode
    net.encode = lambda frames, packing: seen.append(len(frames)) or encode(frames, packing)
    torch.testing.assert_close(net(clips, torch.tensor(lengths)), alone, atol=1e-12, rtol=0)
    torch.testing.assert_close(net(clips[:1]), alone[:1], atol=1e-12, rtol=0)
    assert max(seen) <= 12 + 2 * net.context


@pytest.mark.parametrize("name", SMALL)
def test_padding_changes_nothing_in_training_and_every_weight_learns(name):
    net, lengths, results = SMALL[name](), torch.tensor([9, 2, 5]), []
    clips, real = torch.rand(3, 9, 8, 8), (torch.arange(9) < lengths[:, None])[..., None, None]
    for padded in (clips, torch.cat([clips * real, clips], 1)):
        embeddings = net(padded, lengths)
        results.append(
            [embeddings, *torch.autograd.grad(embeddings[0].square().sum(), net.parameters())]
        )
    torch.testing.assert_close(*results)
    assert all(tensor.isfinite().all() for tensor in results[0])


def test_a_gaitgl_clip_shorter_than_its_stride_is_played_again():
    net, clips = SMALL["gaitgl"]().eval(), torch.rand(1, 2, 8, 8)
    torch.testing.assert_close(net(clips), net(clips.repeat(1, 2, 1, 1)))


def test_gaitgls_mean_has_a_gradient_where_a_row_is_dark():
    net = SMALL["gaitgl"]()
    net.power.data.fill_(9)
    net.to_parts([torch.zeros(1, 4, 4, 2)]).sum().backward()
    assert net.power.grad.isfinite()


def test_recomputing_activations_changes_nothing():
    results, clips = [], torch.rand(3, 4, 8, 8)
    for recompute in (False, True):
        torch.manual_seed(0)
        net = SMALL["deepgaitv2_p3d"](checkpoint_activations=recompute)
        net(clips, torch.tensor([4, 2, 3])).sum().backward()
        results.append([net.stem[0].weight.grad, net.stages[1][0].bn1.running_mean])
    torch.testing.assert_close(*results)


def test_a_batch_with_a_very_long_clip_is_scored_clip_by_clip(monkeypatch):
    model = GaitRecognition(SMALL["gaitpart"](), 2).eval()
    batch = torch.rand(2, 9, 8, 8), torch.arange(2), torch.tensor([9, 3])
    expected = model.predict_step(batch, 0)
    monkeypatch.setattr(module, "MAX_PADDED_FRAMES", 10)
    shapes = []
    model.net.register_forward_pre_hook(lambda _, inputs: shapes.append(inputs[0].shape[:2]))
    torch.testing.assert_close(model.predict_step(batch, 0), expected)
    assert shapes == [(1, 9), (1, 3)]
    with pytest.raises(InputError, match="lengths"):
        model(batch[0], torch.tensor([0, 3]))
