import json
import shutil
import socket
import sys
from pathlib import Path

import pytest
import torch
from lightning import Callback

from lit_tasks.cli import main
from tests.support import (
    TASKS_SLOW_BUT_POSE,
    assert_identical,
    callbacks_arg,
    finish,
    start,
)

RECORD = callbacks_arg("RecordRanks")
# Two batches of unequal size, so that the third of three ranks has no sample.
EVAL_BATCH = {"classification": 9, "face": 13, "gait": 10, "pose": 4}


def records(run, count):
    return [torch.load(run.folder / f"rank{rank}.pt") for rank in range(count)]


@pytest.mark.parametrize("task", TASKS_SLOW_BUT_POSE)
@pytest.mark.parametrize("devices", [pytest.param(2, marks=pytest.mark.slow), 3])
def test_scores_do_not_depend_on_the_number_of_processes(task, devices, new_run):
    run = new_run(task, f"--data.eval_batch_size={EVAL_BATCH[task]}", "--trainer.max_steps=12")
    if task == "pose":
        # Wide enough that a barely trained net has an AP to compare.
        run.args += ("--model.sigmas=0.5",)
    finish(run.start(f"--trainer.devices={devices}"))
    during_fit, table = run.metrics, run.folder / "val_samples.csv"
    rows = table.read_text()
    table.unlink()
    (run.folder / "metrics.json").unlink()
    main(run.command(subcommand="validate"))
    assert run.metrics == during_fit
    assert table.read_text() == rows
    assert any(0 < score < 1 for score in during_fit.values())


@pytest.mark.slow
def test_validate_alone_with_an_idle_rank(new_run):
    run = new_run("gait").fit()
    alone = run.metrics
    (run.folder / "metrics.json").unlink()
    finish(run.start("--trainer.devices=2", "--data.eval_batch_size=64", subcommand="validate"))
    assert run.metrics == alone


def test_a_run_moves_to_two_processes_with_the_same_samples_and_schedule(new_run, monkeypatch):
    args = ("--trainer.max_steps=12", RECORD, callbacks_arg("SignalAtStep"))
    (whole,) = records(new_run("face", *args, name="whole").fit(), 1)
    moved = new_run("face", *args, "--trainer.sync_batchnorm=false")
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setenv("SIGNAL_AT_STEP", "3")
        moved.fit()
    finish(moved.start("--trainer.devices=2"))
    first, second = records(moved, 2)
    assert list(first["labels"]) == list(range(3, 12))
    for step, labels in first["labels"].items():
        assert labels == whole["labels"][step][0::2]
        assert second["labels"][step] == whole["labels"][step][1::2]
        assert first["rates"][step] == whole["rates"][step]


@pytest.mark.slow
def test_ranks_stay_identical_after_the_backbone_thaws(new_run):
    args = ["--fine_tune.freeze_backbone_epochs=1", "--trainer.sync_batchnorm=true"]
    run = new_run("face", *args, "--checkpoints.every_n_epochs=1", "--trainer.max_steps=12", RECORD)
    assert "Batch norm stays per process" in finish(run.start("--trainer.devices=2"))
    first, second = (record["parameters"] for record in records(run, 2))
    assert first.pop("head.centres").shape == second.pop("head.centres").shape == (3, 64)
    assert_identical(first, second)
    frozen = run.checkpoint("epoch-0001")["state_dict"]
    assert not torch.equal(first["net.conv1.weight"], frozen["net.conv1.weight"])


def test_two_ranks_give_the_gait_gradient_of_one(new_run):
    # Without what differs by rank anyway: batch statistics and the device's draws.
    optimizer = {"class_path": "torch.optim.SGD", "init_args": {"weight_decay": 0}}
    args = (
        "--fine_tune.freeze_batch_norm=true",
        "--model.cross_entropy_weight=0",
        "--model.net.dropout=0",
        "--data.augmentations=[]",
        f"--model.optimizer={json.dumps(optimizer)}",
        "--model.lr=1",
        "--model.schedule=null",
        "--trainer.precision=32-true",
        "--trainer.max_steps=1",
        RECORD,
    )
    (still,) = records(new_run("gait", *args, "--model.lr=0", name="still").fit(), 1)
    (one,) = records(new_run("gait", *args, name="one").fit(), 1)
    run = new_run("gait", *args)
    finish(run.start("--trainer.devices=2"))
    name = "net.part_weights"
    update, expected = (
        r["parameters"][name] - still["parameters"][name] for r in (records(run, 1)[0], one)
    )
    assert expected.abs().max() > 1e-5
    assert (update - expected).norm() < 1e-2 * expected.norm()


