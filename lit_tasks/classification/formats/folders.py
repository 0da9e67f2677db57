"""``<class>/<image>`` folders."""

from pathlib import Path

from lit_tasks.classification.samples import Source
from lit_tasks.core.label_folders import read_label_folders


def read_class_folders(folder: Path) -> Source:
    """Index a folder that has one subfolder of images per class."""
    found = read_label_folders(folder)
    return Source.of_files(found.paths, found.labels, found.names)
