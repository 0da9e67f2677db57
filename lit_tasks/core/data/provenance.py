"""What trained weights record of their data, which later data must follow."""

import logging
from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

log = logging.getLogger(__name__)

Purpose = Literal["resume", "fine_tune", "score"]
"""What the data is for, beside those weights."""


class Provenance(NamedTuple):
    """The classes or keypoints that weights were trained on, and how files became pixels."""

    names: list[str] | None
    preprocessing: Mapping[str, Any]


def warn_of_changes(trained: Mapping[str, Any], used: Mapping[str, Any]) -> None:
    for key, value in used.items():
        if trained.get(key, value) != value:
            log.warning(f"The checkpoint was trained with {key} {trained[key]}, not {value}.")
