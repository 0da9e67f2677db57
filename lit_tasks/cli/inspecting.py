"""The ``inspect`` command."""

import json
import sys
from collections.abc import Iterator
from contextlib import redirect_stdout
from typing import Any

from lit_tasks.core.data.provenance import Provenance
from lit_tasks.core.inspection import inspect_data
from lit_tasks.core.io.folders import picture_folder
from lit_tasks.core.module import SMALLEST_COUNT
from lit_tasks.runs.config import Config
from lit_tasks.runs.effort import choose

LISTED = 10


def run(args: list[str]) -> None:
    parser = Config.new_parser("lit-tasks inspect")
    parser.add_argument("--json", action="store_true", help="Print one JSON object.")
    parser.add_argument("--limit", type=int | None, help="Read only so many samples of a split.")
    config = Config(parser, parser.parse_args(args))
    with redirect_stdout(sys.stderr if config.settings.json else sys.stdout):
        data = config.build_data()
        data.follow(
            Provenance(None, config.build_module(SMALLEST_COUNT).preprocessing), "fine_tune"
        )
        if config.settings.effort is not None:
            choose(config, parser.parse_args(args, defaults=False), data)
        data.split("train")
        picture = picture_folder(config.folder.pictures) / "inspect_batch.png"
        found = inspect_data(data, picture, config.settings.limit)
    print(json.dumps(found) if config.settings.json else "\n".join(_lines(found)))


def _lines(found: dict[str, Any]) -> Iterator[str]:
    for key, value in found.items():
        title = f"{key.replace('_', ' '):<19}"
        if key == "balance":
            fewest, most = ("{1:,} ({0})".format(*value[end]) for end in ("fewest", "most"))
            yield f"{title}from {fewest} to {most} samples each, median {value['median']:,g}"
        elif isinstance(value, list):
            yield f"{title}{len(value):,}"
            yield from (f"  {' = '.join(v) if isinstance(v, list) else v}" for v in value[:LISTED])
            yield from [f"  and {len(value) - LISTED:,} more; --json lists all"] * (
                len(value) > LISTED
            )
        else:
            yield f"{title}{value:,}" if isinstance(value, int) else f"{title}{value}"
