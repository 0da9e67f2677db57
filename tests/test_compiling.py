"""A compiled net is one static graph: Inductor gives dynamic ones a slower layout."""

from functools import partial
from pathlib import Path

import pytest
import torch
import yaml

from lit_tasks.cli import main, training
from tests.recipes import on_tiny_data, shipped_configs

TRANSPOSE = {"layers": 1, "image_size": 64}
# For each family of net, a recipe that compiles it, and what makes its net small.
FAMILIES = {
    "classification/imagenet_resnet50": {"name": "resnet18"},
    "face/ms1mv3_r50": {"depth": 10, "width": 8},
    "face/ms1mv3_mobilefacenet": {"blocks": [1, 1, 1, 1]},
    "face/webface42m_vit_b": {"depth": 2, "width": 32},
    "gait/casia_b_gaitbase": {"width": 8},
    "gait/casia_b_deepgaitv2": {"width": 8},
    "gait/casia_b_baseline": {},
    "gait/casia_b_gaitgl": {},
    "gait/casia_b_gaitpart": {},
    "gait/casia_b_gaitset": {},
    "pose/coco_hrnet_w32": {"width": 16},
    "pose/coco_simple_baseline_r50": {"depth": 18},
    "pose/coco_transpose_h_s": TRANSPOSE | {"trunk_width": 16},
    "pose/coco_transpose_r_a3": TRANSPOSE,
}
QUICK = ("face/ms1mv3_r50", "gait/casia_b_gaitbase")
SMALL_INPUTS = {
    "classification": {"image_size": 32, "train_sizes": [24]},
    "gait": {"frames": 3},
    "pose": {"image_size": 64},
}


@pytest.fixture
def graphs(monkeypatch):
    """For each graph that is compiled, whether its shapes are static. No code is generated."""
    found = []

    def backend(graph, inputs):
        found.append(not any(isinstance(value, torch.SymInt) for value in inputs))
        return graph.forward

    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend=backend))
    monkeypatch.setattr(training, "can_compile", lambda trainer: True)
    torch.compiler.reset()
    yield found
    torch.compiler.reset()


def test_every_compiled_family_is_checked():
    models = {name: on_tiny_data(name, "")["model"]["init_args"] for name in shipped_configs()}
    compiled = {model["net"]["class_path"] for model in models.values() if model.get("compile")}
    assert compiled == {models[name]["net"]["class_path"] for name in FAMILIES}


@pytest.mark.parametrize(
    "name", [pytest.param(n, marks=[pytest.mark.slow] * (n not in QUICK)) for n in FAMILIES]
)
def test_a_fit_with_validation_compiles_one_static_graph(name, graphs, tiny):
    task = name.partition("/")[0]
    config = on_tiny_data(name, tiny[task])
    config["model"]["init_args"]["net"]["init_args"] |= FAMILIES[name]
    config["data"]["init_args"] |= SMALL_INPUTS.get(task, {}) | {"eval_batch_size": 5}
    config["trainer"] |= {"accelerator": "cpu", "max_steps": 3, "val_check_interval": 2}
    Path("small.yaml").write_text(yaml.safe_dump(config))
    main(["fit", "--config=small.yaml", "--trainer.default_root_dir=run"])
    assert "step 2  val/" in Path("run/train.log").read_text()
    assert graphs == [True]
