"""Pretrained files, from a path or from the model hub."""

import os
from pathlib import Path

from lit_tasks.core.errors import InputError
from lit_tasks.core.io.paths import typed_path

MODELS_VARIABLE = "LIT_TASKS_MODELS"


def local_model(name: str) -> Path | None:
    """The file or folder of that name in ``LIT_TASKS_MODELS``, if there is one."""
    folder = os.environ.get(MODELS_VARIABLE)
    return own if folder and (own := typed_path(folder) / name).exists() else None


def pretrained_file(source: str | Path) -> Path:
    """The file at a path, or the one that ``owner/repository/file`` names on the hub.

    A file of that name in the folder ``LIT_TASKS_MODELS`` comes before the hub. Downloads are
    kept in the hub's own cache.
    """
    path = typed_path(source)
    if path.is_file():
        return path
    if path.is_absolute() or len(path.parts) < 3 or path.parent.exists():
        raise InputError(
            f"There is no file {path}. Give a path, or owner/repository/file on the hub."
        )
    if own := local_model(path.name):
        return own
    # It is slow to import.
    from huggingface_hub import hf_hub_download

    repository, name = "/".join(path.parts[:2]), "/".join(path.parts[2:])
    try:
        return Path(hf_hub_download(repository, name))
    # Which errors it raises depends on the HTTP library of its version.
    except Exception as error:
        raise InputError(
            f"There is no file {path}, and {name} could not be downloaded from the hub's "
            f"{repository} ({type(error).__name__}). Fetch {path.name} elsewhere, and set "
            f"{MODELS_VARIABLE} to its folder."
        ) from error
