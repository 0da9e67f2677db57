"""Poses in photos, as COCO results and as pictures."""

import json
import logging
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, cast

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import default_collate

from lit_tasks.core.errors import InputError
from lit_tasks.core.io.decoding import SIDEWAYS, read_image
from lit_tasks.core.io.files import atomic_write
from lit_tasks.core.io.folders import image_names, picture_folder
from lit_tasks.core.io.images import resize, write_image
from lit_tasks.core.io.paths import PathList, with_suffix_added
from lit_tasks.core.io.results import Results
from lit_tasks.core.predictor import Input, Predictor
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

CROPS_AT_ONCE = 64
OVERLAY_SIDES = 320, 1280
MAX_KEPT_BYTES = 2**23


class Photo(NamedTuple):
    """What is kept of a photo while it waits. A large one is read again when it is needed.

    Attributes:
        views: The first crop of each of its boxes, with the way back.
        thumbnail: The picture to draw on, and its size over the photo's.
    """

    read: Reader
    boxes: PhotoBoxes
    views: list[Any]
    thumbnail: tuple[np.ndarray, float] | None


class PosePredictor(Predictor[PoseEstimation]):
    """Writes ``results.json`` in source pixels, and a picture of each photo to ``overlays/``."""

    batch_size = 16

    def __init__(
        self,
        module: PoseEstimation,
        boxes: Path | None = None,
        detector: str | None = None,
        detector_weights: Path | None = None,
        overlays: bool = True,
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
        self.overlays, self.cropped, self.framing = overlays, cropped, Framing.of(self.settings)
        self.sigmas = oks_sigmas(module.sigmas, module.num_keypoints, module.names)

    def listed(self, path: Path) -> PathList:
        found = super().listed(path)
        if self.boxes is None:
            return found
        self._listed = self.boxes.match(found)
        boxed = np.array([found[row] in self._listed for row in range(len(found))])
        if not boxed.any():
            raise InputError(f"{self.boxes.path} lists none of the images in {path}. Check both.")
        if not boxed.all():
            log.info(f"Leaving out {(~boxed).sum():,} images that {self.boxes.path} does not list.")
        return PathList(found.folder, found.names[boxed])

    def start(self, inputs: PathList, output: Path) -> None:
        self._ids = image_ids(inputs)
        self._overlay_folder = picture_folder(output / "overlays") if self.overlays else output
        if self.overlays and image_names(self._overlay_folder):
            raise InputError(f"{self._overlay_folder} has images of yours. Use another --output.")

    def read(self, path: Path) -> Photo:
        boxes = self._listed[path] if self.boxes else PhotoBoxes(None)
        upright = self.settings.get("exif") != "stored"
        if boxes.size:
            height, width, tag = read_header(path)
            # The size that a sideways photo was labelled at tells which way up that was.
            upright = (
                boxes.size != (height, width) if tag in SIDEWAYS and height != width else upright
            )
        read: Reader = partial(read_image, path, self.settings, upright)
        photo = read()
        if boxes.size not in (None, size := photo.shape[:2]):
            raise InputError(
                f"{path} is {size} pixels, but its boxes are for another size. "
                "Restore the image that was labelled."
            )
        if not (self.boxes or self.detector):
            box = [0, 0, size[1], size[0]] if self.cropped else self.framing.whole(size).tolist()
            boxes = PhotoBoxes(None, None, [[*box, 1]], self.categories[:1])
        elif self.boxes and not self.boxes.detected and boxes.rows:
            table = np.array(boxes.rows)
            table[:, :4] = self.framing.clip(table[:, :4], np.array([size]))
            boxes = replace(boxes, rows=table.tolist())
        read = photo.view if photo.nbytes <= MAX_KEPT_BYTES else read
        return Photo(
            read, boxes, self._views(photo, boxes), _thumbnail(photo) if self.overlays else None
        )

    def predict(self, batch: Sequence[Input]) -> Results:
        photos = [self._detected(one.content) if self.detector else one.content for one in batch]
        poses = self._poses([(*own, photo.read) for photo in photos for own in photo.views])
        ends, records = np.cumsum([len(photo.views) for photo in photos])[:-1], []
        for one, photo, own in zip(batch, photos, np.split(poses, ends), strict=True):
            boxes, table = photo.boxes, np.array(photo.boxes.rows, float).reshape(-1, 5)
            scores = pose_confidence(table[:, 4], own[..., 2])
            kept = self._distinct(table, own, scores, boxes.categories)
            records += [
                {
                    "image_id": self._ids[one.number] if boxes.image_id is None else boxes.image_id,
                    "file_name": one.name,
                    "category_id": boxes.categories[row],
                    "keypoints": own[row].round(4).ravel().tolist(),
                    "score": float(scores[row]),
                    # Under the name bbox, pycocotools would read the file as a detector's.
                    "source_box": table[row, :4].round(2).tolist(),
                }
                for row in kept
            ]
            if photo.thumbnail:
                self._draw(Path(one.name), own[kept], *photo.thumbnail)
        return Results(records)

    def _views(self, photo: np.ndarray, boxes: PhotoBoxes) -> list[Any]:
        return [view(photo, np.array(row[:4], float), self.framing) for row in boxes.rows]

    def _detected(self, photo: Photo) -> Photo:
        pixels = photo.read()
        rows = cast(Detector, self.detector)(pixels, self.module.device)
        boxes = PhotoBoxes(None, None, rows, self.categories[:1] * len(rows))
        return photo._replace(boxes=boxes, views=self._views(pixels, boxes))

    def _poses(self, views: list[Any]) -> np.ndarray:
        """``[N, K, 3]``: x and y in source pixels, and the peak."""
        poses = [np.zeros((0, self.module.num_keypoints, 3))]
        for first in range(0, len(views), CROPS_AT_ONCE):
            some = views[first : first + CROPS_AT_ONCE]
            crops, scale, offset = (
                x.to(self.module.device) for x in default_collate([v[:3] for v in some])
            )
            batch: Views = ScoredCrops(
                crops, torch.zeros_like(offset)[:, None], None, scale, offset, None
            )
            batch = ScoredFrames(*batch[:6], [v[3] for v in some]) if self.zooms else batch  # type: ignore[call-arg]
            poses.append(cast(Tensor, self.module.predict_step(batch)).cpu().numpy())
        return np.concatenate(poses)

    def _draw(self, name: Path, poses: np.ndarray, picture: np.ndarray, scale: float) -> None:
        for pose in poses:
            points, shown = (pose[:, :2] + 0.5) * scale - 0.5, pose[:, 2] > CONFIDENT_PEAK
            draw_skeleton(picture, points, shown, self.settings.get("edges", ()))
        # The whole name, so that 1.png and 1.jpg stay apart.
        write_image(
            self._overlay_folder / name.with_name(with_suffix_added(name.name, ".jpg")), picture
        )

    def _distinct(
        self, table: np.ndarray, poses: np.ndarray, scores: np.ndarray, categories: list[Any]
    ) -> list[int]:
        if not (self.detector or (self.boxes and self.boxes.detected)):
            return list(range(len(table)))
        areas, kept = self.framing.extents(table[:, :4]).prod(1), []
        settings = self.sigmas, self.module.nms, self.module.nms_threshold
        for category in dict.fromkeys(categories):
            rows = np.flatnonzero([own == category for own in categories])
            kept += rows[
                suppress(poses[rows, :, :2], scores[rows], areas[rows], *settings)
            ].tolist()
        return kept

    def write(self, records: Iterable[Any], output: Path) -> Path:
        with atomic_write(output / "results.json") as file:
            file.write(b"[")
            for number, record in enumerate(records):
                file.write(f"{',' * (number > 0)}\n{json.dumps(record)}".encode())
            file.write(b"\n]\n")
        return output / "results.json"


def _thumbnail(photo: np.ndarray) -> tuple[np.ndarray, float]:
    scale = np.clip(max(photo.shape[:2]), *OVERLAY_SIDES) / max(photo.shape[:2])
    rows, columns = (max(1, round(side * scale)) for side in photo.shape[:2])
    return resize(photo, (rows, columns)).copy(), scale
