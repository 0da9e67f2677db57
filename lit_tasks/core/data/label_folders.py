"""Trees of ``<label>/<image>``."""

import logging
import os
from functools import partial
from pathlib import Path

import numpy as np

from lit_tasks.core.data.index import ImageFiles, LabelledImages
from lit_tasks.core.errors import InputError, some_of
from lit_tasks.core.io.folders import (
    broken_links,
    image_names,
    own_images,
    split_in,
    subfolders,
)
from lit_tasks.core.io.listings import Arrays, Stamps, cached_listing, stamp
from lit_tasks.core.io.paths import PathList
from lit_tasks.core.io.progress import tracked

log = logging.getLogger(__name__)

MIN_CACHED_IMAGES = 100_000


class NoLabels(InputError):
    """A folder whose subfolders are no classes."""


def read_label_folders(folder: Path) -> LabelledImages:
    """Index a folder that has one subfolder of images per class or identity."""
    arrays = cached_listing("images-1", folder, partial(_list, folder), MIN_CACHED_IMAGES)
    names = [os.fsdecode(name) for name in arrays["names"]]
    return LabelledImages(ImageFiles(PathList(folder, arrays["paths"])), arrays["labels"], names)


def _list(folder: Path, stamps: Stamps) -> Arrays:
    labels = subfolders(stamp(folder, stamps))
    listed = {sub.name: image_names(sub, stamps) for sub in tracked(labels, "Listing")}
    found = {name: images for name, images in listed.items() if images}
    if not found:
        raise NoLabels(f"No images in {folder}. Expected files like {folder}/<name>/1.jpg.")
    _check_are_no_splits(folder, found)
    if loose := own_images(folder):
        log.warning(f"Leaving out the images of {folder} that are in no folder: {some_of(loose)}.")
    if broken := broken_links(folder):
        log.warning(f"Leaving out the links in {folder} that lead nowhere: {some_of(broken)}.")
    if empty := [name for name in listed if name not in found]:
        log.warning(f"Leaving out the folders of {folder} that have no images: {some_of(empty)}.")
    paths = (f"{name}/{image}" for name, images in found.items() for image in images)
    return {
        "paths": PathList(folder, paths).names,
        "labels": np.repeat(np.arange(len(found)), [len(images) for images in found.values()]),
        "names": PathList(folder, found).names,
    }


def _check_are_no_splits(folder: Path, found: dict[str, list[str]]) -> None:
    """``seg_train/<class>/`` and ``seg_test/<class>/`` would pass for two classes."""
    named = [name for name in found if split_in(name)]
    # A flat folder among other classes may hold pictures of trains, or of the person test_07.
    if len(set(map(split_in, named))) < len(found):
        named = [name for name in named if all("/" in one for one in found[name])]
    if len(splits := set(map(split_in, named))) > 1 and "train" in splits:
        raise NoLabels(
            f"{folder} has {some_of(named)}, which look like splits. If they have class folders, "
            "rename them to train, val and test."
        )
