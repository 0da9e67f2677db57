"""A compiled net is one static graph: Inductor gives dynamic ones a slower layout."""

import copy
from functools import partial
from pathlib import Path

import pytest
import torch
import yaml

from lit_tasks.cli import main, training
from lit_tasks.core import RandomAffine, RandomErase, RandomFlip, RandomLighting, RandomShift
from lit_tasks.face import AdaFace, FaceDataModule, MarginSoftmax, RandomLowResolution, RandomWindow
from lit_tasks.face.partial_fc.negatives import fused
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
    fused.cache_clear()
    yield found
    fused.cache_clear()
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


HEADS = {
    "arcface": {},
    "sampled adaface": {"margin": AdaFace(), "sample_rate": 0.5},
    "filtered sub-centres": {"sub_centres": 2, "interclass_filter": 0.2},
}


def loss_and_gradients(head, compiled):
    head, generator = copy.deepcopy(head), torch.manual_seed(0)
    head.compiled = compiled
    for _ in range(2):
        head.zero_grad()
        embeddings = torch.randn(8, 16, generator=generator, requires_grad=True)
        loss, accuracy = head(embeddings, torch.randint(5000, (8,), generator=generator))
        loss.backward()
    return loss, accuracy, embeddings.grad, head.centres.grad.to_dense(), head.state_dict()


@pytest.mark.parametrize("name", HEADS)
def test_the_face_head_compiles_into_a_few_static_graphs(name, graphs):
    head = MarginSoftmax(16, 5000, **HEADS[name])
    torch.testing.assert_close(loss_and_gradients(head, True), loss_and_gradients(head, False))
    # Both ways for a whole chunk and for the last one, then the targets and the margin.
    assert graphs == [True] * 6


@pytest.mark.slow
@pytest.mark.parametrize("name", HEADS)
def test_the_face_heads_generated_kernels_give_its_gradients(name):
    head = MarginSoftmax(16, 5000, **HEADS[name])
    found, expected = (loss_and_gradients(head, compiled) for compiled in (True, False))
    torch.testing.assert_close(found, expected, atol=1e-3, rtol=1e-4)


def compiled_augmentations(tiny):
    layers = [RandomWindow(), RandomLowResolution(), RandomLighting(saturation=0.2), RandomFlip()]
    layers += [RandomAffine(shear=0.1), RandomShift(reflect=True), RandomErase()]
    data = FaceDataModule(tiny["face"], image_size=32, augmentations=layers)
    data.compile_augmentations()
    pixels = torch.randint(256, (1, 3, 32, 32), dtype=torch.uint8).repeat(8, 1, 1, 1)

    def augmented(seed):
        torch.manual_seed(seed)
        return data.augment_batch((pixels, torch.arange(8)))[0]

    return augmented


def test_our_augmentations_compile_into_one_graph(graphs, tiny):
    augmented = compiled_augmentations(tiny)
    assert not torch.equal(augmented(0), augmented(1))
    assert graphs == [True]


@pytest.mark.slow
def test_generated_augmentations_draw_by_the_seed_and_for_each_sample(tiny):
    augmented = compiled_augmentations(tiny)
    assert torch.equal(augmented(0), augmented(0))
    assert len(torch.cat([augmented(0), augmented(1)]).unique(dim=0)) == 16
