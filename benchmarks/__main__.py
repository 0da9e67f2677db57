"""Time lit_tasks, alone or beside checkouts of the programs that it replaces."""

import argparse
import json
import os
import tempfile
from fnmatch import fnmatch
from pathlib import Path

from benchmarks import face, gait, pose
from benchmarks.harness import measure

CASES = [*face.CASES, *pose.CASES, *gait.CASES]


def describe(row):
    sides = [
        f"{side} {row[side]:.4g} s ±{row[f'{side}_spread'] / 2:.0%}, "
        f"{row[f'{side}_peak_mb']:,.0f} MB"
        for side in ("ours", "peer")
        if row[side] is not None
    ]
    ratio = [f"ratio {row['ratio']:.2f}, memory {row['memory_share']:.0%}"] if row["ratio"] else []
    target = [f"target {row['target']}"] if row["target"] else []
    return "; ".join([f"{row['name']}: " + sides[0], *sides[1:], *ratio, *target])


def main():
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("--peers", type=Path, help="a folder with checkouts, under their own names")
    parser.add_argument("--only", default="", help="run the cases whose names start with this")
    parser.add_argument("--rounds", type=int, default=3, help="fresh processes for each side")
    parser.add_argument("--json", type=Path, help="the file for the results")
    args = parser.parse_args()
    cases = [case for case in CASES if fnmatch(case.name, f"{args.only}*")]
    if not cases:
        parser.error(f"--only matches none of {', '.join(case.name for case in CASES)}")
    rows = []
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["LIT_TASKS_CACHE"] = str(Path(scratch, "cache"))
        for case in cases:
            rows.append(measure(case, args.peers, Path(scratch), args.rounds))
            print(describe(rows[-1]), flush=True)
            if args.json:
                args.json.write_text(json.dumps(rows, indent=2) + "\n")


if __name__ == "__main__":
    main()
