import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import HEADLINES, LIT_TASKS, REPO, TASKS, finish, start


def error_in(folder, task):
    return 1 - json.loads(Path(folder, "metrics.json").read_text())[f"val/{HEADLINES[task]}"]


@pytest.mark.slow
@pytest.mark.parametrize("task", TASKS)
def test_the_demo_learns_on_two_processes(task):
    hardware = ["--trainer.accelerator=cpu", "--trainer.devices=2"]
    finish(start([*LIT_TASKS, "fit", f"--config=configs/{task}/demo.yaml", *hardware]))
    assert error_in(f"runs/{task}/demo", task) < 0.2


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_copy_runs_a_demo_outside_the_checkout(source, tmp_path):
    pip = [sys.executable, "-m", "pip"]
    requirement = f"git+{REPO.as_uri()}"
    if source == "wheel":
        subprocess.run([*pip, "wheel", "--no-deps", "--wheel-dir=dist", REPO], check=True)
        (requirement,) = tmp_path.glob("dist/*.whl")
    subprocess.run([*pip, "install", "--no-deps", "--target=site", requirement], check=True)
    installed = {"PYTHONPATH": str(tmp_path / "site")}
    where = finish(start([sys.executable, "-c", "import lit_tasks; print(lit_tasks)"], **installed))
    assert str(tmp_path / "site") in where
    finish(start(["site/bin/lit-tasks", "fit", "--config", "configs/gait/demo.yaml"], **installed))
    assert error_in("runs/gait/demo", "gait") < 0.2
