"""A folder of images for each identity."""

from pathlib import Path

from lit_tasks.core.cache import digest
from lit_tasks.core.label_folders import read_label_folders
from lit_tasks.face.samples import Identities, ImageFiles


def open_folders(folder: Path) -> Identities:
    found = read_label_folders(folder)
    return Identities(ImageFiles(found.paths), found.labels, found.names, digest(found.paths.names))
