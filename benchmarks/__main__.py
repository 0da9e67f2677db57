"""Time lit_tasks, alone or beside checkouts of the programs that it replaces."""

import argparse
import json
import os
import sys
import tempfile
from fnmatch import fnmatch
from pathlib import Path

from benchmarks import (
    classification,
    face,
    gait,
    inference,
    loading,
    pose,
    scaling,
    training,
    validation,
)
from benchmarks.harness import fresh, measure

GROUPS = (training, validation, inference, loading, face, pose, gait, classification, scaling)
CASES = [case for group in GROUPS for case in group.CASES]


def describe(row):
    parts = []
    for side in (side for side in ("ours", "peer") if row[side] is not None):
        spread = f" ±{row[f'{side}_spread'] / 2:.0%}" if row[f"{side}_spread"] is not None else ""
        others = {k.removeprefix(f"{side}_"): v for k, v in row.items() if k.startswith(f"{side}_")}
        details = ", ".join(
            f"{key} {value:.4g}" for key, value in others.items() if key != "spread"
        )
        parts.append(f"{side} {row[side]:.4g} s{spread} ({details})")
    parts += [f"{key} {row[key]:.3g}" for key in ("ratio", "target") if row[key]]
    return f"{row['name']}: {'; '.join(parts)}"


def main():
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("--peers", type=Path, help="a folder with checkouts, under their own names")
    parser.add_argument("--only", nargs="+", default=[""], help="how the cases' names start")
    parser.add_argument("--rounds", type=int, default=3, help="fresh processes for each side")
    parser.add_argument("--json", type=Path, help="the file for the results")
    args = parser.parse_args()
    cases = [case for case in CASES if any(fnmatch(case.name, f"{start}*") for start in args.only)]
    if not cases:
        parser.error(f"--only matches none of {', '.join(case.name for case in CASES)}")
    if args.peers and not args.peers.is_dir():
        parser.error(f"there is no folder {args.peers}")
    rows, prepared, failed = [], {None}, False
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["LIT_TASKS_CACHE"] = str(Path(scratch, "cache"))
        for case in cases:
            try:
                if case.prepare not in prepared:
                    fresh(case.prepare, Path(scratch))
                    prepared.add(case.prepare)
                found = measure(
                    case, args.peers and args.peers.resolve(), Path(scratch), args.rounds
                )
            except RuntimeError as error:
                print(f"{case.name} failed:\n{error}", file=sys.stderr, flush=True)
                failed = True
                continue
            print("\n".join(map(describe, found)), flush=True)
            rows += found
            if args.json:
                args.json.write_text(json.dumps(rows, indent=2) + "\n")
    sys.exit(failed)


if __name__ == "__main__":
    main()
