import json
import os
import random
import shutil
import signal

import numpy as np
import pytest
import torch
from lightning.pytorch.callbacks import EarlyStopping, ModelCheckpoint
from lightning.pytorch.plugins import MixedPrecision

from lit_tasks.classification import ClassificationDataModule, ImageClassification, TimmNet
from lit_tasks.cli import main
from lit_tasks.core import (
    AverageWeights,
    Checkpoints,
    Cosine,
    FineTune,
    FiniteLoss,
    InputError,
    RandomShift,
)
from lit_tasks.runs.folder import RunFolder
from tests.support import (
    SignalAtStep,
    assert_identical,
    callbacks_arg,
    finish,
    refusal,
    stock_trainer,
)


class Dimming(torch.nn.Module):
    """A user's augmentation that draws from generators other than torch's."""

    def forward(self, pixels):
        return pixels * random.uniform(0.8, 1) * np.random.uniform(0.8, 1)


def fit_in_python(root, folder, callbacks, ckpt_path=None, workers=0, fp16=False, **arguments):
    torch.manual_seed(0)
    net = TimmNet("test_resnet", options={"drop_rate": 0.2})
    module = ImageClassification(net, 8, lr=0.01, schedule=Cosine(warmup=0.2))
    data = ClassificationDataModule(
        root,
        32,
        min_crop_area=0.5,
        augmentations=[RandomShift(2), Dimming()],
        batch_size=12,
        num_workers=workers,
    )
    if fp16:
        scaler = torch.amp.GradScaler("cpu", init_scale=2.0**18, growth_interval=2)
        arguments["plugins"] = [MixedPrecision("16-mixed", "cpu", scaler)]
    trainer = stock_trainer(default_root_dir=folder, callbacks=callbacks, **arguments)
    trainer.fit(module, data, ckpt_path=ckpt_path)
    return module.state_dict()


@pytest.mark.parametrize(
    "arguments",
    [
        {"max_epochs": 3},
        {"max_epochs": 3, "check_val_every_n_epoch": 2, "workers": 1},
        {"max_steps": 10, "val_check_interval": 3, "check_val_every_n_epoch": None},
        {"max_epochs": 3, "accumulate_grad_batches": 3, "val_check_interval": 2},
        {"max_epochs": 3, "limit_train_batches": 3, "check_val_every_n_epoch": 2},
        {"max_steps": 9, "limit_val_batches": 0},
        {"max_steps": 6, "precision": "bf16-true"},
        {"max_steps": 9, "fp16": True, "gradient_clip_val": 0.5},
    ],
    ids=json.dumps,
)
def test_stopping_after_every_step_changes_nothing(arguments, tiny, tmp_path, monkeypatch):
    def fit(name):
        last = tmp_path / name / "checkpoints/last.ckpt"
        callbacks = [FiniteLoss(), SignalAtStep(), FineTune(freeze_backbone_epochs=1)]
        callbacks += [AverageWeights(0.9), Checkpoints()]
        if "limit_val_batches" not in arguments and "check_val_every_n_epoch" not in arguments:
            callbacks.append(EarlyStopping("val/top1", patience=99))
        resumed = last if last.exists() else None
        return fit_in_python(
            tiny["classification"], tmp_path / name, callbacks, resumed, **arguments
        )

    def saved(name):
        paths = sorted(tmp_path.glob(f"{name}/checkpoints/*.ckpt"))
        return {path.name: torch.load(path, weights_only=True) for path in paths}

    whole = fit("whole")
    steps = saved("whole")["last.ckpt"]["global_step"]
    monkeypatch.setenv("SIGNAL_AT_STEP", "all")
    for step in range(1, steps):
        with pytest.raises(SystemExit, match="143"):
            fit("stopped")
        assert saved("stopped")["last.ckpt"]["global_step"] == step
    assert_identical(fit("stopped"), whole)
    for ours, theirs in zip(saved("stopped").values(), saved("whole").values(), strict=True):
        assert_identical(ours["state_dict"], theirs["state_dict"])
        assert ours["callbacks"]["Checkpoints"] == theirs["callbacks"]["Checkpoints"]
        assert ours.get("MixedPrecision") == theirs.get("MixedPrecision")


