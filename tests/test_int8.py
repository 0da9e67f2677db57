"""Exports in int8: the same function, on ONNX Runtime's 8-bit kernels, or else a refusal."""

import re
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
import onnx_ir
import onnxruntime
import pytest
import torch
from torch import nn

from lit_tasks import face, inference
from lit_tasks.classification import ImageClassification, TimmNet
from lit_tasks.cli import main
from lit_tasks.core import InputError, RunError
from lit_tasks.core.io.images import write_image
from lit_tasks.core.nn.layers import batch_norms
from lit_tasks.core.nn.onnx_net import Session
from lit_tasks.inference.int8.rewriting import rewrite
from lit_tasks.inference.int8.rounding import to_int8
from lit_tasks.inference.onnx_graph import onnx_model
from lit_tasks.inference.quantizing import DRIFTS
from tests.support import Run, refusal


def noise(count, seed):
    return np.random.default_rng(seed).integers(256, size=(count, 3, 32, 32), dtype=np.uint8)


def embedder(net):
    """With settled norms, and PReLU slopes on both sides of 0 and of 1, as trained nets have."""
    module = face.FaceRecognition(net, 2, flip="none")
    module.preprocessing = {"size": (32, 32)}
    for layer in net.modules():
        if isinstance(layer, nn.PReLU):
            layer.weight.data.uniform_(-0.5, 1.5)
    for norm in batch_norms(net):
        norm.momentum = 1
    module.train()(torch.from_numpy(noise(32, 0)))
    return module.eval()


def error_of(graph, module):
    """Relative to torch's embeddings, on images that the graph has not seen."""
    found = Session(onnx_ir.to_proto(graph).SerializeToString())(noise(8, 2))[0]
    expected = module.predict_step(torch.from_numpy(noise(8, 2))).detach().numpy()
    return np.linalg.norm(found - expected, axis=1).max()


def kernels_of(model):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = "optimized.onnx"
    onnxruntime.InferenceSession(model.SerializeToString(), options)
    return Counter(node.op_type for node in onnx.load("optimized.onnx").graph.node)


@pytest.mark.parametrize(
    "net",
    [
        lambda: face.IResNet(10, 16, 32, 64),
        pytest.param(lambda: face.MobileFaceNet((1, 0, 0, 0), 128, 32, 64), marks=pytest.mark.slow),
    ],
)
def test_face_nets_keep_their_function_and_run_on_8_bit_kernels_alone(net):
    torch.manual_seed(0)
    module = embedder(net())
    model = onnx_model(module).SerializeToString()
    rewritten, rounded = (onnx_ir.from_proto(onnx.load_from_string(model)) for _ in range(2))
    rewrite(rewritten, [noise(32, 1)])
    assert error_of(rewritten, module) < 1e-4
    to_int8(rounded, [noise(32, 1)])
    assert error_of(rounded, module) < 0.25
    onnx.checker.check_model(model := onnx_ir.to_proto(rounded), full_check=True)
    kernels = kernels_of(model)
    assert not kernels.keys() & {"PRelu", "Conv", "FusedConv", "Relu"}
    # Once at each end of the convolutions.
    assert kernels["DequantizeLinear"] == 1


def test_channels_of_very_different_sizes_all_survive():
    torch.manual_seed(0)
    first, second = nn.Conv2d(3, 8, 3, 3), nn.Conv2d(8, 8, 3, groups=8)
    sizes = torch.tensor([10.0, 1] * 4).view(8, 1, 1, 1)
    first.weight.data *= sizes
    second.weight.data /= sizes
    net = nn.Sequential(first, nn.ReLU(), second, nn.Flatten())
    module = embedder(net)
    graph = onnx_ir.from_proto(onnx_model(module))
    to_int8(graph, [noise(64, 1)])
    assert error_of(graph, module) < 0.03


def test_a_transformer_has_its_linear_layers_in_8_bits():
    torch.manual_seed(0)
    module = embedder(TimmNet("test_vit", options={"img_size": 32, "depth": 2, "num_classes": 8}))
    graph = onnx_ir.from_proto(onnx_model(module))
    to_int8(graph, [noise(32, 1)])
    assert error_of(graph, module) < 0.1
    kernels = kernels_of(onnx_ir.to_proto(graph))
    assert kernels["MatMulIntegerToFloat"] + kernels["QGemm"] == 8


