"""Poses in photos and videos, as COCO results and as pictures."""

import json
import logging
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple, cast

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import default_collate

from lit_tasks.core.errors import InputError
from lit_tasks.core.frames import Frame, Source
from lit_tasks.core.io.decoding import SIDEWAYS, read_image
from lit_tasks.core.io.files import atomic_write
from lit_tasks.core.io.paths import PathList
from lit_tasks.core.predictor import Predictor
from lit_tasks.pose.detector import Detector
from lit_tasks.pose.formats.boxes import BoxFile, PhotoBoxes, image_ids
from lit_tasks.pose.formats.photos import read_header
from lit_tasks.pose.metrics import CONFIDENT_PEAK, pose_confidence
from lit_tasks.pose.module import PoseEstimation
from lit_tasks.pose.nms import suppress
from lit_tasks.pose.pictures import draw_skeleton
from lit_tasks.pose.preprocessing import Framing, Preprocessing
from lit_tasks.pose.skeleton import oks_sigmas
from lit_tasks.pose.views import Reader, ScoredCrops, ScoredFrames, Views, view

log = logging.getLogger(__name__)


class Subject(NamedTuple):
    """A box that waits for the net.

    Attributes:
        view: Its first crop, with the way back.
        read: Gives its photo again, for a closer look.
        row: Its left, top, width, height and score.
    """

    view: Any
    read: Reader
    row: np.ndarray
    category: Any


class Pose(NamedTuple):
    """One subject's pose, in the pixels of its photo.

    Attributes:
        keypoints: ``[K, 3]``: x, y and the heatmap's peak.
        box: The left, top, width and height of where it was looked for.
    """

    keypoints: np.ndarray
    score: float
    box: np.ndarray
    category_id: Any


