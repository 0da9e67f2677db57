"""What a config can swap and switch on, through the command."""

import csv
import json
from pathlib import Path

import cv2
import numpy as np
import pytest
import timm
import torch
import torch.nn.functional as F
import yaml
from lightning import Callback
from sklearn import metrics
from timm.optim import param_groups_layer_decay
from torch import nn
from torchmetrics import MeanMetric
from torchvision.transforms import v2

from lit_tasks.classification import ClassificationDataModule, ConvNet, ImageClassification, TimmNet
from lit_tasks.classification.metrics import ClassScores
from lit_tasks.classification.reports import confusion_matrix, draw_mistakes
from lit_tasks.classification.transforms import mix
from lit_tasks.cli import main
from lit_tasks.core import Schedule
from lit_tasks.core.data.samples import Draw
from tests.support import assert_identical, callbacks_arg, refusal, stock_trainer


class OwnSet(torch.utils.data.Dataset):
    def __init__(self, root, count: int = 24):
        self.count = count

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        return torch.rand(3, 32, 32) / 4 + index % 3 / 4, index % 3


class OwnTransform:
    def __call__(self, picture):
        return picture.point(lambda value: 255)


class OwnLoss(nn.Module):
    def forward(self, logits, labels):
        return 0 * logits.sum() + 7


class OwnMetric(MeanMetric):
    def __init__(self, num_classes, factor: int = 1):
        super().__init__()
        self.number = factor * num_classes

    def update(self, logits, labels):
        super().update(self.number)


class OwnOptimizer(torch.optim.SGD):
    def __init__(self, params, lr, momentum: float = 0.0):
        super().__init__(params, lr, momentum)


class OwnSchedule(Schedule):
    def decay(self, step, timeline):
        return 0.5


class Seen(Callback):
    batches = []  # noqa: RUF012

    def on_train_start(self, *_):
        self.batches.clear()

    def on_train_batch_end(self, trainer, module, outputs, batch, batch_idx):
        self.batches.append((*batch, {k: float(v) for k, v in trainer.callback_metrics.items()}))


HERE = "tests.classification.test_training"


def test_every_part_can_be_a_users_class_in_a_file_of_its_own(tmp_path):
    def own(name, **init_args):
        return {"class_path": f"{HERE}.{name}", "init_args": init_args}

    data = {"root": ".", "image_size": 32, "batch_size": 8, "train_set": own("OwnSet", count=30)}
    f1 = {"class_path": "torchmetrics.classification.MulticlassF1Score"}
    files = {
        "data": {
            "data": {
                "class_path": "lit_tasks.classification.ClassificationDataModule",
                "init_args": data,
            }
        },
        "net": {
            "model": {
                "class_path": "lit_tasks.classification.ImageClassification",
                "init_args": {"net": "tests.support.OwnNet"},
            }
        },
        "transforms": {"data": {"init_args": {"sample_augmentations": [own("OwnTransform")]}}},
        "loss": {"model": {"init_args": {"loss": own("OwnLoss")}}},
        "metrics": {
            "model": {"init_args": {"metrics": {"own": own("OwnMetric", factor=2), "f1": f1}}}
        },
        "optimizer": {
            "model": {"init_args": {"lr": 0.2, "optimizer": own("OwnOptimizer", momentum=0.7)}}
        },
        "schedule": {"model": {"init_args": {"schedule": own("OwnSchedule")}}},
    }
    for name, content in files.items():
        (tmp_path / f"{name}.yaml").write_text(yaml.safe_dump(content))
    args = [
        "--trainer.max_steps=5",
        "--trainer.default_root_dir=run",
        callbacks_arg(f"{HERE}.Seen"),
    ]
    main(["fit", *(f"--config={name}.yaml" for name in files), *args])

    images, _, logged = Seen.batches[-1]
    assert len(Seen.batches) == 5
    assert (images == 255).all()
    assert (logged["train/loss"], logged["lr"]) == pytest.approx((7, 0.1))
    scores = json.loads((tmp_path / "run/metrics.json").read_text())
    assert scores["val/own"] == 6
    with Path("run/val_classes.csv").open() as file:
        hits = sum(float(row["accuracy"]) for row in csv.DictReader(file))
    assert (scores["val/f1"] > 0) == (hits > 0)
    saved = torch.load("run/checkpoints/last.ckpt", weights_only=True)
    assert saved["optimizer_states"][0]["param_groups"][0]["momentum"] == 0.7
    assert "opaque" not in str(saved["lit_tasks"])


def test_sizes_follow_their_schedule_and_scoring_keeps_its_own(new_run):
    run = new_run("classification", "--data.train_sizes=[24, 40]", "--data.mixup=1")
    run.fit(callbacks_arg(f"{HERE}.Seen"))

    assert [images.shape[-1] for images, *_ in Seen.batches] == [24, 24, 40, 40]
    assert Seen.batches[0][1].shape == (6, 8)
    assert run.checkpoint()["lit_tasks"]["preprocessing"]["size"] == (32, 32)


@pytest.mark.parametrize(("mixup", "cutmix"), [(0.4, 0), (0, 1), (0.4, 1)])
def test_mixed_targets_follow_the_pixels_with_a_draw_for_each_sample(mixup, cutmix):
    np.random.seed(0)
    labels = torch.arange(300) % 3
    images = F.one_hot(labels).float()[..., None, None].expand(-1, -1, 12, 20)
    mixed, targets = mix(images, labels, 3, mixup, cutmix)
    torch.testing.assert_close(targets, mixed.mean((2, 3)))
    assert len(targets.max(1).values.unique()) > 30
    whole_pixels = (mixed == mixed.round()).flatten(1).all(1).float().mean()
    assert whole_pixels == pytest.approx(bool(cutmix) / (1 + bool(mixup)), abs=0.1)


