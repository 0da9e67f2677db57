"""Trees of ``<label>/<image>``."""

import os
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from lit_tasks.core.errors import InputError
from lit_tasks.core.files import PathList, image_names, subfolders
from lit_tasks.core.listings import Arrays, Stamps, cached_listing, stamp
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
    arrays = cached_listing("images-1", folder, partial(_list, folder), MIN_CACHED_IMAGES)
    names = [os.fsdecode(name) for name in arrays["names"]]
    return LabelledImages(PathList(folder, arrays["paths"]), arrays["labels"], names)


def _list(folder: Path, stamps: Stamps) -> Arrays:
    labels = tracked(subfolders(stamp(folder, stamps)), "Listing")
    found = {sub.name: images for sub in labels if (images := image_names(sub, stamps))}
    if not found:
        raise InputError(f"No images in {folder}. Expected files like {folder}/<name>/1.jpg.")
    paths = (f"{name}/{image}" for name, images in found.items() for image in images)
    return {
        "paths": PathList(folder, paths).names,
        "labels": np.repeat(np.arange(len(found)), [len(images) for images in found.values()]),
        "names": PathList(folder, found).names,
    }