@pytest.mark.parametrize("when", [{"every_n_train_steps": 3}, {"save_on_train_epoch_end": True}])
def test_a_stock_model_checkpoint_resumes_exactly_too(when, tiny, tmp_path):
    def fit(ckpt_path=None):
        saver = ModelCheckpoint(tmp_path / ("again" if ckpt_path else "all"), save_top_k=-1, **when)
        return fit_in_python(tiny["classification"], tmp_path, [saver], ckpt_path, max_epochs=4)

    whole = fit()
    paths = [path for path in tmp_path.glob("all/*.ckpt") if "step=16" not in path.name]
    assert len(paths) >= 3
    for path in paths:
        assert_identical(fit(path), whole)


def test_a_finished_run_is_left_alone(new_run, capsys):
    run = new_run().fit()

    def files():
        paths = (
            p
            for p in run.folder.rglob("*")
            if p.is_file() and p.suffix != ".lock" and p.name != ".lock"
        )
        return {path: path.stat().st_mtime_ns for path in paths}

    before = files()
    run.fit("--data.num_workers=1")
    assert "finished" in capsys.readouterr().out
    assert files() == before


def test_a_longer_run_goes_on_with_the_stretched_schedule(new_run):
    record = callbacks_arg("RecordRanks")
    whole = new_run("face", record, name="whole").fit("--trainer.max_steps=20")
    run = new_run("face", record).fit("--trainer.max_steps=8").fit("--trainer.max_steps=11")
    run.fit("--trainer.max_steps=20")
    assert "from 11 to 20 steps" in run.log
    assert "stretched" in run.log
    ours, theirs = (torch.load(r.folder / "rank0.pt") for r in (run, whole))
    for key in ("labels", "rates"):
        assert ours[key] == {step: theirs[key][step] for step in range(11, 20)}


def test_hardware_logging_and_the_place_of_the_data_may_change(new_run, tiny):
    run = new_run().fit("--trainer.precision=bf16-mixed")
    shutil.copytree(tiny["face"], "elsewhere")
    changes = ["--data.root=elsewhere", "--trainer.precision=32-true", "--trainer.logger=false"]
    assert run.fit(*changes, "--trainer.max_steps=6").metrics["step"] == 6


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ("--model.lr=0.5", "model.lr: 0.01 -> 0.5"),
        ("--seed_everything=1", "seed_everything"),
        ("--trainer.max_steps=3", "trainer.max_steps"),
        ("--model.net.dropout=0.3", "model.net.dropout"),
        ("--model.schedule=lit_tasks.core.Cosine", "model.schedule"),
        ("--data.augmentations=[]", "data.augmentations"),
        ("--average.decay=0.9", "average.decay"),
    ],
)
def test_any_other_change_is_refused(change, named, new_run, capsys):
    run = new_run().fit()
    before = run.path().read_bytes(), (run.folder / "config.yaml").read_text()
    message = refusal(run.command(change), capsys)
    assert named in message
    assert f"--trainer.default_root_dir {run.folder}-2" in message
    assert (run.path().read_bytes(), (run.folder / "config.yaml").read_text()) == before


def test_length_is_judged_in_steps_however_it_is_given(new_run, capsys):
    run = new_run().fit("--trainer.max_steps=-1", "--trainer.max_epochs=1")
    assert "from 8 to 10 steps" in run.fit("--trainer.max_steps=10").log
    run.fit("--trainer.max_steps=10", "--trainer.max_epochs=5")
    assert "This run is finished" in capsys.readouterr().out


def test_max_time_pauses_a_run_and_each_launch_gets_it_anew(new_run):
    whole, run = new_run(name="whole").fit(), new_run()
    for step in (1, 2):
        run.fit('--trainer.max_time={"microseconds": 1}')
        assert f"Stopped at step {step} by trainer.max_time" in run.log
    run.fit("--trainer.max_time=00:01:00:00")
    assert_identical(run.checkpoint()["state_dict"], whole.checkpoint()["state_dict"])