def test_sample_augmentations_depend_on_the_draw_alone(tiny):
    policies = [v2.TrivialAugmentWide(), v2.RandAugment()]
    data = ClassificationDataModule(tiny["classification"], 32, sample_augmentations=policies)
    samples = data.split("train")
    first = samples.batch([Draw(0, seed) for seed in range(8)])[0]
    assert len(first.unique(dim=0)) == 8
    assert_identical(samples[Draw(0, 5)][0], first[5])


def test_a_sample_augmentation_that_makes_tensors_is_refused(new_run, capsys):
    command = new_run("classification").command(
        "--data.sample_augmentations+=torchvision.transforms.v2.ToImage"
    )
    assert "PIL image" in refusal(command, capsys)


def rates(net, **arguments):
    module = ImageClassification(net, 3, layer_decay=0.5, **arguments)
    groups = module.make_optimizer([{"params": list(module.parameters())}], 2.0).param_groups
    assert groups[0]["lr"] == 2
    return {parameter: group["lr"] for group in groups for parameter in group["params"]}


def test_layer_decay_follows_timms_layers_or_else_the_weights():
    vit = TimmNet("test_vit")
    found = rates(vit)
    layers = param_groups_layer_decay(vit.model, layer_decay=0.5)
    assert found == {p: 2 * layer["lr_scale"] for layer in layers for p in layer["params"]}
    assert found[vit.model.patch_embed.proj.weight] == 2 * 0.5 ** (len(vit.model.blocks) + 1)
    assert list(map(rates(net := ConvNet(3, [4, 4], [1, 1], 3)).get, net.parameters())) == [
        *[0.5] * 3,
        *[1] * 3,
        *[2] * 2,
    ]


def test_the_flip_test_makes_mirrored_images_score_alike():
    module, images = (
        ImageClassification(ConvNet(), 3, flip_test=True).eval(),
        torch.rand(2, 3, 8, 8),
    )
    assert_identical(module.logits(images), module.logits(images.flip(-1)))
    assert not torch.equal(module(images), module(images.flip(-1)))


def test_a_net_brings_its_input_size_and_a_checkpoint_keeps_its_own(new_run):
    run = new_run("classification", "--data.image_size=null", "--trainer.max_steps=1").fit()
    expected = timm.get_pretrained_cfg("test_resnet").input_size[1:]
    assert run.checkpoint()["lit_tasks"]["preprocessing"]["size"] == expected != (224, 224)
    module = ImageClassification.load_from_checkpoint(run.path())
    module.preprocessing["size"] = (48, 48)
    data = ClassificationDataModule(run.root)
    stock_trainer().validate(module, data, verbose=False)
    assert data.split("val")[0][0].shape == (3, 48, 48)


def test_class_scores_equal_scikit_learns():
    logits, labels, metric = torch.randn(200, 6), torch.randint(5, (200,)), ClassScores()
    images = torch.arange(200, dtype=torch.uint8).view(-1, 1, 1, 1).expand(-1, 3, 4, 4)
    for batch in zip(logits.split(17), labels.split(17), images.split(17), strict=True):
        metric.update(*batch)
    confidences, answers = logits.softmax(1).max(1)
    recall = metrics.recall_score(labels, answers, labels=range(5), average="macro")
    assert metric.compute()["mean_class_accuracy"] == pytest.approx(recall)
    shares, _ = confusion_matrix(metric.confusions.counts.numpy(), 6)
    assert shares == pytest.approx(metrics.confusion_matrix(labels, answers, normalize="true"))
    worst = sorted((answers != labels).nonzero()[:, 0].tolist(), key=lambda n: -confidences[n])
    assert (metric.worst.found[0][:, 0, 0, 0] * 255).round().tolist() == worst[:24]
    assert metric.worst.places.tolist() == worst[:24]


@pytest.mark.parametrize("wrong", [0, 1, 2])
def test_any_number_of_mistakes_is_drawn(wrong, tmp_path):
    metric, labels = ClassScores(), (torch.arange(5) < wrong).long()
    metric.update(torch.tensor([[1.0, 0]] * 5), labels, torch.rand(5, 1, 4, 4))
    metric.compute()
    rows = {head: column[:wrong] for head, column in metric.calibration.samples.items()}
    draw_mistakes(
        tmp_path / "a.png", metric.worst.found[0], rows | {"file": np.full(wrong, "a.jpg")}
    )
    assert (tmp_path / "a.png").exists() == bool(wrong)


def test_a_matrix_of_many_classes_shows_the_most_confused():
    counts = np.array(
        [*([n, n, 10] for n in range(1000)), [700, 41, 30], *([5, n, 1] for n in range(100, 140))]
    )
    shares, shown = confusion_matrix(counts, 1000)
    assert (shares.shape, shown[:3]) == ((20, 21), [700, 41, 5])
    assert shares[0, 1] == 0.75
    assert shares.sum(1) == pytest.approx(1)


def test_a_run_writes_its_reports(new_run):
    run = new_run("classification").fit()
    with (run.folder / "val_classes.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert [row["class"] for row in rows] == run.checkpoint()["lit_tasks"]["names"]
    assert (
        np.mean([float(row["accuracy"]) for row in rows]) == run.metrics["val/mean_class_accuracy"]
    )
    for name in ("confusion", "mistakes"):
        assert cv2.imread(str(run.folder / f"pictures/val_{name}.png")).std() > 10
