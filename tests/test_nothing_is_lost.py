"""Training and results survive what users and machines do to them."""

import os
import pickle
import resource
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
from lightning import Callback
from lightning.pytorch.plugins import TorchSyncBatchNorm
from torch import nn

from lit_tasks import inference
from lit_tasks.classification import ImageClassification, TimmNet
from lit_tasks.cli import main
from lit_tasks.core import Checkpoints, FineTune, InputError
from lit_tasks.core.io.decoding import MAX_FILE_BYTES, read_image
from lit_tasks.core.io.results import ResultFolder
from lit_tasks.core.nn.layers import Stage, batch_norms
from lit_tasks.core.sync_batchnorm import SyncInPlace
from lit_tasks.face import FaceDataModule
from lit_tasks.gait.formats.pickles import read_frames
from tests.support import TASKS, assert_identical, callbacks_arg, refusal, stock_trainer
from tests.test_batch_contract import small_module
from tests.test_stock_lightning import plain_loader


@pytest.mark.parametrize("task", TASKS)
def test_scoring_after_fine_tuning_keeps_what_was_learnt(task):
    torch.save(small_module(task).state_dict(), "start.pt")
    module, loader = small_module(task), plain_loader(task)
    trainer = stock_trainer(max_epochs=1, callbacks=[FineTune("start.pt")])
    trainer.fit(module, loader)
    learnt = {name: tensor.clone() for name, tensor in module.state_dict().items()}
    for run in (trainer.test, trainer.validate, trainer.predict):
        run(module, loader)
    assert_identical(module.state_dict(), learnt)


def written(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir()}


def test_results_are_replaced_whole_or_not_at_all(new_run, tiny, capsys):
    command = ["predict", f"--ckpt_path={new_run().fit().path()}", "--output=out"]
    main([*command, f"--input={tiny['face']}/val"])
    before, command = written("out"), [*command, f"--input={tiny['face']}/train"]
    with ResultFolder(Path("out"), 0, 1).held():
        assert "Another predict" in refusal(command, capsys)
    # There is room for the table and the ranks' rows, but not for the joined embeddings.
    limits, handler = (
        resource.getrlimit(resource.RLIMIT_FSIZE),
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN),
    )
    for room in (1000, 48 * 64 * 4):
        resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))
        try:
            assert "Free some space" in refusal(command, capsys)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        assert written("out") == before
    signal.signal(signal.SIGXFSZ, handler)
    inference.predict(new_run("classification", name="other").fit().path(), tiny["face"], "out")
    assert written("out").keys() == {"predictions.csv"}


def test_a_name_of_the_greatest_length_gets_its_pose_and_its_overlay(new_run, tiny):
    Path("in").mkdir()
    for last in "ab":
        shutil.copy(tiny["pose"] / "images/val-0001.jpg", f"in/{'é' * 125}{last}.jpg")
    assert inference.predict(new_run("pose").fit().path(), "in", "out").inputs == 2
    assert len(list(Path("out/overlays").glob("*.jpg"))) == 2


class TerminateWhileScoring(Callback):
    def on_validation_batch_start(self, *_):
        if "TERMINATE" in os.environ:
            signal.raise_signal(signal.SIGTERM)

    on_test_batch_start = on_validation_batch_start


@pytest.mark.parametrize("command", ["fit", "validate", "test"])
def test_sigterm_while_scoring_is_no_success(command, new_run, monkeypatch):
    run = new_run("face", callbacks_arg(f"{__name__}.TerminateWhileScoring"))
    if command != "fit":
        run.fit()
    monkeypatch.setenv("TERMINATE", "1")
    with pytest.raises(SystemExit, match="143"):
        main(run.command(subcommand=command))


