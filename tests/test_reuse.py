"""Our modules and DataModules in someone else's project."""

import sys
from importlib import resources

import pytest
import torch
from lightning import LightningModule
from lightning.pytorch.tuner import Tuner
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from lit_tasks import inference
from lit_tasks.classification import ClassificationDataModule, ImageClassification
from lit_tasks.core import InputError
from lit_tasks.face import FaceDataModule, FaceRecognition
from lit_tasks.gait import GaitDataModule, GaitRecognition
from lit_tasks.pose import PoseDataModule, PoseEstimation
from tests.support import TASKS, assert_identical, finish, start, stock_trainer
from tests.test_batch_contract import plain_data, small_module


def small_data(task, root, **arguments):
    if task == "gait":
        return GaitDataModule(root, 3, frame_size=32, frames=3, batch_size=8, **arguments)
    kind = {
        "classification": ClassificationDataModule,
        "face": FaceDataModule,
        "pose": PoseDataModule,
    }
    return kind[task](root, image_size=32, batch_size=8, **arguments)


class OwnGaitNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(22, 5)

    def forward(self, clips, lengths=None):
        return self.linear(clips.amax(1))


def on_own_backbone(task, data, subclass=lambda cls: cls):
    def flat(outputs):
        return nn.Sequential(
            nn.Conv2d(3, 4, 8, 8), nn.BatchNorm2d(4), nn.Flatten(), nn.Linear(64, outputs)
        )

    if task == "classification":
        return subclass(ImageClassification)(flat(1), data.num_classes)
    if task == "face":
        return subclass(FaceRecognition)(flat(9), data.num_classes, embedding_size=9)
    if task == "gait":
        return subclass(GaitRecognition)(OwnGaitNet(), data.num_classes, (32, 5))
    return subclass(PoseEstimation)(nn.Sequential(nn.Conv2d(3, 1, 4, 4)), data.num_keypoints)


def with_a_penalty(cls):
    class Penalised(cls):
        def losses(self, batch):
            losses = super().losses(batch)
            losses.terms["penalty"] = next(self.parameters()).square().sum()
            return losses

    return Penalised


@pytest.mark.parametrize("task", TASKS)
def test_a_subclass_on_a_users_backbone_fits_twice_in_one_process(task, tiny):
    data, results = small_data(task, tiny[task]), []
    for _ in range(2):
        torch.manual_seed(0)
        module = on_own_backbone(task, data, with_a_penalty)
        trainer = stock_trainer(max_epochs=2, enable_checkpointing=False)
        trainer.fit(module, data)
        results.append(module.state_dict())
    assert_identical(*results)
    assert trainer.callback_metrics["train/penalty"] > 0
    assert trainer.callback_metrics["val/samples"] == len(data.split("val"))
    inputs = tiny[task] / {"gait": "001", "pose": "images"}.get(task, "val")
    assert inference.predict(module, inputs, "out", cropped=task == "pose" or None).inputs > 5
    assert module.training


class Foreign(LightningModule):
    def __init__(self):
        super().__init__()
        self.weight, self.seen = nn.Parameter(torch.ones(())), {"train": 0, "val": 0}

    def training_step(self, batch, batch_idx):
        self.seen["train"] += len(batch[0].view(len(batch[0]), -1))
        return (self.weight * batch[0]).mean()

    def validation_step(self, batch, batch_idx):
        self.seen["val"] += len(batch[0])

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)


@pytest.mark.parametrize("task", TASKS)
def test_a_foreign_module_trains_on_our_data(task, tiny):
    module, data = Foreign(), small_data(task, tiny[task])
    stock_trainer(max_epochs=1, num_sanity_val_steps=0).fit(module, data)
    assert module.seen == {"train": 48, "val": len(data.split("val"))}
    assert module.weight < 1


@pytest.mark.parametrize("task", TASKS)
def test_the_learning_rate_finder_sets_lr_and_leaves_the_weights(task, tiny):
    data = small_data(task, tiny[task])
    module, trainer = on_own_backbone(task, data), stock_trainer(max_epochs=4)
    before = {name: weight.clone() for name, weight in module.state_dict().items()}
    finder = Tuner(trainer).lr_find(
        module, datamodule=data, max_lr=0.1, num_training=20, early_stop_threshold=None
    )
    assert len(set(finder.results["lr"])) == 20
    assert module.lr == finder.suggestion() != 1e-3
    assert_identical(module.state_dict(), before)
    trainer.fit(module, data)
    assert trainer.global_step == 24
    assert trainer.optimizers[0].param_groups[0]["lr"] == pytest.approx(module.lr)


SPAWNED = """
import multiprocessing, sys, torch
from tests.test_reuse import small_data
if __name__ == "__main__":
    multiprocessing.set_start_method("spawn")
    for task, root in zip(sys.argv[1::2], sys.argv[2::2]):
        extra = {"cache_crops": True} if task == "pose" else {}
        extra |= {"min_crop_area": 0.5, "cache_side": 24} if task == "classification" else {}
        here, spawned = (small_data(task, root, num_workers=n, **extra) for n in (0, 1))
        torch.testing.assert_close(list(spawned.train_dataloader()), list(here.train_dataloader()))
        print("same", task)
"""


@pytest.mark.slow
def test_spawned_workers_give_the_same_batches(tiny):
    args = [str(part) for task in TASKS for part in (task, tiny[task])]
    assert finish(start([sys.executable, "-c", SPAWNED, *args])).count("same") == len(TASKS)


GLOBAL_STATE = """
import gc, logging, os, pkgutil, random, signal, sys, warnings
import cv2, jsonargparse, lightning.pytorch.cli, matplotlib, numpy, PIL.Image, pycocotools.cocoeval
import timm.optim, torch, torchmetrics, torchvision
def state():
    return [
        dict(os.environ), list(warnings.filters), logging.root.level, list(logging.root.handlers),
        logging.getLogger("lightning.pytorch").level, random.getstate(), gc.isenabled(),
        numpy.random.get_state()[1].tolist(), torch.get_rng_state().tolist(), list(sys.path),
        torch.get_num_threads(), cv2.getNumThreads(), torch.get_default_dtype(),
        torch.backends.cudnn.benchmark, torch.get_float32_matmul_precision(),
        signal.getsignal(signal.SIGINT), PIL.Image.MAX_IMAGE_PIXELS,
        "matplotlib.pyplot" in sys.modules, torch.multiprocessing.get_start_method(allow_none=True),
    ]
before = state()
import lit_tasks
for found in pkgutil.walk_packages(lit_tasks.__path__, "lit_tasks."):
    __import__(found.name)
print([place for place, (old, new) in enumerate(zip(before, state())) if old != new])
"""


def test_importing_changes_no_global_state_and_types_are_shipped():
    assert finish(start([sys.executable, "-c", GLOBAL_STATE])).splitlines()[-1] == "[]"
    assert (resources.files("lit_tasks") / "py.typed").is_file()


def test_a_plain_loader_leaves_a_checkpoint_that_predicts(tiny):
    module, trainer = small_module("classification"), stock_trainer(max_epochs=1)
    trainer.fit(module, DataLoader(TensorDataset(*plain_data("classification")), batch_size=8))
    path = trainer.checkpoint_callback.best_model_path
    assert inference.predict(path, tiny["classification"] / "val", "out").inputs == 16


def test_a_last_batch_of_one_says_what_to_do():
    loader = DataLoader(TensorDataset(*plain_data("face")), batch_size=15)
    with pytest.raises(InputError, match="drop_last"):
        stock_trainer(max_epochs=1).fit(small_module("face"), loader)
