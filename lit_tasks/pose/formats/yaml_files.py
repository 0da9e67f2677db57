"""The YAML files in which other programs describe a data set."""

from pathlib import Path
from typing import Any

import yaml

from lit_tasks.core.errors import InputError
from lit_tasks.core.io.files import read_text


def read_mapping(path: Path) -> dict[str, Any]:
    """A file's settings by their lower-case keys."""
    try:
        document = yaml.safe_load(read_text(path))
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        place = f"{path}, line {mark.line + 1}" if mark else path
        problem = getattr(error, "problem", "this is not YAML")
        raise InputError(f"{place}: {problem}. Mend it.") from error
    if not isinstance(document, dict):
        raise InputError(f"{path} has no lines like `key: value`. Restore it.")
    return {str(key).lower(): value for key, value in document.items()}
