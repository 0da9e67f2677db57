"""Trees of ``<label>/<image>``. The listing of a large one is cached until a folder changes."""

import os
import shutil
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from lit_tasks.core.cache import cache_root, cached_folder, mapped_array, node_lock, path_digest
from lit_tasks.core.errors import InputError
from lit_tasks.core.files import PathList, image_names, subfolders
from lit_tasks.core.progress import tracked

MIN_CACHED_IMAGES = 100_000


@dataclass(frozen=True)
class LabelledImages:
    """The images of a ``<label>/<image>`` tree. ``labels`` index into ``names``."""

    paths: PathList
    labels: np.ndarray
    names: list[str]


def read_label_folders(folder: Path) -> LabelledImages:
    """Index a folder that has one subfolder of images per class or identity."""
    entry = f"listing-1-{path_digest(folder)}"
    cached = cache_root() / entry
    if not (cached.exists() and _is_fresh(cached, folder)):
        arrays = _list(folder)
        if len(arrays["paths"]) < MIN_CACHED_IMAGES:
            return _labelled(folder, arrays)

        def save(staged: Path) -> None:
            for name, array in arrays.items():
                np.save(staged / name, array)

        with node_lock(entry):
            if cached.exists() and not _is_fresh(cached, folder):
                shutil.rmtree(cached)
        cached_folder(entry, save)
    return _labelled(folder, {path.stem: mapped_array(path) for path in cached.glob("*.npy")})


def _list(folder: Path) -> dict[str, np.ndarray]:
    stamps = {folder: folder.stat().st_mtime_ns}
    listed = (
        (sub.name, image_names(sub, stamps)) for sub in tracked(subfolders(folder), "Listing")
    )
    found = {name: images for name, images in listed if images}
    if not found:
        raise InputError(f"No images in {folder}. Expected files like {folder}/<name>/1.jpg.")
    paths = (f"{name}/{image}" for name, images in found.items() for image in images)
    return {
        "paths": PathList(folder, paths).names,
        "labels": np.repeat(np.arange(len(found)), [len(images) for images in found.values()]),
        "names": PathList(folder, found).names,
        "folders": PathList(folder, (str(path.relative_to(folder)) for path in stamps)).names,
        "stamps": np.array(list(stamps.values())),
    }


def _labelled(folder: Path, arrays: dict[str, np.ndarray]) -> LabelledImages:
    names = [os.fsdecode(name) for name in arrays["names"]]
    return LabelledImages(PathList(folder, arrays["paths"]), arrays["labels"], names)


def _is_fresh(cached: Path, folder: Path) -> bool:
    """Adding, removing or renaming an entry changes its folder's modification time."""
    try:
        folders = PathList(folder, np.load(cached / "folders.npy"))
        stamps = np.load(cached / "stamps.npy").tolist()
        return all(folders[place].stat().st_mtime_ns == t for place, t in enumerate(stamps))
    except FileNotFoundError:
        return False