def test_a_run_folder_under_the_home_folder_resumes(new_run, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    run = new_run("face", "--trainer.default_root_dir=~/run").fit().fit("--trainer.max_steps=5")
    assert "Resuming from step 4" in run.log


def test_a_moved_run_needs_neither_its_first_weights_nor_a_download(new_run, monkeypatch):
    source = new_run("pose", name="source").fit()
    monkeypatch.setattr("timm.models._builder.load_pretrained", lambda *_, **__: pytest.fail())
    run = new_run("pose", "--model.net.pretrained=true")
    run.fit("--fine_tune.weights=source/checkpoints/last.ckpt")
    source.path().unlink()
    run.fit("--trainer.max_steps=5", "--trainer.callbacks+=LearningRateMonitor")
    main(run.command(subcommand="validate"))
    assert run.metrics["step"] == 5


def test_a_users_model_checkpoint_stays_out_of_the_runs_folder(new_run, capsys):
    saver = "lightning.pytorch.callbacks.ModelCheckpoint"
    run = new_run().fit(callbacks_arg(saver, save_last=True, save_weights_only=True))
    assert "optimizer_states" in run.checkpoint()
    assert (run.folder / "model_checkpoints/last.ckpt").exists()
    clash = callbacks_arg(saver, dirpath=str(run.path().parent))
    assert "another dirpath" in refusal(run.command(clash), capsys)


def test_a_stock_trainer_does_not_overwrite_a_run_either(tiny, tmp_path):
    fit_in_python(tiny["classification"], tmp_path, [Checkpoints()], max_steps=2)
    with pytest.raises(InputError, match="would overwrite"):
        fit_in_python(tiny["classification"], tmp_path, [Checkpoints()], max_steps=1)


def test_losing_the_validation_folder_is_other_data(new_run, tiny, capsys):
    shutil.copytree(tiny["classification"], "data")
    run = new_run("classification", "--data.root=data").fit()
    shutil.rmtree("data/val")
    assert "other files or labels" in refusal(run.command("--trainer.max_steps=6"), capsys)


def test_other_data_is_refused(new_run, tiny, capsys):
    run = new_run().fit()
    shutil.copytree(tiny["face"], "other", ignore=lambda folder, _: ["7.png"] * ("train" in folder))
    assert "other files or labels" in refusal(run.command("--data.root=other"), capsys)


def test_a_named_checkpoint_never_overrules_the_command_or_rewinds_a_run(new_run, capsys):
    run = new_run("face", "--checkpoints.every_n_steps=2").fit()
    snapshot = f"--ckpt_path={run.path('step-0000002')}"
    assert "would overwrite" in refusal(run.command(snapshot), capsys)
    branch = new_run("face", snapshot, name="branch")
    assert "model.lr" in refusal(branch.command("--model.lr=0.5"), capsys)
    assert_identical(branch.fit().checkpoint()["state_dict"], run.checkpoint()["state_dict"])
    assert branch.fit("--trainer.max_steps=5").metrics["step"] == 5
    assert "Resuming from step 4" in branch.log


def test_files_that_are_in_the_way_are_not_overwritten(new_run, tmp_path, capsys):
    run = new_run().fit()
    run.path().unlink()
    assert "best.ckpt" in refusal(run.command(), capsys)
    (tmp_path / "config.yaml").write_text("mine")
    assert "config.yaml" in refusal(run.command("--trainer.default_root_dir=."), capsys)
    assert (tmp_path / "config.yaml").read_text() == "mine"


def test_a_kill_between_last_and_best_loses_neither(new_run):
    run = new_run().fit()
    run.path("best").unlink()
    assert run.fit().path("best").read_bytes() == run.path().read_bytes()


@pytest.mark.slow
def test_two_runs_cannot_share_a_folder(new_run):
    run = new_run()
    with RunFolder(run.folder).locked():
        assert "Another run is using" in finish(run.start(), code=1)
    assert not run.path().exists()


def test_a_slurm_requeue_saves_and_resumes(new_run, tmp_path, monkeypatch):
    requeue = callbacks_arg("SignalAtStep", number=int(signal.SIGUSR1))
    whole = new_run("face", requeue, name="whole").fit()
    scontrol = tmp_path / "scontrol"
    scontrol.write_text(f'#!/bin/sh\necho "$@" > {tmp_path}/called\n')
    scontrol.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    slurm = {"NTASKS": 1, "JOB_ID": 77, "JOB_NAME": "train", "PROCID": 0, "LOCALID": 0, "NODEID": 0}
    for name, value in slurm.items():
        monkeypatch.setenv(f"SLURM_{name}", str(value))
    monkeypatch.setenv("SIGNAL_AT_STEP", "2")
    run = new_run("face", requeue)
    with pytest.raises(SystemExit, match=str(128 + signal.SIGUSR1)):
        run.fit()
    assert (tmp_path / "called").read_text() == "requeue 77\n"
    main(run.command())
    assert "Resuming from step 2" in run.log
    assert_identical(run.checkpoint()["state_dict"], whole.checkpoint()["state_dict"])
