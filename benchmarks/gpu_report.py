"""Run the GPU tests, then time training. Run it again to go on where the time ran out."""

import argparse
import json
import os
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.gpu_cases import trainings
from benchmarks.harness import Meter, fresh

REPO = Path(__file__).parents[1]
# Of each launch, so that the first one has speeds to show too.
TESTS_SHARE = 1 / 3
SECONDS_TO_END = 5
COLUMNS = (
    "training | batch | samples/s | rival | its samples/s | ratio | "
    "of the limit | warm-up s | peak MB"
)


class Report:
    """What is known so far, in ``results.json`` and as ``report.md``. One process writes at a time.

    It has the ``machine``, the ``rows`` of the table, and results by name under ``tests``,
    ``timings`` and ``crashes``. One with an ``error`` is tried again, after all that are open.
    """

    def __init__(self, folder):
        self.results, self.page = folder / "results.json", folder / "report.md"

    def read(self, section):
        return self._all().get(section, {})

    def _all(self):
        return json.loads(self.results.read_text()) if self.results.exists() else {}

    def add(self, section, results):
        known = self._all()
        known[section] = known.get(section, {}) | results
        for path, text in ((self.results, json.dumps(known, indent=1)), (self.page, page(known))):
            # A kill leaves the former file whole.
            (unfinished := path.with_suffix(".part")).write_text(text + "\n")
            unfinished.replace(path)

    def to_do(self, section, names):
        known = self.read(section)
        failed = [name for name in names if "error" in known.get(name, {})]
        return [name for name in names if not known.get(name)] + failed

    def errors(self):
        return errors_in(self._all())


def errors_in(known):
    results = known.get("crashes", {}) | known.get("tests", {}) | known.get("timings", {})
    return {name: result["error"] for name, result in results.items() if "error" in result}


def page(known):
    outcomes = [test.get("outcome", "not run yet") for test in known.get("tests", {}).values()]
    counts = ", ".join(f"{outcomes.count(kind)} {kind}" for kind in dict.fromkeys(outcomes))
    lines = ["# GPU report", "", *(f"- {k}: {v}" for k, v in known.get("machine", {}).items())]
    lines += [f"- tests: {counts or 'not run yet'}", "", f"| {COLUMNS} |"]
    lines += ["|---" * (COLUMNS.count("|") + 1) + "|"]
    for name, row in known.get("rows", {}).items():
        timings = (known.get("timings", {}).get(f"{name}: {s}", {}) for s in ("ours", row["rival"]))
        lines += [f"| {name} | {' | '.join(cells(row, *timings))} |"]
    for name, error in errors_in(known).items():
        lines += ["", f"## Failed: {name}", "", "```", error.strip(), "```"]
    return "\n".join(lines)


def cells(row, ours, theirs):
    def speed(side):
        if "seconds" in side:
            return f"{row['batch'] / side['seconds']:,.1f}"
        return "failed" if side else "not run yet"

    ratio, details = "", [""] * 3
    if "seconds" in ours:
        ratio = f"{theirs['seconds'] / ours['seconds']:.2f}" if "seconds" in theirs else ""
        details = (
            f"{ours['share_of_limit']:.0%}",
            f"{ours['warm_up']:.0f}",
            f"{ours['peak_mb']:,.0f}",
        )
    return [str(row["batch"]), speed(ours), row["rival"], speed(theirs), ratio, *details]


def describe_machine(rehearsal):
    import lightning
    import torch

    import lit_tasks
    from benchmarks import peers

    return {
        "gpu": torch.cuda.get_device_name() if peers.on_gpu() else None,
        "cores": len(os.sched_getaffinity(0)),
        "precision": str(peers.half_type() or torch.float32),
        "versions": ", ".join(
            f"{p.__name__} {p.__version__}" for p in (lit_tasks, torch, lightning)
        ),
        "sizes": "a rehearsal's, whose speeds mean nothing" if rehearsal else "full",
    }