class ForbidBarriers(Callback):
    """In the second and third step, which have nothing to save."""

    def on_train_batch_start(self, trainer, *_):
        if trainer.global_step == 1:
            self.barrier, torch.distributed.barrier = torch.distributed.barrier, None
        elif trainer.global_step == 3:
            torch.distributed.barrier = self.barrier


@pytest.mark.slow
def test_a_step_has_no_barrier(new_run):
    finish(
        new_run("face", callbacks_arg(f"{__name__}.ForbidBarriers")).start("--trainer.devices=2")
    )


@pytest.mark.slow
def test_a_signal_to_one_rank_stops_both_at_one_step(new_run, monkeypatch):
    monkeypatch.setenv("SIGNAL_AT_STEP", "3")
    run = new_run("face", "--trainer.devices=2", callbacks_arg("SignalAtStep", rank=1))
    finish(run.start(), code=143)
    assert run.checkpoint()["global_step"] == 3


@pytest.mark.slow
def test_a_nan_on_one_rank_stops_both(new_run):
    run = new_run("face", "--trainer.devices=2", callbacks_arg("PoisonAtStep", step=2, rank=1))
    assert "non-finite" in finish(run.start(), code=1)
    assert not run.path().exists()


@pytest.mark.slow
def test_two_torchrun_nodes_equal_two_local_processes(new_run):
    local, nodes = new_run(name="local"), new_run(name="nodes")
    finish(local.start("--trainer.devices=2"))
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nnodes=2", "--nproc-per-node=1"]
    torchrun += ["--master-addr=127.0.0.1", f"--master-port={port}"]
    command = ["-m", "lit_tasks", *nodes.command("--trainer.num_nodes=2", "--trainer.devices=1")]
    for process in [start([*torchrun, f"--node-rank={rank}", *command]) for rank in (0, 1)]:
        finish(process)
    assert "2 x cpu" in nodes.log
    assert_identical(nodes.checkpoint()["state_dict"], local.checkpoint()["state_dict"])


@pytest.mark.slow
@pytest.mark.parametrize("strategy", ["ddp_spawn", "ddp_fork"])
def test_the_other_launchers_train_and_resume(strategy, new_run):
    run = new_run("face", "--trainer.devices=2", f"--trainer.strategy={strategy}")
    finish(run.start())
    assert "val/accuracy" in finish(run.start("--trainer.max_steps=6"))
    assert "Resuming from step 4" in run.log
    assert run.checkpoint()["global_step"] == 6


@pytest.mark.slow
def test_a_users_metric_is_scored_with_an_idle_rank(new_run):
    area = {"class_path": "torchmetrics.classification.MulticlassAUROC"}
    run = new_run("classification", f"--model.metrics={json.dumps({'auroc': area})}").fit()
    alone = run.metrics
    finish(run.start("--trainer.devices=2", subcommand="test"))
    assert run.metrics["test/auroc"] == alone["val/auroc"]


@pytest.mark.slow
def test_a_rank_is_idle_for_one_pair_set_and_busy_for_another(new_run, tiny):
    root = shutil.copytree(tiny["face"], Path("data"))
    pairs = (root / "pairs.txt").read_text().splitlines(True)
    (root / "few.txt").write_text("".join(pairs[:4]))
    run = new_run(
        "face",
        "--data.root=data",
        "--data.val_pairs=[few.txt,pairs.txt]",
        "--data.eval_batch_size=8",
    ).fit()
    alone = run.metrics
    (run.folder / "metrics.json").unlink()
    finish(run.start("--trainer.devices=2", subcommand="validate"))
    assert run.metrics == alone


WATCH_THE_EXIT = """
import atexit, sys
import torch.distributed as dist
from lit_tasks.cli import main

atexit.register(lambda: print(f"group at exit: {dist.is_initialized()}"))
main(sys.argv[1:])
"""


@pytest.mark.slow
@pytest.mark.parametrize("subcommand", ["validate", "predict"])
def test_no_process_group_outlives_the_command(subcommand, new_run, tmp_path):
    """One that does aborts a finished run now and then."""
    run, program = new_run("classification").fit(), tmp_path / "program.py"
    program.write_text(WATCH_THE_EXIT)
    if subcommand == "predict":
        files = f"--ckpt_path={run.path()}", f"--input={run.root}", "--output=out"
        args = ["predict", *files, "--accelerator=cpu", "--devices=2"]
    else:
        args = run.command("--trainer.devices=2", subcommand=subcommand)
    assert finish(start([sys.executable, program, *args])).count("group at exit: False") == 2