@pytest.mark.parametrize(
    "task",
    [
        "pose",
        *(pytest.param(t, marks=pytest.mark.slow) for t in ("classification", "face", "gait")),
    ],
)
def test_the_command_writes_a_model_that_scores_as_its_checkpoint(task, tiny, caplog):
    args = "--trainer.precision=32-true", "--trainer.max_steps=40"
    run = Run(task, tiny[task], Path("run").absolute(), args).fit()
    images = run.root / {"pose": "images", "gait": ""}.get(task, "train")
    command = ["export", f"--ckpt_path={run.path()}", "--output=model.onnx", f"--int8={images}"]
    main([*command, "--max_changed=0.2"])
    assert re.search(r"times as fast.* On \d\d inputs that did not calibrate it", caplog.text)
    assert kernels_of(onnx.load("model.onnx"))["QLinearConv"] > 2
    main(["validate", "--ckpt_path=model.onnx", "--config=run/config.yaml"])
    assert run.other_scores["val/loss"] == pytest.approx(run.metrics["val/loss"], rel=0.1)


def brightness_model():
    """Its second class is for images that are brighter than mid-grey."""
    first, last = nn.Conv2d(3, 4, 1), nn.Linear(4, 2)
    first.weight.data.fill_(1), first.bias.data.zero_()
    last.weight.data, last.bias.data = torch.tensor([[0.0] * 4, [1] * 4]), torch.tensor([6.0, 0])
    net = nn.Sequential(first, nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), last)
    module = ImageClassification(net, 2, normalize=False)
    module.preprocessing = {"size": (8, 8), "channels": 3}
    return module


def write_greys(levels):
    for number, level in enumerate(levels):
        write_image(Path(f"images/{number:02d}.png"), np.full((8, 8, 3), level, np.uint8))


def test_a_model_that_fails_on_images_that_did_not_calibrate_it_is_refused(caplog):
    # Only dark ones calibrate, so the others are clipped to dark.
    write_greys([20, 250, 10] * 5)
    with pytest.raises(RunError, match=r"On 10 inputs.* 50.0% of the answers clearly changed"):
        inference.export(brightness_model(), "model.onnx", int8="images")
    assert not Path("model.onnx").exists()
    write_greys([20, 250, 10, 250, 10, 250] * 3)
    Path("images/zz.png").write_text("damaged")
    inference.export(brightness_model(), "model.onnx", int8="images")
    assert "zz.png is damaged" in caplog.text
    found = inference.load_predictor("model.onnx")(["images/00.png", "images/01.png"])
    assert [one.answers[0].names[0] for one in found] == ["0", "1"]


def test_only_answers_that_clearly_move_count_as_changed():
    class Module:
        multilabel, thresholds = False, [0.5, 0.5]
        preprocessing = {"size": (64, 48)}  # noqa: RUF012

    def changed(task, found, expected):
        return DRIFTS[task](np.float32(found), np.float32(expected), Module).changed

    before = [[0.51, 0.49], [0.9, 0.1], [0.9, 0.1], [0.9, 0.1]]
    after = [[0.49, 0.51], [0.4, 0.6], [np.nan] * 2, [0.9, 0.7]]
    assert changed("classification", after, before) == 0.5
    Module.multilabel = True
    assert changed("classification", after, before) == 0.75
    assert changed("face", np.eye(4) + np.diag([0, 0.1, 0.3, 0.4]), np.eye(4)) == 0.25
    # The third point is hidden, so its place means nothing.
    before, after = [[5, 5, 1], [5, 5, 0.8], [5, 5, 0.1]], [[6, 5, 1], [8, 5, 1], [40, 5, 0.1]]
    assert changed("pose", [after], [before]) == 0.5


def test_misuses_are_named(capsys):
    write_greys([0] * 11)
    command = ["export", "--ckpt_path=last.ckpt"]
    assert "ends in .onnx" in refusal([*command, "--output=a.pt", "--int8=images"], capsys)
    assert "--boxes is for" in refusal([*command, "--output=a.onnx", "--boxes=a.json"], capsys)
    for options, message in [
        ({"int8": "nowhere"}, "no folder nowhere"),
        ({"int8": "images", "max_changed": 5}, "from 0 to 1"),
        ({"int8": "images"}, "images gives 11 inputs"),
    ]:
        with pytest.raises(InputError, match=message):
            inference.export(brightness_model(), "model.onnx", **options)


@pytest.mark.parametrize("threads", [1, 3])
def test_a_batch_that_threads_share_keeps_its_rows_in_order(threads, monkeypatch):
    module = brightness_model().eval()
    inference.export(module, "model.onnx")
    monkeypatch.setattr(torch, "get_num_threads", lambda: threads)
    pixels = torch.arange(0, 250, 10).byte().view(-1, 1, 1, 1).expand(-1, 3, 8, 8)
    found = inference.load("model.onnx").predict_step(pixels)
    torch.testing.assert_close(found, module.predict_step(pixels))
