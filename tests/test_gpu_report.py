import sys
import time
from pathlib import Path

import pytest

from benchmarks import gpu_report
from benchmarks.gpu_cases import Training
from benchmarks.gpu_report import Report, time_trainings
from benchmarks.harness import Rival, fresh
from tests.support import REPO, finish, start

TWO_TESTS = """
from pathlib import Path
def test_passes():
    Path("passed").touch(exist_ok=False)
def test_fails_at_first():
    assert Path("mended").exists()
"""


def test_a_report_goes_on_where_it_was_cut_off_and_then_retries_failures(tmp_path, monkeypatch):
    ours = {"seconds": 0.5, "share_of_limit": 0.4, "warm_up": 3, "peak_mb": 7}
    script = [RuntimeError("out of memory"), {"seconds": 1}, TimeoutError()]
    script += [ours, {"seconds": 1.5}, ours]
    calls = []

    def scripted(side, meter, timeout):
        calls.append(side)
        if isinstance(result := script.pop(0), Exception):
            raise result
        return result

    monkeypatch.setattr(gpu_report, "fresh", scripted)
    absent, report = Rival("peer", None, checkout="absent"), Report(tmp_path)
    cases = [Training(n, (8, 1), None, n, [absent, Rival("loop", n.upper())]) for n in "ab"]
    report.add("rows", {name: {"batch": 8, "rival": "loop"} for name in "ab"})
    time_trainings(report, cases, None, time.monotonic() + 60, patience=100)
    assert "| a | 8 | failed | loop | 8.0 |" in report.page.read_text()
    assert "| b | 8 | not run yet |" in report.page.read_text()
    assert report.errors() == {"a: ours": "out of memory"}

    time_trainings(report, cases, None, time.monotonic() + 60, patience=100)
    assert calls == ["a", "A", "b", "b", "B", "a"]
    assert "| b | 8 | 16.0 | loop | 5.3 | 3.00 | 40% | 3 | 7 |" in report.page.read_text()
    assert not report.errors()


def test_only_tests_that_have_not_passed_run_again(tmp_path):
    Path("test_two.py").write_text(TWO_TESTS)
    report = Report(tmp_path)
    for outcomes in ("1 passed, 1 failed", "2 passed"):
        pytest.main(["test_two.py"], [gpu_report.TestRecorder(report)])
        assert f"tests: {outcomes}\n" in report.page.read_text()
        Path("mended").touch()


def test_work_is_ended_when_its_time_is_up():
    began = time.monotonic()
    with pytest.raises(TimeoutError):
        fresh(time.sleep, 300, timeout=0.5)
    assert time.monotonic() - began < 100


@pytest.mark.slow
def test_a_rehearsal_fills_the_table(tmp_path, monkeypatch):
    monkeypatch.chdir(REPO)
    command = [sys.executable, "-m", "benchmarks.gpu_report", "--rehearse", f"--folder={tmp_path}"]
    finish(start([*command, "--minutes=6"], CUDA_VISIBLE_DEVICES=""))
    timings = Report(tmp_path).read("timings")
    assert len(timings) == 10
    assert all(timing["seconds"] > 0 for timing in timings.values())
