import os

# Two test processes share two cores, and results are bit-identical only at equal thread counts.
os.environ["OMP_NUM_THREADS"] = "1"

from pathlib import Path

import pytest
import torch

from tests.support import TINY_DEMOS, Run

# The warning filters in pyproject.toml have imported torch before this file.
torch.set_num_threads(1)


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")
    if item.get_closest_marker("realdata") and "LIT_TASKS_DATA" not in os.environ:
        pytest.skip("needs LIT_TASKS_DATA")


@pytest.fixture(scope="session", autouse=True)
def cache(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cache")
    os.environ["LIT_TASKS_CACHE"] = str(folder)
    return folder


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    """Each test has its own working folder and seed, and leaves the environment as it was."""
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)
    environment = dict(os.environ)
    yield
    os.environ.clear()
    os.environ.update(environment)


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """A small copy of each task's demo data, by task."""
    roots = {}
    for task, (demo, counts) in TINY_DEMOS.items():
        roots[task] = tmp_path_factory.mktemp(task)
        with pytest.MonkeyPatch.context() as patch:
            for name, value in counts.items():
                patch.setattr(demo, name, value)
            demo.write_demo(roots[task])
    return roots


@pytest.fixture
def new_run(tiny, tmp_path):
    """Makes a ``Run`` of a task's demo config on the tiny data."""

    def make(task="face", *args, name="run"):
        return Run(task, tiny[task], tmp_path / name, args)

    return make


@pytest.fixture
def real_data():
    return Path(os.environ["LIT_TASKS_DATA"])
