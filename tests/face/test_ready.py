"""Face models in ONNX files, each given the pixels that it expects."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
import torch.nn.functional as F
from onnx import TensorProto, helper, numpy_helper

from lit_tasks.cli import main
from lit_tasks.core import InputError
from lit_tasks.inference import load
from tests.support import refusal

WEIGHT = np.random.default_rng(0).normal(size=(8, 3, 16, 16)).astype(np.float32)
PIXELS = torch.randint(256, (3, 3, 32, 32), generator=torch.Generator().manual_seed(0)).byte()


def write_model(steps=(), shape=("N", 3, 32, 32), flat=True):
    """One convolution, after some arithmetic on the pixels."""
    nodes, constants, name = [], {"weight": WEIGHT}, "data"
    if shape[3] == 3:
        nodes.append(helper.make_node("Transpose", [name], [name := "first"], perm=[0, 3, 1, 2]))
    for kind, value in steps:
        constants[f"{kind} by"] = np.array([value], np.float32)
        nodes.append(helper.make_node(kind, [name, f"{kind} by"], [name := kind]))
    nodes.append(helper.make_node("Conv", [name, "weight"], ["map"], strides=[16, 16]))
    nodes.append(helper.make_node("Flatten" if flat else "Identity", ["map"], ["out"]))
    ends = (
        [helper.make_tensor_value_info(n, TensorProto.FLOAT, s)]
        for n, s in (("data", shape), ("out", None))
    )
    tensors = [numpy_helper.from_array(value, key) for key, value in constants.items()]
    graph = helper.make_graph(nodes, "net", *ends, tensors)
    onnx.save(
        helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 13)]),
        "m.onnx",
    )


def expected(pixels):
    return F.normalize(F.conv2d(pixels / 127.5 - 1, torch.tensor(WEIGHT), stride=16).flatten(1))


@pytest.mark.parametrize("shape", [("N", 3, 32, 32), (1, 3, 32, 32), (2, 32, 32, 3)])
@pytest.mark.parametrize(
    "steps",
    [
        [],
        [("Sub", 127.5), ("Mul", 1 / 127.5)],
        [("Div", 127.5), ("Add", -1)],
        [("Sub", 0.5), ("Div", 0.5)],
    ],
)
def test_a_model_gets_the_pixels_that_it_expects(steps, shape):
    write_model(steps, shape)
    torch.testing.assert_close(load("m.onnx").predict_step(PIXELS), expected(PIXELS))


def test_a_narrow_model_sees_the_middle_and_a_file_beside_it_says_the_rest():
    write_model(shape=("N", 3, 32, 16))
    Path("m.onnx.json").write_text('{"bgr": true}')
    found = load("m.onnx").predict_step(PIXELS)
    torch.testing.assert_close(found, expected(PIXELS.flip(1)[..., 8:24]))
    Path("m.onnx.json").write_text('{"colours": "BGR"}')
    with pytest.raises(InputError, match=r"m\.onnx\.json must be like"):
        load("m.onnx")


def test_other_files_are_named(capsys):
    write_model(flat=False)
    command = ["predict", "--ckpt_path=m.onnx", "--input=.", "--output=out"]
    assert "no face recognition model" in refusal(command, capsys)
    Path("m.onnx").write_text("version https://git-lfs.github.com/spec/v1")
    assert "m.onnx is no ONNX model" in refusal(command, capsys)


def test_a_bare_export_scores_as_its_checkpoint_without_a_config_and_spares_the_run(new_run, tiny):
    run = new_run("face", "--trainer.precision=32-true").fit()
    trained = run.metrics
    main(["export", f"--ckpt_path={run.path()}", "--output=m.onnx", "--bare=true"])
    main(["validate", "--ckpt_path=m.onnx", f"--data.root={tiny['face']}"])
    found = json.loads(Path("runs/face/m/metrics.json").read_text())
    for score in ("val/accuracy", "val/embedding_norm", "val/cosine_threshold"):
        assert found[score] == pytest.approx(trained[score], rel=1e-3)
    main(run.command("--ckpt_path=m.onnx", subcommand="validate"))
    assert (run.metrics, run.other_scores["val/accuracy"]) == (trained, found["val/accuracy"])
