"""Embeddings of face images, and who they show."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple, cast

import numpy as np
import torch
from torch import Tensor

from lit_tasks.core.errors import InputError
from lit_tasks.core.frames import Frame
from lit_tasks.core.gallery import DEFAULT_STRANGER_RATE, UNKNOWN, Gallery
from lit_tasks.core.io.drawing import colour_of, draw_caption
from lit_tasks.core.io.paths import PathList
from lit_tasks.core.io.video import is_video_name
from lit_tasks.core.predictor import Predictor
from lit_tasks.face.alignment import align_face
from lit_tasks.face.formats.landmarks import read_landmarks
from lit_tasks.face.module import FaceRecognition
from lit_tasks.face.preprocessing import Preprocessing, preprocess

log = logging.getLogger(__name__)


class Face(NamedTuple):
    """A face's unit vector ``[D]``, and with a gallery whom it shows.

    Attributes:
        identity: The nearest one, or ``unknown`` if even that is not near enough.
        cosine: Its similarity to ``nearest``, the gallery's most similar file.
    """

    embedding: np.ndarray
    identity: str | None = None
    cosine: float | None = None
    nearest: str | None = None


class FacePredictor(Predictor[FaceRecognition]):
    """Writes unit vectors to ``embeddings.npy``, and a row for each to ``predictions.csv``."""

    embeds = True

    def __init__(
        self,
        module: FaceRecognition,
        gallery: Path | None = None,
        landmarks: Path | None = None,
        threshold: float | None = None,
        stranger_rate: float = DEFAULT_STRANGER_RATE,
    ) -> None:
        super().__init__(module)
        self.landmark_file = landmarks
        self.landmarks: dict[Path, np.ndarray] = {}
        self._folders: list[Path] = []
        self._known: Gallery | None = None
        self.gallery = _photos_of(super().listed(gallery)) if gallery else None
        self.threshold, self.stranger_rate = threshold, stranger_rate
        self.columns = ["identity", "cosine", "nearest"] if gallery else []

    def listed(self, path: Path) -> PathList:
        found = super().listed(path)
        self._read_landmarks(found.folder)
        return found

    def _read_landmarks(self, folder: Path) -> None:
        """The table's paths may be relative to any folder of inputs, or to the gallery."""
        if self.landmark_file and folder not in self._folders:
            self._folders.append(folder)
            gallery = [self.gallery.folder] if self.gallery else []
            self.landmarks |= read_landmarks(self.landmark_file, folder, *gallery)

    def start(self) -> None:
        self._must_align = self.landmark_file is not None
        if gallery := self.gallery:
            if not self._folders:
                self._read_landmarks(gallery.folder)
            # A gallery may be aligned already. If some of it has rows, all of it needs them.
            listed = any(gallery[n].resolve() in self.landmarks for n in range(len(gallery)))
            if self._must_align and not listed:
                log.warning(
                    f"{self.landmark_file} has no row for the gallery: taking it as aligned."
                )
            self._must_align = listed
            self._known = self.embed_gallery(gallery, _cosines)
            if self.threshold is None:
                validated = self.module.description["impostors"]
                self.threshold = self._known.threshold(self.stranger_rate, validated)
            self._must_align = self.landmark_file is not None
            log.info(f"A face is unknown below a cosine of {self.threshold:.3f}.")

    def subjects(self, frame: Frame) -> list[Tensor]:
        image, path = frame.image, frame.source.path
        if self._must_align:
            points = self.landmarks.get(path.resolve()) if path else None
            if points is None or not np.ptp(points, axis=0).all():
                raise InputError(
                    f"{self.landmark_file} has no row with a face for "
                    f"{path or frame.source.name}. Add one."
                )
            image = align_face(image, points)
        return [preprocess(image, cast(Preprocessing, self.module.preprocessing))]

    def answer(self, subjects: Sequence[Tensor]) -> list[Face]:
        embeddings = self.outputs(subjects)
        vectors = embeddings.float().cpu().numpy()
        if self._known is None or self.threshold is None:
            return list(map(Face, vectors))
        return [
            Face(vector, identity if cosine > self.threshold else UNKNOWN, cosine, sample)
            for vector, ((identity, sample, cosine),) in zip(
                vectors, self._known.search(embeddings), strict=True
            )
        ]

    def cells(self, answer: Face) -> list[Any]:
        if answer.cosine is None:
            return []
        return [answer.identity, round(answer.cosine, 6), answer.nearest]

    def draw(self, picture: np.ndarray, scale: float, frame: Frame) -> None:
        for face in frame.answers:
            if face.identity:
                label = f"{face.identity} {face.cosine:.2f}"
                draw_caption(picture, label, colour=colour_of(face.identity))


def _photos_of(gallery: PathList) -> PathList:
    names = [name for name in map(gallery.name, range(len(gallery))) if not is_video_name(name)]
    if len(names) < len(gallery):
        log.warning(f"Leaving out the {len(gallery) - len(names):,} videos in {gallery.folder}.")
    return PathList(gallery.folder, names)


def _cosines(first: Tensor, second: Tensor) -> Tensor:
    with torch.autocast(first.device.type, enabled=False):
        return first @ second.T
