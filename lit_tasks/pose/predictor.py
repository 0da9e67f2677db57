"""Poses in photos and videos: where their boxes come from, and the net's answers for them."""

import logging
import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, groupby
from pathlib import Path
from typing import Any, NamedTuple, cast

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import default_collate

from lit_tasks.core.errors import InputError
from lit_tasks.core.frames import Frame, Source, chunks
from lit_tasks.core.io.decoding import SIDEWAYS, read_image
from lit_tasks.core.io.paths import PathList
from lit_tasks.core.predictor import Predictor
from lit_tasks.core.tracking.detector import DEFAULT_DETECTOR, Detector
from lit_tasks.core.tracking.following import Follower
from lit_tasks.pose import overlays, results
from lit_tasks.pose.answers import Pose
from lit_tasks.pose.formats.boxes import BoxFile, PhotoBoxes, image_ids
from lit_tasks.pose.formats.photos import read_header
from lit_tasks.pose.metrics import pose_confidence
from lit_tasks.pose.module import PoseEstimation
from lit_tasks.pose.nms import suppress
from lit_tasks.pose.preprocessing import Framing, Preprocessing
from lit_tasks.pose.skeleton import is_human, numbered_names, oks_sigmas
from lit_tasks.pose.smoothing import MIN_WINDOW, smoothed
from lit_tasks.pose.views import Reader, ScoredCrops, ScoredFrames, Views, view

log = logging.getLogger(__name__)

MAX_STRETCH = 256
"""The most frames that wait for a detection."""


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
    track: int | None


