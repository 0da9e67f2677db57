import json
import math
import pickle

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch.utils.flop_counter import FlopCounterMode
from torchvision.datasets import CIFAR10, cifar

from lit_tasks.classification import WhitenedNet
from lit_tasks.cli import main
from tests.recipes import parameters, read_recipe


@pytest.fixture
def generated_cifar(tmp_path, monkeypatch):
    folder, rng = tmp_path / "cifar" / CIFAR10.base_folder, np.random.default_rng(0)
    folder.mkdir(parents=True)
    for name, _ in CIFAR10.train_list + CIFAR10.test_list:
        batch = {"data": rng.integers(256, size=(10, 3072), dtype=np.uint8), "labels": [*range(10)]}
        (folder / name).write_bytes(pickle.dumps(batch))
    (folder / "batches.meta").write_bytes(pickle.dumps({"label_names": list("abcdefghij")}))
    # The checksums are those of the real files.
    monkeypatch.setattr(cifar, "check_integrity", lambda *_: True)
    return folder.parent


@pytest.mark.parametrize("name", ["cifar10_vit", "cifar10_fast", "imagenet_resnet50"])
def test_a_recipe_takes_a_step(name, generated_cifar, tiny, tmp_path):
    root = generated_cifar if "cifar" in name else tiny["classification"]
    small = ["--data.batch_size=4", "--trainer.max_steps=1", "--model.compile=false"]
    main(["fit", f"--config=configs/classification/{name}.yaml", f"--data.root={root}", *small])
    metrics = json.loads((tmp_path / f"runs/classification/{name}/metrics.json").read_text())
    assert metrics["step"] == 1
    assert metrics["val/samples"] == (10 if "cifar" in name else 16)
    assert 0 < metrics["val/loss"] < math.inf


def test_the_vit_peaks_at_its_stated_rate():
    recipe = read_recipe("classification", "cifar10_vit", 50_000, num_classes=10)
    assert [recipe.lr(step) for step in (0, 500, 10_000)] == pytest.approx([3e-6, 3e-3, 3e-6])
    assert (recipe.batch, recipe.steps) == (256, 10_000)
    assert recipe.module.net.model.blocks[0].attn.scale == 8**-0.5


def test_resnet50_has_torchvisions_size_and_schedule():
    recipe = read_recipe("classification", "imagenet_resnet50", 1_281_167, num_classes=1000)
    assert parameters(recipe.module) == 25_557_032
    assert recipe.steps == 600 * 1251
    assert [recipe.lr(n * recipe.epoch) for n in (0, 5, 600)] == pytest.approx([0.005, 0.5, 0])


def test_the_fast_recipe_trains_on_fewer_operations_than_airbenchs_record():
    recipe = read_recipe("classification", "cifar10_fast", 50_000, num_classes=10)
    with FlopCounterMode(display=False) as counter:
        WhitenedNet()(torch.rand(2, 3, 32, 32)).sum().backward()
    assert 0.27e15 < counter.get_total_flops() / 2 * recipe.batch * recipe.steps < 0.285e15


def test_whitening_leaves_the_patches_of_smooth_images_uncorrelated():
    noise = torch.randn(64, 3, 40, 40, generator=torch.Generator().manual_seed(0))
    # As in photos, neighbours and colours are alike.
    images, net = F.avg_pool2d(noise + 3 * noise.mean(1, True), 4, 1) * 4, WhitenedNet()
    seen = []
    net.whiten.register_forward_hook(lambda *call: seen.append(call[2]))
    net(images)
    covariance = seen[0].transpose(0, 1).flatten(1).cov()
    torch.testing.assert_close(covariance, torch.eye(12), atol=0.05, rtol=0)
