"""IJB-B and IJB-C in insightface's layout: ``loose_crop/`` and three lists in ``meta/``."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from lit_tasks.core.data.index import ImageFiles
from lit_tasks.core.errors import InputError
from lit_tasks.core.io.decoding import Decoding
from lit_tasks.core.io.files import read_text
from lit_tasks.core.io.folders import files_in
from lit_tasks.core.io.paths import PathList
from lit_tasks.face.alignment import align_face
from lit_tasks.face.formats.numbers import read_numbers
from lit_tasks.face.protocols import TemplatePairs
from lit_tasks.face.samples import PairSet

IMAGES, LISTS = "loose_crop", "meta"
LANDMARK_COLUMNS = "image x1 y1 x2 y2 x3 y3 x4 y4 x5 y5 score"


@dataclass(frozen=True)
class AlignedFaces(ImageFiles):
    landmarks: np.ndarray

    def read(self, index: int, decoding: Decoding | None = None) -> np.ndarray:
        return align_face(super().read(index, decoding), self.landmarks[index])


def is_ijb(folder: Path) -> bool:
    return (folder / LISTS).is_dir() and (folder / IMAGES).is_dir()


def read_ijb(folder: Path) -> PairSet:
    """The 1:1 protocol. A template sums its media's means, weighted by the detector's scores."""
    media_list, landmark_list, pair_list = (
        _find_list(folder, name)
        for name in ("face_tid_mid", "name_5pts_score", "template_pair_label")
    )
    names = _image_names(landmark_list)
    if names != _image_names(media_list):
        raise InputError(
            f"{media_list} and {landmark_list} must list the same images in one order."
        )
    detections = read_numbers(landmark_list, LANDMARK_COLUMNS, np.float64, skip=1)
    sources = read_numbers(media_list, "image template media", np.int64, skip=1)
    template_ids, templates = np.unique(sources[:, 0], return_inverse=True)
    _, media, sizes = np.unique(sources, axis=0, return_inverse=True, return_counts=True)
    weights = detections[:, -1] / sizes[media.ravel()]

    rows = read_numbers(pair_list, "template template same", np.int32)
    if not names or np.unique(rows[:, 2]).tolist() != [0, 1]:
        raise InputError(f"{pair_list} needs images, and pairs of both kinds, marked 1 and 0.")
    for side in rows.T[:2]:
        places = template_ids.searchsorted(side)
        if (unknown := template_ids.take(places, mode="clip") != side).any():
            raise InputError(
                f"{pair_list}, pair {unknown.argmax() + 1}: {media_list} has no template "
                f"{side[unknown][0]}. Use the lists of one data set."
            )
        side[:] = places
    faces = AlignedFaces(PathList(folder / IMAGES, names), detections[:, :-1].reshape(-1, 5, 2))
    return PairSet(faces, TemplatePairs(rows, len(names), templates, weights), is_aligned=True)


def _find_list(folder: Path, name: str) -> Path:
    found = files_in(folder / LISTS, f"*{name}.txt")
    if len(found) != 1:
        raise InputError(
            f"{folder / LISTS} needs one file like ijbc_{name}.txt: it has {len(found)}."
        )
    return found[0]


def _image_names(path: Path) -> list[str]:
    rows = (line.partition("#")[0].split(maxsplit=1) for line in read_text(path).splitlines())
    return [row[0] for row in rows if row]
