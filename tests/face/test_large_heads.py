"""A head that is built, saved and loaded by shards."""

import itertools
import os
import pickle
import shutil
import signal
import sys
import time
from pathlib import Path

import pytest
import torch
import torch.distributed.checkpoint as dcp

from lit_tasks.cli import main
from lit_tasks.core.checkpoint.format import read_checkpoint
from lit_tasks.core.errors import InputError
from lit_tasks.face import FaceRecognition, MarginSoftmax
from lit_tasks.face.partial_fc import sharded_state
from lit_tasks.face.partial_fc.shards import Shard
from tests.face.test_shards import ALIKE
from tests.face.tiny_shards import LIMITS
from tests.support import callbacks_arg, finish, refusal, start, stock_trainer

SAMPLED = (*ALIKE, "--model.sample_rate=0.01", "--average.decay=0.9", "--trainer.max_steps=6")


@pytest.fixture(autouse=True)
def every_head_is_large(monkeypatch):
    for limit in LIMITS:
        monkeypatch.setattr(*limit)


def start_large(run, *args):
    return start([sys.executable, "-m", "tests.face.tiny_shards", *run.command(*args)])


def tables(run, name="last"):
    """The average, the live centres and their momentum, as torch's own loader reads them."""
    folder = run.path(name).with_suffix(".shards") / run.checkpoint(name)["shards"]
    found = {f"table-{number}": torch.empty(6, 64) for number in range(3)}
    with pytest.warns(match="single process"):
        dcp.load(found, checkpoint_id=folder)
    return found


def test_a_row_is_drawn_alike_on_any_number_of_ranks():
    def rows(rank, world_size):
        torch.manual_seed(1)
        head = MarginSoftmax(4, 10_001, deferred=True)
        assert not head.centres.numel()
        head.shard = Shard(10_001, rank, world_size)
        head.materialize()
        return head.centres

    whole = rows(0, 1)
    assert torch.equal(whole, torch.cat([rows(rank, 3) for rank in range(3)]))
    assert len(whole.unique(dim=0)) == 10_001
    assert whole.std().item() == pytest.approx(0.01, rel=0.02)


def test_a_run_resumes_on_other_numbers_of_ranks(new_run, monkeypatch):
    args = (*SAMPLED, callbacks_arg("SignalAtStep"))
    whole, moved = new_run("face", *args, name="whole").fit(), new_run("face", *args)
    monkeypatch.setenv("SIGNAL_AT_STEP", "2")
    with pytest.raises(SystemExit):
        moved.fit()
    monkeypatch.setenv("SIGNAL_AT_STEP", "4")
    finish(start_large(moved, "--trainer.devices=2"), code=143)
    monkeypatch.delenv("SIGNAL_AT_STEP")
    moved.fit()
    torch.testing.assert_close(tables(moved), tables(whole), atol=1e-4, rtol=1e-3)
    assert len(list(moved.folder.glob("checkpoints/last.shards/*"))) == 1
    loaded = FaceRecognition.load_from_checkpoint(moved.path("best"))
    assert loaded.names == sorted(person.name for person in moved.root.glob("train/*"))
    assert torch.equal(loaded.head.centres, tables(moved, "best")["table-0"])


def test_a_run_that_was_saved_whole_goes_on_in_shards(new_run, monkeypatch):
    args = (*SAMPLED, callbacks_arg("SignalAtStep"))
    with monkeypatch.context() as small:
        small.setattr(sharded_state, "LARGE_NUMBERS", 10**6)
        whole = new_run("face", *args, name="whole").fit()
        small.setenv("SIGNAL_AT_STEP", "2")
        with pytest.raises(SystemExit):
            (run := new_run("face", *args)).fit()
    main(run.command(subcommand="validate"))
    expected = whole.checkpoint()["state_dict"]["head.centres"]
    assert torch.equal(tables(run.fit())["table-0"], expected)