class TestRecorder:
    """A pytest plugin that leaves out what has passed, and adds each outcome to the report."""

    def __init__(self, report):
        self.report = report

    def pytest_collection_finish(self, session):
        tests = {item.nodeid: item for item in session.items}
        self.report.add("tests", {name: {} for name in tests} | self.report.read("tests"))
        session.items[:] = [tests[name] for name in self.report.to_do("tests", tests)]

    def pytest_runtest_logreport(self, report):
        if report.when == "call" or not report.passed:
            error = {"error": report.longreprtext[-3000:]} if report.failed else {}
            self.report.add("tests", {report.nodeid: {"outcome": report.outcome, **error}})


def run_tests(report):
    import pytest

    arguments = [str(REPO / "tests/test_gpu.py"), "-m", "gpu", "--tb=short"]
    if (code := pytest.main(arguments, [TestRecorder(report)])) > pytest.ExitCode.TESTS_FAILED:
        raise RuntimeError(f"pytest ended with {code!r}.")


def tests_within(report, seconds):
    known = report.read("tests")
    if known and not report.to_do("tests", known):
        return
    try:
        fresh(run_tests, report, seconds)
        report.add("crashes", {"pytest": {}})
    except TimeoutError:
        return
    except RuntimeError as error:
        report.add("crashes", {"pytest": {"error": str(error)}})


def time_trainings(report, cases, peers, deadline, patience):
    """A side that is cut off stays open, unless it has had ``patience`` seconds."""
    sides = {}
    for case in cases:
        rival = rival_of(case, peers)
        sides[f"{case.name}: ours"] = case, case.ours
        sides[f"{case.name}: {rival.name}"] = case, rival.run
    prepared = {None}
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["LIT_TASKS_CACHE"] = str(Path(scratch, "cache"))
        for name in report.to_do("timings", sides):
            (case, run), began = sides[name], time.monotonic()
            if began >= deadline:
                return
            print(name, flush=True)
            try:
                if case.prepare not in prepared:
                    fresh(case.prepare, Path(scratch), deadline - began)
                    prepared.add(case.prepare)
                meter = Meter(peers, Path(scratch), 0, case.size)
                result = fresh(run, meter, max(0, deadline - time.monotonic()))
            except TimeoutError:
                if deadline - began < patience:
                    return
                result = {"error": f"Not done in {deadline - began:.0f} s. Raise --minutes."}
            except RuntimeError as error:
                result = {"error": str(error)}
            report.add("timings", {name: result})


def rival_of(case, peers):
    return next(
        r for r in case.rivals if not r.checkout or (peers and (peers / r.checkout).is_dir())
    )


def main():
    began = time.monotonic()
    parser = argparse.ArgumentParser("python -m benchmarks.gpu_report", description=__doc__)
    parser.add_argument("--folder", type=Path, default=Path("runs/gpu-report"), help="for results")
    parser.add_argument("--minutes", type=float, default=9, help="the longest that it may take")
    parser.add_argument("--peers", type=Path, help="a folder with checkouts, under their own names")
    parser.add_argument("--rehearse", action="store_true", help="tiny sizes, which a CPU can run")
    args = parser.parse_args()
    if args.peers and not args.peers.is_dir():
        parser.error(f"there is no folder {args.peers}")
    # With more in sight, a test's Trainer would start this program again for each.
    os.environ["CUDA_VISIBLE_DEVICES"] = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0]
    seconds, peers = 60 * args.minutes, args.peers and args.peers.resolve()
    report, machine = Report(args.folder.resolve()), fresh(describe_machine, args.rehearse)
    if not (machine["gpu"] or args.rehearse):
        parser.error("torch finds no CUDA device. Add --rehearse to try the report without one")
    if report.read("machine") not in ({}, machine):
        parser.error(f"{args.folder} is of another machine or size. Remove it, or give a --folder")

    args.folder.mkdir(parents=True, exist_ok=True)
    cases, deadline = trainings(args.rehearse), began + seconds - SECONDS_TO_END
    report.add("machine", machine)
    rows = {c.name: {"batch": c.size[0], "rival": rival_of(c, peers).name} for c in cases}
    report.add("rows", rows)
    print(f"Writing {report.page}. First the tests.", flush=True)
    tests_within(report, TESTS_SHARE * seconds)
    time_trainings(report, cases, peers, deadline, patience=seconds / 2)

    print(text := report.page.read_text())
    if "not run yet" in text:
        print("The time ran out. Run the same command again to go on.")
    sys.exit(bool(report.errors()))


if __name__ == "__main__":
    main()