class PosePredictor(Predictor[PoseEstimation]):
    """Writes ``results.json`` in source pixels, and a picture of each photo to ``overlays/``."""

    batch_size = 32
    draws_photos = True

    def __init__(
        self,
        module: PoseEstimation,
        boxes: Path | None = None,
        detector: str | None = None,
        detector_weights: Path | None = None,
        cropped: bool = False,
    ) -> None:
        super().__init__(module)
        self.settings = cast(Preprocessing, module.preprocessing)
        self.zooms = self.settings.get("whole_frames", False)
        ways = sum(map(bool, (boxes, detector, cropped)))
        if ways > 1 or (detector_weights and not detector):
            raise InputError(
                "Give one of --boxes, --cropped, or --detector with any --detector_weights."
            )
        if not (ways or self.zooms):
            raise InputError(
                "This model learnt from crops round its subjects, so it needs their boxes. Give "
                "--boxes FILE, or --detector NAME for people, or --cropped true if each image is "
                "such a crop already. Or train with data.whole_frames true."
            )
        self.categories = self.settings.get("category_ids") or [1]
        self.boxes = BoxFile(boxes, self.categories) if boxes else None
        self.detector = Detector(detector, detector_weights) if detector else None
        self.cropped, self.framing = cropped, Framing.of(self.settings)
        self.sigmas = oks_sigmas(module.sigmas, module.num_keypoints, module.names)
        self._listed: dict[Path | None, PhotoBoxes] = {}

    def listed(self, path: Path) -> PathList:
        found = super().listed(path)
        if self.boxes:
            self._listed.update(self.boxes.match(found).items())
            boxed = np.array([found[row] in self._listed for row in range(len(found))])
            if not boxed.any():
                raise InputError(
                    f"{self.boxes.path} lists none of the images in {path}. Check both."
                )
            if left := (~boxed).sum():
                log.info(f"Leaving out {left:,} files that {self.boxes.path} does not list.")
            found = PathList(found.folder, found.names[boxed])
        self._ids = image_ids(found)
        return found

    def read(self, source: Source) -> np.ndarray:
        if source.path is None:
            return super().read(source)
        upright = self.settings.get("exif") != "stored"
        if self.boxes and (size := self._listed[source.path].size):
            height, width, tag = read_header(source.path)
            # The size that a sideways photo was labelled at tells which way up that was.
            if tag in SIDEWAYS and height != width:
                upright = size != (height, width)
        return read_image(source.path, self.settings, upright)

    def subjects(self, frame: Frame) -> list[Subject]:
        if self.detector:
            return []
        size, path = frame.image.shape[:2], frame.source.path
        if not self.boxes:
            box = [0, 0, size[1], size[0]] if self.cropped else self.framing.whole(size).tolist()
            return self._boxed(frame, [[*box, 1]], self.categories[:1])
        if path is None:
            raise InputError(f"{self.boxes.path} lists files, not arrays. Give their paths.")
        boxes = self._listed[path]
        if boxes.size not in (None, size):
            raise InputError(
                f"{path} is {size} pixels, but its boxes are for another size. "
                "Restore the image that was labelled."
            )
        table = np.array(boxes.rows).reshape(-1, 5)
        if not self.boxes.detected and boxes.rows:
            table[:, :4] = self.framing.clip(table[:, :4], np.array([size]))
        return self._boxed(frame, table, boxes.categories)

    def follow(self, frames: Iterator[Frame]) -> Iterator[Frame]:
        for frame in frames:
            if self.detector:
                frame.pixels = frame.image
                rows = self.detector(frame.image, self.module.device)
                frame.subjects = self._boxed(frame, rows, self.categories[:1] * len(rows))
            yield frame

    def _boxed(self, frame: Frame, rows: Any, categories: Sequence[Any]) -> list[Subject]:
        return [
            Subject(view(frame.image, row[:4], self.framing), lambda: frame.image, row, category)
            for row, category in zip(np.array(rows, float), categories, strict=True)
        ]

    def answer(self, subjects: Sequence[Subject]) -> list[Pose]:
        views = default_collate([one.view for one in subjects])
        crops, scale, offset = (column.to(self.module.device) for column in views)
        batch: Views = ScoredCrops(
            crops, torch.zeros_like(offset)[:, None], None, scale, offset, None
        )
        if self.zooms:
            batch = ScoredFrames(*batch[:6], [one.read for one in subjects])  # type: ignore[call-arg]
        poses = cast(Tensor, self.module.predict_step(batch)).cpu().numpy().astype(float)
        scores = pose_confidence(np.array([one.row[4] for one in subjects]), poses[..., 2])
        return [
            Pose(points, float(score), one.row[:4], one.category)
            for one, points, score in zip(subjects, poses, scores, strict=True)
        ]

    def refine(self, frames: Iterator[Frame]) -> Iterator[Frame]:
        for frame in frames:
            if self.detector or (self.boxes and self.boxes.detected):
                frame.answers = self._distinct(frame.answers)
            yield frame

    def _distinct(self, poses: list[Pose]) -> list[Pose]:
        """Without those of a detector's boxes that repeat another's subject."""
        settings, kept = (self.sigmas, self.module.nms, self.module.nms_threshold), []
        for category in dict.fromkeys(pose.category_id for pose in poses):
            own = [pose for pose in poses if pose.category_id == category]
            points, scores, boxes, _ = map(np.array, zip(*own, strict=True))
            areas = self.framing.extents(boxes).prod(1)
            kept += [own[row] for row in suppress(points[..., :2], scores, areas, *settings)]
        return kept

    def draw(self, picture: np.ndarray, scale: float, frame: Frame) -> None:
        for pose in frame.answers:
            points = (pose.keypoints[:, :2] + 0.5) * scale - 0.5
            shown = pose.keypoints[:, 2] > CONFIDENT_PEAK
            draw_skeleton(picture, points, shown, self.settings.get("edges", ()))

    def record(self, frame: Frame, answer: Pose) -> dict[str, Any]:
        given = self._listed[frame.source.path].image_id if self.boxes else None
        place = self.place(frame)
        return {
            "image_id": self._ids[frame.source.number] if given is None else given,
            "file_name": place.pop("path"),
            **place,
            "category_id": answer.category_id,
            "keypoints": answer.keypoints.round(4).ravel().tolist(),
            "score": answer.score,
            # Under the name bbox, pycocotools would read the file as a detector's.
            "source_box": answer.box.round(2).tolist(),
        }

    def write(self, records: Iterable[Any], output: Path) -> Path:
        with atomic_write(output / "results.json") as file:
            file.write(b"[")
            for number, record in enumerate(records):
                file.write(f"{',' * (number > 0)}\n{json.dumps(record)}".encode())
            file.write(b"\n]\n")
        return output / "results.json"