@pytest.mark.slow
def test_a_stop_at_any_change_of_files_loses_nothing(new_run, monkeypatch):
    class Killed(BaseException):
        pass

    def fatal(function):
        def call(*args, **kwargs):
            if "checkpoints" in str(args[0]) and next(count) == last:
                raise Killed
            return function(*args, **kwargs)

        return call

    args = (*SAMPLED, "--trainer.max_steps=2", "--trainer.val_check_interval=1")
    expected = tables(whole := new_run("face", *args, name="whole").fit())
    for last in itertools.count():
        run, count = new_run("face", *args, name=f"run{last}"), itertools.count()
        with monkeypatch.context() as patch:
            for module, name in ((os, "link"), (os, "replace"), (shutil, "rmtree")):
                patch.setattr(module, name, fatal(getattr(module, name)))
            try:
                run.fit()
                break
            except Killed:
                pass
        torch.testing.assert_close(tables(run.fit()), expected, atol=0, rtol=0)
        torch.testing.assert_close(tables(run, "best"), tables(whole, "best"), atol=0, rtol=0)
        assert len(list(run.folder.glob("checkpoints/*.shards/*"))) == 2
    assert last >= 6


def test_the_file_alone_serves_all_but_resuming(new_run, capsys):
    run = new_run("face", *SAMPLED).fit()
    centres, score = tables(run)["table-0"], run.metrics["val/accuracy"]
    tuned = new_run("face", f"--fine_tune.weights={run.path()}", "--model.lr=0", name="tuned").fit()
    assert torch.equal(FaceRecognition.load_from_checkpoint(tuned.path()).head.centres, centres)

    shutil.rmtree(run.path().with_suffix(".shards"))
    shutil.rmtree(run.path("best").with_suffix(".shards"))
    main(run.command(subcommand="validate"))
    assert run.metrics["val/accuracy"] == score
    main(["predict", f"--ckpt_path={run.path()}", f"--input={run.root / 'val'}", "--output=out"])
    main(["export", f"--ckpt_path={run.path()}", "--output=net.safetensors"])
    assert "New for" in new_run("face", f"--fine_tune.weights={run.path()}", name="new").fit().log
    assert "last.shards" in refusal(run.command("--trainer.max_steps=8"), capsys)


def test_damaged_shards_are_named_and_no_code_in_them_runs(new_run):
    class Planted:
        def __reduce__(self):
            return Path.touch, (Path("ran"),)

    run = new_run().fit()
    (folder,) = run.folder.glob("checkpoints/last.shards/*")
    for file, content in (("__0_0.distcp", b"PK"), (".metadata", pickle.dumps(Planted()))):
        (folder / file).write_bytes(content)
        with pytest.raises(InputError, match="damaged or incomplete"):
            FaceRecognition.load_from_checkpoint(run.path())
    assert not Path("ran").exists()


def test_a_stock_trainer_keeps_the_head_in_the_file():
    def module():
        net = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(12, 4))
        return FaceRecognition(net, 4, embedding_size=4)

    faces = torch.utils.data.TensorDataset(torch.rand(40, 3, 2, 2), torch.arange(40) % 4)
    loader, trainer = torch.utils.data.DataLoader(faces, 8), stock_trainer(max_steps=2)
    trainer.fit(trained := module(), loader)
    trainer.save_checkpoint("whole.ckpt")
    (fresh := module()).load_state_dict(read_checkpoint("whole.ckpt").weights)
    assert torch.equal(fresh.head.centres, trained.head.centres)
    stock_trainer().validate(scored := module(), loader, ckpt_path="whole.ckpt")
    assert torch.equal(scored.net[1].weight, trained.net[1].weight)
    assert not len(scored.head.centres)


@pytest.mark.slow
def test_no_rank_outlives_a_leader_that_is_killed(new_run):
    run = new_run("face", "--trainer.max_steps=100000", "--checkpoints.every_n_minutes=0")
    process = start_large(run, "--trainer.devices=2")
    while not run.path().exists():
        assert process.poll() is None
        time.sleep(0.1)
    process.kill()
    # Its output stays open while any rank lives.
    finish(process, -signal.SIGKILL)
    assert FaceRecognition.load_from_checkpoint(run.path()).head.centres.shape == (6, 64)


WAITING_RANK = """
import os, subprocess, sys, time
from lit_tasks.core.nn.distributed import ranks_end_with_leader

with ranks_end_with_leader():
    if "LOCAL_RANK" in os.environ:
        time.sleep(3600)
    subprocess.Popen([sys.executable, __file__], env=os.environ | {"LOCAL_RANK": "1"})
    os.kill(os.getpid(), 9)
"""


@pytest.mark.slow
def test_a_rank_that_waits_for_a_dead_leader_ends():
    Path("program.py").write_text(WAITING_RANK)
    finish(start([sys.executable, "program.py"]), -signal.SIGKILL)
