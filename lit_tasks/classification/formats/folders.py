"""``<class>/<image>`` folders."""

from functools import partial
from pathlib import Path

import numpy as np

from lit_tasks.classification.samples import Source
from lit_tasks.core.files import PathList
from lit_tasks.core.images import read_image
from lit_tasks.core.label_folders import read_label_folders


def read_class_folders(folder: Path) -> Source:
    """Index a folder that has one subfolder of images per class."""
    found = read_label_folders(folder)
    return Source(partial(_read, found.paths), found.labels, found.names, found.paths.names)


def _read(paths: PathList, index: int) -> np.ndarray:
    return read_image(paths[index])
