"""Embeddings of face images, and who they show."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import cast

import numpy as np
import torch
from torch import Tensor

from lit_tasks.core.errors import InputError
from lit_tasks.core.io.images import read_image
from lit_tasks.core.io.paths import PathList
from lit_tasks.core.predictor import Input, Predictor, Results, identity_of
from lit_tasks.face.alignment import align_face
from lit_tasks.face.formats.landmarks import read_landmarks
from lit_tasks.face.module import FaceRecognition
from lit_tasks.face.preprocessing import Preprocessing, preprocess

log = logging.getLogger(__name__)

UNKNOWN = "unknown"


class FacePredictor(Predictor[FaceRecognition]):
    """Writes unit vectors to ``embeddings.npy``, and a row for each to ``predictions.csv``."""

    def __init__(
        self,
        module: FaceRecognition,
        gallery: Path | None = None,
        landmarks: Path | None = None,
        threshold: float | None = None,
    ) -> None:
        super().__init__(module)
        self.gallery = self.listed(gallery) if gallery else None
        self.landmark_file = landmarks
        self.landmarks: dict[Path, np.ndarray] = {}
        validated = module.scores.get("val/cosine_threshold")
        self.threshold = validated if threshold is None else threshold
        if self.gallery and self.threshold is None:
            raise InputError(
                "These weights come with no validated threshold. Give --threshold: "
                "`lit-tasks validate` reports one as val/cosine_threshold."
            )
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
            self._known, self._known_embeddings = self.embed_gallery(gallery)
            self._must_align = self.landmark_file is not None
            log.info(f"A face is unknown below a cosine of {self.threshold:.3f}.")

    def read(self, path: Path) -> Tensor:
        image = read_image(path)
        if self._must_align:
            points = self.landmarks.get(path.resolve())
            if points is None or not np.ptp(points, axis=0).all():
                raise InputError(
                    f"{self.landmark_file} has no row with a face for {path}. Add one."
                )
            image = align_face(image, points)
        return preprocess(image, cast(Preprocessing, self.module.preprocessing))

    def predict(self, batch: Sequence[Input]) -> Results:
        embeddings = self.answers(batch)
        if not self.gallery or self.threshold is None:
            return Results([[one.name] for one in batch], embeddings)
        with torch.autocast(embeddings.device.type, enabled=False):
            cosines, rows = (embeddings @ self._known_embeddings.T).max(1)
        records = []
        for one, cosine, row in zip(batch, cosines.tolist(), rows.tolist(), strict=True):
            identity = identity_of(self._known[row]) if cosine > self.threshold else UNKNOWN
            records.append([one.name, identity, round(cosine, 6), self._known[row]])
        return Results(records, embeddings)
