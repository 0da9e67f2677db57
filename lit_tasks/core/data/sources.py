"""The labelled images that a folder's shards or lists give, before its class folders are tried."""

import logging
from collections.abc import Collection
from pathlib import Path

from lit_tasks.core.data.index import LabelledImages
from lit_tasks.core.data.label_lists.settings import ListSettings
from lit_tasks.core.data.label_lists.splits import Listed, read_label_lists
from lit_tasks.core.data.webdataset import SHARD_SUFFIXES, read_shards, split_shards
from lit_tasks.core.errors import InputError
from lit_tasks.core.io.folders import image_names, subfolders

log = logging.getLogger(__name__)


def read_labelled(root: Path, settings: ListSettings, ignored: Collection[Path] = ()) -> Listed:
    """``read_label_lists``, unless ``root`` is a WebDataset shard or has some."""
    if root.is_file():
        shards = {"train": [root]} if root.name.lower().endswith(SHARD_SUFFIXES) else {}
    else:
        shards = {} if settings.labels or settings.format_1 else split_shards(root)
    splits: dict[str, LabelledImages] = {}
    for split, paths in shards.items():
        try:
            splits[split] = read_shards(paths, settings.shard_key)
            log.info(f"The {split} split is {len(splits[split].labels):,} images of tar shards.")
        except InputError as error:
            # An archive may lie beside what was unpacked from it, and test shards may lack labels.
            if not (split == "test" if splits else _has_image_folders(root)):
                raise
            log.warning(f"Leaving out the {split} tar files: {error}")
    return Listed(splits, None) if splits else read_label_lists(root, settings, ignored)


def _has_image_folders(root: Path) -> bool:
    return root.is_dir() and any(map(image_names, subfolders(root)))
