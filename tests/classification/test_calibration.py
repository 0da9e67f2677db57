"""The temperature, from validation to predict, and embeddings."""

import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors import safe_open
from torchmetrics.functional.classification import multiclass_calibration_error

from lit_tasks.classification import ConvNet, ImageClassification, TimmNet, TorchvisionNet
from lit_tasks.classification.calibration import Calibration
from lit_tasks.cli import main
from lit_tasks.inference import export, load, load_predictor, predict
from tests.support import repaint


def table(path):
    return list(csv.DictReader(Path(path).read_text().splitlines()))


def calibrated(logits, labels, temperature=None):
    metric = Calibration(temperature)
    metric.update(logits, labels)
    return float(metric.compute()["ece"]), metric.temperature


def drawn(count):
    """Logits whose probabilities are true, and labels."""
    logits = 4 * torch.randn(count, 5)
    return logits, logits.softmax(1).multinomial(1)[:, 0]


@pytest.mark.parametrize("scale", [0.3, 1, 3])
def test_the_temperature_is_found_and_serves_other_samples(scale):
    (logits, labels), (others, their_labels) = drawn(2000), drawn(5000)
    _, temperature = calibrated(scale * logits, labels)
    assert temperature == pytest.approx(scale, rel=0.15)
    error, _ = calibrated(scale * others, their_labels, temperature)
    probabilities = (scale * others / temperature).softmax(1)
    expected = multiclass_calibration_error(probabilities, their_labels, 5)
    assert error == pytest.approx(float(expected), abs=1e-4)
    assert error < 0.03


@pytest.mark.parametrize(("count", "lowest"), [(1, 0.7), (5, 0.5), (1000, 0.2)])
def test_a_split_without_a_mistake_keeps_a_sane_temperature(count, lowest):
    labels = torch.arange(count) % 3
    assert lowest < calibrated(3 * torch.eye(3)[labels], labels)[1] < 1


def test_validation_is_not_flattered_by_its_own_temperature():
    logits, labels = torch.tensor([[2.0, 0]] * 10), torch.tensor([1, 0, 0, 0, 0] * 2)
    shown, temperature = calibrated(logits, labels)
    assert shown > calibrated(logits, labels, temperature)[0] + 0.1


def test_the_temperature_goes_from_validation_to_every_answer(new_run, tiny):
    root = shutil.copytree(tiny["classification"], Path("data"))
    shutil.copytree(root / "val", root / "test")
    repaint(root / "test")
    run = new_run("classification", "--data.root=data", "--trainer.max_steps=16").fit()
    temperature = run.checkpoint()["lit_tasks"]["temperature"]
    assert temperature != 1
    main(run.command(subcommand="test"))
    rows = table(run.folder / "test_samples.csv")
    module, predictor = load(run.path()), load_predictor(run.path(), precision="32-true")
    frames = predictor([row["file"] for row in rows])
    best = [frame.answers[0].probabilities[0] for frame in frames]
    assert best == pytest.approx([float(row["confidence"]) for row in rows], abs=0.02)
    pixels = module.example_pixels(2)
    torch.testing.assert_close(
        module.predict_step(pixels), (module(pixels) / temperature).softmax(1)
    )
    assert 0 < run.metrics["test/ece"] < 1
    with safe_open(export(run.path(), "net.safetensors"), "pt") as file:
        assert json.loads(file.metadata()["lit_tasks"])["temperature"] == temperature
    assert load("net.safetensors").temperature == temperature


def test_a_test_set_does_not_calibrate(new_run, tiny):
    root = shutil.copytree(tiny["classification"], Path("data"))
    (root / "val").rename(root / "test")
    run = new_run("classification", "--data.root=data", "--data.val_share=0").fit()
    assert "temperature" not in run.checkpoint()["lit_tasks"]
    main(run.command(subcommand="test"))
    assert run.metrics["test/ece"] == run.metrics["val/ece"]
    module = load(run.path())
    pixels = module.example_pixels(2)
    torch.testing.assert_close(module.predict_step(pixels), module(pixels).softmax(1))


@pytest.mark.parametrize("multilabel", [False, True])
@pytest.mark.parametrize("make", [ConvNet, lambda: TimmNet("test_convnext")])
def test_the_last_layer_turns_the_embeddings_into_the_answers(make, multilabel, tiny):
    module = ImageClassification(make(), 3, flip_test=True).eval()
    module.preprocessing = {"size": (32, 32), "channels": 3, "eval_crop": 1.0}
    module.preprocessing["multilabel"] = multilabel
    predict(module, tiny["classification"] / "val", "out", precision="32-true", embeddings=True)
    logits = module.label_layer(torch.from_numpy(np.load("out/embeddings.npy"))).detach()
    expected = logits.sigmoid()[:, 1] if multilabel else logits.softmax(1).amax(1)
    written = [float(row["probability_1"]) for row in table("out/predictions.csv")]
    assert written == pytest.approx(expected.tolist(), abs=1e-5)


def test_a_last_convolution_gives_its_mean_input():
    module = ImageClassification(TorchvisionNet("squeezenet1_1"), 3)
    module.preprocessing = {"size": (64, 64), "channels": 3, "eval_crop": 1.0}
    (frame,) = load_predictor(module, embeddings=True)(np.zeros((64, 64, 3), np.uint8))
    assert frame.answers[0].embedding.shape == (512,)
