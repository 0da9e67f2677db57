"""Embeddings of face images, and who they show."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import cast

import numpy as np
import torch
from torch import Tensor

from lit_tasks.core.errors import InputError
from lit_tasks.core.gallery import DEFAULT_STRANGER_RATE, UNKNOWN
from lit_tasks.core.io.decoding import read_image
from lit_tasks.core.io.paths import PathList
from lit_tasks.core.io.results import Results
from lit_tasks.core.predictor import Input, Predictor
from lit_tasks.face.alignment import align_face
from lit_tasks.face.formats.landmarks import read_landmarks
from lit_tasks.face.module import FaceRecognition
from lit_tasks.face.preprocessing import Preprocessing, preprocess

log = logging.getLogger(__name__)


class FacePredictor(Predictor[FaceRecognition]):
    """Writes unit vectors to ``embeddings.npy``, and a row for each to ``predictions.csv``."""

    def __init__(
        self,
        module: FaceRecognition,
        gallery: Path | None = None,
        landmarks: Path | None = None,
        threshold: float | None = None,
        stranger_rate: float = DEFAULT_STRANGER_RATE,
    ) -> None:
        super().__init__(module)
        self.gallery = self.listed(gallery) if gallery else None
        self.landmark_file = landmarks
        self.landmarks: dict[Path, np.ndarray] = {}
        self.threshold, self.stranger_rate = threshold, stranger_rate
        self.header = ["path", *(["identity", "cosine", "nearest"] if self.gallery else [])]

    def start(self, inputs: PathList, output: Path) -> None:
        if self.landmark_file:
            folders = [found.folder for found in (inputs, self.gallery) if found]
            self.landmarks = read_landmarks(self.landmark_file, *folders)
        self._must_align = self.landmark_file is not None
        if gallery := self.gallery:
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

    def read(self, path: Path) -> Tensor:
        settings = cast(Preprocessing, self.module.preprocessing)
        image = read_image(path, settings)
        if self._must_align:
            points = self.landmarks.get(path.resolve())
            if points is None or not np.ptp(points, axis=0).all():
                raise InputError(
                    f"{self.landmark_file} has no row with a face for {path}. Add one."
                )
            image = align_face(image, points)
        return preprocess(image, settings)

    def predict(self, batch: Sequence[Input]) -> Results:
        embeddings = self.answers(batch)
        if not self.gallery or self.threshold is None:
            return Results([[one.name] for one in batch], embeddings)
        records = []
        for one, (match,) in zip(batch, self._known.search(embeddings), strict=True):
            identity = match.identity if match.similarity > self.threshold else UNKNOWN
            records.append([one.name, identity, round(match.similarity, 6), match.sample])
        return Results(records, embeddings)


def _cosines(first: Tensor, second: Tensor) -> Tensor:
    with torch.autocast(first.device.type, enabled=False):
        return first @ second.T
