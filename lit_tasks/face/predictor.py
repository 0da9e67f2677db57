"""Embeddings of face images, and who they show."""

import logging
import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from lit_tasks.core.errors import InputError
from lit_tasks.core.files import PathList
from lit_tasks.core.images import channels_first, height_and_width, read_image, resize
from lit_tasks.core.predictor import Input, Predictor, Results, identity_of
from lit_tasks.face.alignment import align_face
from lit_tasks.face.formats.landmarks import read_landmarks
from lit_tasks.face.module import FaceRecognition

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
            self.landmarks = read_landmarks(self.landmark_file, inputs.folder)
        if self.gallery:
            # A gallery may be aligned already.
            self._must_align = False
            self._known, self._known_embeddings = self.embed_gallery(self.gallery)
            log.info(f"A face is unknown below a cosine of {self.threshold:.3f}.")
        self._must_align = self.landmark_file is not None

    def read(self, path: Path) -> Tensor:
        image = read_image(path)
        if (
            self.landmarks
            and (points := self.landmarks.get(Path(os.path.realpath(path)))) is not None
        ):
            image = align_face(image, points)
        elif self._must_align:
            raise InputError(f"{self.landmark_file} has no row for {path}. Add one.")
        return channels_first(resize(image, height_and_width(self.module.preprocessing["size"])))

    def embed(self, batch: Sequence[Input]) -> Tensor:
        return F.normalize(self.module.embeddings(self.pixels(batch))[0])

    def predict(self, batch: Sequence[Input]) -> Results:
        embeddings = self.embed(batch)
        if not self.gallery or self.threshold is None:
            return Results([[one.name] for one in batch], embeddings)
        with torch.autocast(embeddings.device.type, enabled=False):
            cosines, rows = (embeddings @ self._known_embeddings.T).max(1)
        records = []
        for one, cosine, row in zip(batch, cosines.tolist(), rows.tolist(), strict=True):
            identity = identity_of(self._known[row]) if cosine > self.threshold else UNKNOWN
            records.append([one.name, identity, round(cosine, 6), self._known[row]])
        return Results(records, embeddings)