class PosePredictor(Predictor[PoseEstimation]):
    """Answers with a ``Pose`` for each subject. ``predict`` explains the arguments."""

    batch_size = 32
    draws_photos = True
    extras = (results.TABLE, f"{results.DEEPLABCUT}/")

    def __init__(
        self,
        module: PoseEstimation,
        boxes: Path | None = None,
        detector: str | None = None,
        detector_weights: Path | None = None,
        cropped: bool = False,
        detect_every: float = 0.5,
        smooth: int | None = None,
        detector_threshold: float | None = None,
    ) -> None:
        super().__init__(module)
        self.settings = cast(Preprocessing, module.preprocessing)
        self.names = tuple(module.names or numbered_names(module.num_keypoints))
        self.zooms = self.settings.get("whole_frames", False)
        if sum(map(bool, (boxes, cropped, detector or detector_weights))) > 1:
            raise InputError(
                "Give one of --boxes, --cropped, or --detector with any --detector_weights."
            )
        if not detect_every >= 0:
            raise InputError(f"detect_every is {detect_every}. Give seconds, or 0 for each frame.")
        if smooth and (smooth < MIN_WINDOW or smooth % 2 == 0):
            raise InputError(f"smooth is {smooth}. Give an odd number of frames from {MIN_WINDOW}.")
        if not detector and (detector_weights or not (boxes or cropped or self.zooms)):
            detector = self._default_detector()
        self.categories = self.settings.get("category_ids") or [1]
        self.boxes = BoxFile(boxes, self.categories) if boxes else None
        self.detector = (
            Detector(detector, detector_weights, detector_threshold) if detector else None
        )
        self.cropped, self.framing = cropped, Framing.of(self.settings)
        self.detect_every, self.smooth = detect_every, smooth
        self.sigmas = oks_sigmas(module.sigmas, module.num_keypoints, module.names)
        self._listed: dict[Path | None, PhotoBoxes] = {}

    def _default_detector(self) -> str:
        if not is_human(self.names, self.settings.get("category_names", ())):
            raise InputError(
                "This model learnt from crops round its subjects, so it needs their boxes. Give "
                f"--boxes FILE, or --detector {DEFAULT_DETECTOR} for people, or --cropped true if "
                "each image is such a crop already. Or train with data.whole_frames true."
            )
        log.info(f"The keypoints are a person's, so {DEFAULT_DETECTOR} finds the boxes.")
        return DEFAULT_DETECTOR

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
        if not self.detector:
            return frames
        first = next(frames)
        follow = self._tracked if first.source.is_video else self._detected
        return follow(chain([first], frames), self.detector)

    def _detected(self, photos: Iterator[Frame], detector: Detector) -> Iterator[Frame]:
        for photo in photos:
            photo.pixels = photo.image
            rows = detector(photo.image, self.module.device)
            rows = rows[rows[:, 4] >= detector.threshold]
            photo.subjects = self._boxed(photo, rows, self.categories[:1] * len(rows))
            yield photo

    def _tracked(self, frames: Iterator[Frame], detector: Detector) -> Iterator[Frame]:
        def period(frame: Frame) -> Any:
            time = cast(float, frame.time)
            return math.ceil(time / self.detect_every) if self.detect_every else time

        follower = Follower(lambda image: detector(image, self.module.device), detector.threshold)
        count = tracks = 0
        for _, own in groupby(frames, period):
            for stretch in chunks(own, MAX_STRETCH, lambda frame: (1, frame.nbytes)):
                times = [cast(float, frame.time) for frame in stretch]
                found = follower.follow(times, [frame.image for frame in stretch])
                for frame, boxes in zip(stretch, found, strict=True):
                    ids = sorted(boxes)
                    rows, categories = [boxes[id_] for id_ in ids], self.categories[:1] * len(ids)
                    frame.subjects = self._boxed(frame, rows, categories, ids)
                    count, tracks = count + 1, max([tracks, *ids])
                    yield frame
        log.info(
            f"{frame.source.name} has {tracks:,} tracks. "
            f"The detector saw {follower.detections:,} of {count:,} frames."
        )

    def _boxed(
        self, frame: Frame, rows: Any, categories: Sequence[Any], tracks: Sequence[Any] = ()
    ) -> list[Subject]:
        """In a video, a box that stays in its place is its own track."""
        tracks = tracks or [None if frame.number is None else n + 1 for n in range(len(rows))]
        return [
            Subject(view(frame.image, row[:4], self.framing), lambda: frame.image, row, *labels)
            for row, *labels in zip(np.array(rows, float), categories, tracks, strict=True)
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
            Pose(points, float(score), one.row[:4], one.category, one.track, self.names)
            for one, points, score in zip(subjects, poses, scores, strict=True)
        ]

    def refine(self, frames: Iterator[Frame]) -> Iterator[Frame]:
        if self.detector or (self.boxes and self.boxes.detected):
            frames = map(self._distinct, frames)
        return smoothed(frames, self.smooth) if self.smooth else frames

    def _distinct(self, frame: Frame) -> Frame:
        """Without those of a detector's boxes that repeat another's subject."""
        poses = frame.answers
        settings, kept = (self.sigmas, self.module.nms, self.module.nms_threshold), []
        for category in dict.fromkeys(pose.category_id for pose in poses):
            own = [pose for pose in poses if pose.category_id == category]
            points, scores, boxes = map(np.array, zip(*(pose[:3] for pose in own), strict=True))
            areas = self.framing.extents(boxes).prod(1)
            kept += [own[row] for row in suppress(points[..., :2], scores, areas, *settings)]
        frame.answers = kept
        return frame

    def draw(self, picture: np.ndarray, scale: float, frame: Frame) -> None:
        boxed = bool(self.boxes or self.detector)
        for pose in frame.answers:
            overlays.draw_pose(picture, scale, pose, self.settings.get("edges", ()), boxed)

    def legend(self, height: int) -> np.ndarray:
        return overlays.legend(self.names, height)

    def rows(self, frame: Frame) -> list[list[Pose]]:
        """One for all of a frame's poses, since a frame with none has a row too."""
        return [frame.answers]

    def record(self, frame: Frame, answer: list[Pose]) -> results.FrameRecord:
        given = self._listed[frame.source.path].image_id if self.boxes else None
        return results.FrameRecord(
            path=frame.source.name,
            frame=frame.number,
            time=frame.time,
            image_id=self._ids[frame.source.number] if given is None else given,
            poses=list(map(results.pose_record, answer)),
        )

    def write(self, records: Iterable[Any], output: Path) -> Path:
        timed = self._has_videos
        if self.detector and not any(frame["poses"] for frame in records):
            log.warning("The detector found nobody. For other subjects than people, give --boxes.")
        results.write_table(output / results.TABLE, records, self.names, timed)
        results.write_deeplabcut(output / results.DEEPLABCUT, records, self.names)
        taken = [*self._ids, *(boxes.image_id for boxes in self._listed.values())]
        free_id = 1 + max(id_ for id_ in taken if isinstance(id_, int))
        return results.write_coco(output / results.COCO_RESULTS, records, free_id, timed)
