"""Runs that commit 1641731 stopped at step 2 of 6, and what they came to when it finished them."""

import json
import shutil
from pathlib import Path

import pytest
import torch

from lit_tasks.cli import main
from tests.released import inputs
from tests.released.inputs import RELEASED
from tests.support import TASKS, ScoredSamples

FINISHED = json.loads((RELEASED / "runs/finished.json").read_text())


def released_run(name):
    """The arguments for a copy of that run, with its data in another place."""
    if name == "gait_store":
        shutil.copytree(RELEASED / name, "data")
    else:
        getattr(inputs, name)(Path("data"))
    shutil.copytree(RELEASED / "runs" / name, "run")
    return ["--config=run/config.yaml", "--data.root=data", "--trainer.max_time=null"]


@pytest.mark.parametrize("name", FINISHED)
def test_a_released_run_resumes_with_its_own_split(name, monkeypatch):
    args, scored = released_run(name), ScoredSamples(monkeypatch)
    main(["fit", *args, '--trainer.max_time={"microseconds": 1}'])
    # The second launch starts from a checkpoint in today's format.
    main(["fit", *args])
    assert scored.names("data") == FINISHED[name]["validated"]
    weights = torch.load("run/checkpoints/last.ckpt")["state_dict"].values()
    norms = [float(tensor.double().norm()) for tensor in weights if tensor.ndim > 1]
    # The released code itself differs by 4e-4 between processors.
    assert norms == pytest.approx(FINISHED[name]["weight_norms"], rel=2e-3)


@pytest.mark.parametrize("name", FINISHED)
def test_a_released_run_is_scored_on_its_own_split(name, monkeypatch):
    args, scored = released_run(name), ScoredSamples(monkeypatch)
    before = json.loads(Path("run/metrics.json").read_text())
    Path("run/metrics.json").unlink()
    main(["validate", *args])
    assert scored.names("data") == FINISHED[name]["validated"]
    after = json.loads(Path("run/metrics.json").read_text())
    # Too few pairs cannot show that rate, so it is no longer given.
    before.pop("val/tar_at_far_1e-3", None)
    assert {key: after[key] for key in before} == pytest.approx(before, abs=0.01)


@pytest.mark.parametrize("task", TASKS)
def test_a_checkpoint_of_format_2_knows_its_data_and_its_hold_out(task, monkeypatch):
    args, scored = released_run(task), ScoredSamples(monkeypatch)
    checkpoint = RELEASED / f"checkpoints/format2-{task}.ckpt"
    main(["fit", *args, f"--ckpt_path={checkpoint}", "--trainer.default_root_dir=resumed"])
    expected = json.loads((RELEASED / "checkpoints/format2-validated.json").read_text())
    assert scored.names("data") == expected[task]