def test_a_remote_folder_is_refused_and_not_made_here(new_run, capsys):
    command = new_run().command("--trainer.default_root_dir=s3://bucket/run")
    assert "s3://bucket/run is not on this machine" in refusal(command, capsys)
    trainer = stock_trainer(default_root_dir="memory://bucket/run", callbacks=[Checkpoints()])
    with pytest.raises(InputError, match="not on this machine"):
        trainer.fit(small_module("face"), plain_loader("face"))
    assert not list(Path().glob("*:*"))


class Faulty(nn.Module):
    def __init__(self, fault: str):
        super().__init__()
        {"key": lambda: {}["width"], "value": lambda: int("x"), "file": Path("absent").read_text}[
            fault
        ]()


@pytest.mark.parametrize(
    ("fault", "error"), [("key", KeyError), ("value", ValueError), ("file", FileNotFoundError)]
)
def test_an_exception_in_a_users_class_keeps_its_traceback(fault, error, new_run):
    with pytest.raises(error) as raised:
        new_run().fit(f"--model.net={__name__}.Faulty", f"--model.net.fault={fault}")
    assert __file__ in [str(entry.path) for entry in raised.traceback[1:]]


def test_an_unwritable_cache_names_its_variable(new_run, monkeypatch, capsys):
    Path("file").touch()
    monkeypatch.setenv("LIT_TASKS_CACHE", str(Path("file/cache").absolute()))
    assert "Set LIT_TASKS_CACHE" in refusal(new_run("gait").command(), capsys)


def test_small_files_that_stand_for_huge_ones_are_refused_unread():
    Path("a.pkl").write_bytes(pickle.dumps([np.zeros((600, 600), np.uint8)] * 80_000))
    with pytest.raises(InputError, match="repeats its frames"):
        read_frames(Path("a.pkl"))
    Path("a.jpg").touch()
    os.truncate("a.jpg", MAX_FILE_BYTES + 1)
    with pytest.raises(InputError, match="over 1 GiB"):
        read_image(Path("a.jpg"))


def test_a_cpu_scores_large_images_in_smaller_batches(tiny):
    loaders = (FaceDataModule(tiny["face"], image_size=side).val_dataloader() for side in (32, 112))
    assert [loader.batch_size for loader in loaders] == [128, 32]


def test_bf16_gradients_are_right_for_a_resnet_on_16_pixels():
    module = ImageClassification(TimmNet("resnet18", options={"zero_init_last": False}), 4)
    conv, maps = module.net.model.layer4[0].conv1, torch.randn(32, 256, 1, 1)
    gradients = []
    for mixed in (False, True):
        with torch.autocast("cpu", enabled=mixed):
            gradients += torch.autograd.grad(conv(maps).square().sum(), conv.weight)
    assert (gradients[1] - gradients[0]).norm() < 0.02 * gradients[0].norm()


def test_synchronised_norms_keep_their_activations_and_their_guard():
    net, images = timm.create_model("efficientnet_b0").eval(), torch.randn(2, 3, 32, 32)
    expected, kinds = net(images), list(map(type, batch_norms(net)))
    SyncInPlace().apply(net)
    assert all(isinstance(norm, nn.SyncBatchNorm) for norm in batch_norms(net))
    assert_identical(net(images), expected)
    assert list(map(type, batch_norms(SyncInPlace().revert(net)))) == kinds

    stage = SyncInPlace().apply(Stage(nn.BatchNorm2d(3), checkpoint_activations=True))
    stage(torch.ones(2, 3, 2, 2, requires_grad=True)).sum().backward()
    assert stage[0].running_mean.tolist() == pytest.approx([0.1] * 3)


def test_a_stock_trainer_synchronises_norms_that_way():
    module = ImageClassification(TimmNet("test_efficientnet"), 4)
    module.trainer = stock_trainer(sync_batchnorm=True, strategy="ddp", devices=1)
    assert isinstance(module.trainer.strategy._layer_sync, TorchSyncBatchNorm)
    module.setup("fit")
    assert isinstance(module.trainer.strategy._layer_sync, SyncInPlace)
