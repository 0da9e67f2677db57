"""Real processes are killed, and must end where an undisturbed run does."""

import os
import random
import re
import signal
import time

import pytest

from tests.support import STEPS_PER_EPOCH, TASKS, TASKS_SLOW_BUT_POSE, assert_identical, finish

# A save at every step makes a kill likely to land in the middle of a write.
ARGS = ("--average.decay=0.9", "--trainer.val_check_interval=5")
ALWAYS_SAVING = "--checkpoints.every_n_minutes=0"


def interrupt(run, number, rng, *args):
    """Start the run, and signal its whole process group some moments after it has saved."""

    def stamp():
        return run.path().stat().st_mtime_ns if run.path().exists() else None

    process, deadline = run.start(*args), time.monotonic() + 300
    for _ in range(rng.randint(1, 2)):
        before = stamp()
        while stamp() == before:
            assert process.poll() is None, process.communicate()[0]
            assert time.monotonic() < deadline
            time.sleep(0.002)
    time.sleep(rng.uniform(0, 0.08))
    os.killpg(process.pid, number)
    output = finish(process, -number if number == signal.SIGKILL else 128 + number)
    step = run.checkpoint()["global_step"]
    if number != signal.SIGKILL:
        assert f"Stopped at step {step}," in output
        assert "Traceback" not in output
    return step


def check_kills(new_run, task, signals, devices=1, steps=48):
    args = (*ARGS, f"--trainer.max_steps={steps}", f"--trainer.devices={devices}")
    whole, killed = new_run(task, *args, name="whole"), new_run(task, *args, name="killed")

    def complete(run):
        # Lightning starts further ranks by repeating the command line, so those need a process.
        run.fit() if devices == 1 else finish(run.start())

    complete(whole)
    rng, stops = random.Random(task), []
    for count, number in enumerate(signals):
        # Only a SIGKILL needs the saves: after any other signal the run must save for itself.
        saving = [ALWAYS_SAVING] * (number == signal.SIGKILL)
        stops.append(interrupt(killed, number, rng, f"--data.num_workers={count % 2 * 2}", *saving))
    while not any(step % STEPS_PER_EPOCH for step in stops):
        stops.append(interrupt(killed, signal.SIGKILL, rng, ALWAYS_SAVING))
    complete(killed)

    assert [int(step) for step in re.findall(r"Resuming from step (\d+)", killed.log)] == stops
    assert stops[0] > 0
    assert stops == sorted(stops)
    assert killed.metrics == whole.metrics
    for name in ("last", "best"):
        ours, theirs = killed.checkpoint(name), whole.checkpoint(name)
        assert ours["global_step"] == theirs["global_step"]
        assert_identical(ours["state_dict"], theirs["state_dict"])
        assert_identical(ours["callbacks"]["AverageWeights"], theirs["callbacks"]["AverageWeights"])
        assert_identical(
            ours["optimizer_states"][0]["state"], theirs["optimizer_states"][0]["state"]
        )


@pytest.mark.parametrize("task", TASKS_SLOW_BUT_POSE)
def test_one_process(task, new_run):
    check_kills(new_run, task, [signal.SIGKILL, signal.SIGTERM])


@pytest.mark.slow
@pytest.mark.parametrize("task", TASKS)
def test_two_processes(task, new_run):
    check_kills(new_run, task, [signal.SIGKILL, signal.SIGTERM], devices=2)


@pytest.mark.slow
def test_ctrl_c_with_and_without_workers(new_run):
    check_kills(new_run, "face", [signal.SIGINT, signal.SIGINT], steps=64)


@pytest.mark.slow
@pytest.mark.parametrize("task", TASKS)
def test_thirteen_kills_in_a_row(task, new_run):
    check_kills(new_run, task, [signal.SIGKILL] * 13, steps=120)
