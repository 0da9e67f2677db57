"""What the tests share: runs through the real command, and classes that configs can name."""

import json
import os
import signal
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest
import torch
from lightning import Callback, Trainer
from torch import nn

from lit_tasks.classification import demo as classification_demo
from lit_tasks.cli import main
from lit_tasks.core import TaskDataModule
from lit_tasks.core.io.decoding import read_image
from lit_tasks.core.io.images import write_image
from lit_tasks.face import demo as face_demo
from lit_tasks.gait import demo as gait_demo
from lit_tasks.pose import demo as pose_demo

REPO = Path(__file__).parents[1]
TASKS = ["classification", "face", "gait", "pose"]
TASKS_SLOW_BUT_POSE = [pytest.param(t, marks=[pytest.mark.slow] * (t != "pose")) for t in TASKS]
HEADLINES = {"classification": "top1", "face": "accuracy", "gait": "rank1", "pose": "ap"}
# Each has 48 training samples, so that an epoch is 8 batches of 6.
TINY_DEMOS = {
    "classification": (classification_demo, {"IMAGES_PER_CLASS": {"train": 6, "val": 2}}),
    "face": (face_demo, {"IDENTITIES": {"train": 6, "val": 3}}),
    "gait": (gait_demo, {"SUBJECTS": 11, "FRAMES": 5}),
    "pose": (pose_demo, {"IMAGES": {"train": 48, "val": 7}}),
}
STEPS_PER_EPOCH = 8
DROPOUT_NET = {
    "class_path": "lit_tasks.classification.TimmNet",
    "init_args": {"name": "test_resnet", "options": {"drop_rate": 0.2}},
}
TASK_ARGS = {
    "classification": [f"--model.net={json.dumps(DROPOUT_NET)}"],
    "face": [],
    "gait": ["--data.val_subjects=3"],
    "pose": ["--model.net.backbone=test_resnet"],
}


@dataclass
class Run:
    """A run folder, and the commands that use it."""

    task: str
    root: Path
    folder: Path
    args: tuple = ()

    def command(self, *args, subcommand="fit"):
        return [
            subcommand,
            f"--config=configs/{self.task}/demo.yaml",
            f"--data.root={self.root}",
            f"--trainer.default_root_dir={self.folder}",
            "--data.batch_size=6",
            "--trainer.accelerator=cpu",
            "--trainer.max_epochs=null",
            "--trainer.max_steps=4",
            "--trainer.check_val_every_n_epoch=1",
            "--trainer.val_check_interval=1.0",
            *TASK_ARGS[self.task],
            *map(str, self.args + args),
        ]

    def fit(self, *args):
        main(self.command(*args))
        return self

    def start(self, *args, subcommand="fit"):
        return start([*LIT_TASKS, *self.command(*args, subcommand=subcommand)])

    def checkpoint(self, name="last"):
        return torch.load(self.path(name), map_location="cpu", weights_only=True)

    def path(self, name="last"):
        return self.folder / "checkpoints" / f"{name}.ckpt"

    @property
    def metrics(self):
        return json.loads((self.folder / "metrics.json").read_text())

    @property
    def other_scores(self):
        """The metrics of the latest scoring of other data."""
        newest = max(self.folder.glob("scores/*/metrics.json"), key=lambda p: p.stat().st_mtime_ns)
        return json.loads(newest.read_text())

    @property
    def log(self):
        return (self.folder / "train.log").read_text()


LIT_TASKS = [sys.executable, "-m", "lit_tasks"]


def start(command, **environment):
    """A real process, in a process group of its own."""
    paths = os.pathsep.join([str(REPO), *filter(None, [os.environ.get("PYTHONPATH")])])
    return subprocess.Popen(
        command,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
        env=os.environ | {"PYTHONPATH": paths} | environment,
    )


def finish(process, code=0):
    """The output of a process, which must end with ``code``."""
    try:
        output = process.communicate(timeout=400)[0]
    except subprocess.TimeoutExpired:
        os.killpg(process.pid, signal.SIGKILL)
        pytest.fail(f"The command hung:\n{process.communicate()[0]}")
    assert process.returncode == code, output
    return output


def refusal(args, capsys):
    """The short message with which the command refuses ``args``."""
    capsys.readouterr()
    with pytest.raises(SystemExit) as stop:
        main([str(arg) for arg in args])
    assert stop.value.code == 1
    message = capsys.readouterr().err
    assert "error: " in message
    assert "Traceback" not in message
    assert len(message.splitlines()) <= 8, message
    return message


def assert_identical(first, second):
    torch.testing.assert_close(first, second, rtol=0, atol=0)


def stock_trainer(**arguments):
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    return Trainer(**{"accelerator": "cpu", **quiet, **arguments})


def callbacks_arg(name, **init_args):
    path = name if "." in name else f"tests.support.{name}"
    return "--trainer.callbacks+=" + json.dumps({"class_path": path, "init_args": init_args})


class OwnNet(nn.Module):
    """A user's classifier, with the ``view`` that channels-last would break."""

    def __init__(self, width: int = 4):
        super().__init__()
        self.conv = nn.Conv2d(3, width, 3, stride=4, padding=1)
        self.out = nn.Linear(width * 64, 2)

    def forward(self, images):
        return self.out(self.conv(images).relu().view(len(images), -1))


class SignalAtStep(Callback):
    """Signals its own process during the step that ``SIGNAL_AT_STEP`` names, or during all."""

    def __init__(self, number: int = int(signal.SIGTERM), rank: int = 0):
        self.number, self.rank = number, rank

    def on_train_batch_start(self, trainer, *_):
        due = os.environ.get("SIGNAL_AT_STEP") in ("all", str(trainer.global_step + 1))
        if due and trainer.global_rank == self.rank:
            signal.raise_signal(self.number)


class PoisonAtStep(Callback):
    """Makes one rank's embeddings NaN from a step on."""

    def __init__(self, step: int, rank: int = 0):
        self.step, self.rank = step, rank

    def on_train_batch_start(self, trainer, module, *_):
        if trainer.global_step + 1 == self.step and trainer.global_rank == self.rank:
            module.net.register_forward_hook(lambda net, inputs, output: output * torch.nan)


class RecordRanks(Callback):
    """Saves each rank's labels by step, its rates and its final parameters, in the run folder."""

    def __init__(self):
        self.labels, self.rates = {}, {}

    def on_train_batch_start(self, trainer, module, batch, batch_idx):
        self.labels[trainer.global_step] = batch[1].tolist()
        self.rates[trainer.global_step] = trainer.optimizers[0].param_groups[0]["lr"]

    def on_train_end(self, trainer, module):
        parameters = {name: p.detach() for name, p in module.named_parameters()}
        record = {"labels": self.labels, "rates": self.rates, "parameters": parameters}
        torch.save(record, Path(trainer.default_root_dir) / f"rank{trainer.global_rank}.pt")


class ScoredSamples:
    """Watches which samples the latest validation was given."""

    def __init__(self, monkeypatch):
        make_loader = TaskDataModule.val_dataloader

        def watched(data):
            self.samples = data.split("val")
            return make_loader(data)

        monkeypatch.setattr(TaskDataModule, "val_dataloader", watched)

    def names(self, root):
        names = map(self.samples.name_of, range(len(self.samples)))
        return [name.removeprefix(f"{root}/") for name in names]


def repaint(root):
    """The same names with other pixels."""
    for path in (*root.rglob("*.png"), *root.rglob("*.jpg")):
        write_image(path, read_image(path)[:, ::-1])
