import os
import signal
import sys
import time
from pathlib import Path
from unittest.mock import Mock

import pytest

from lit_tasks.core.data.workers import default_workers
from tests.support import start

# Python 3.14 starts workers this way by default.
FORK_SERVER = """
import os, sys, time
from torch.utils.data import DataLoader
from lit_tasks.core.data.workers import start_worker

def own_id(_):
    return os.getpid()

if __name__ == "__main__":
    settings = {"worker_init_fn": start_worker, "multiprocessing_context": "forkserver"}
    batches = iter(DataLoader(range(9), num_workers=1, collate_fn=own_id, **settings))
    print(next(batches), flush=True)
    time.sleep(float(sys.argv[1]))
"""


@pytest.mark.parametrize(
    ("own_cores", "slurms_cores", "workers"),
    [(12, "96", 11), (96, "96", 11), (2, "96", 1), (8, "8", 1), (48, None, 5), (256, None, 12)],
)
def test_eight_gpus_share_the_nodes_cores_once(own_cores, slurms_cores, workers, monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(own_cores), raising=False)
    monkeypatch.setenv("SLURM_CPUS_ON_NODE", slurms_cores or "")
    assert default_workers(Mock(num_devices=8)) == workers


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="workers hold SIGTERM back only on Linux")
@pytest.mark.parametrize("killed", [False, True])
def test_a_fork_servers_worker_ends_with_the_trainer(killed):
    Path("program.py").write_text(FORK_SERVER)
    process = start([sys.executable, "program.py", "300" if killed else "0"])
    worker = int(process.stdout.readline())
    try:
        if killed:
            process.kill()
        process.wait(timeout=30)
        deadline = time.monotonic() + 30
        while is_running(worker):
            assert time.monotonic() < deadline
            time.sleep(0.1)
    except BaseException:
        os.killpg(process.pid, signal.SIGKILL)
        raise
