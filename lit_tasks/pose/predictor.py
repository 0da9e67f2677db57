"""Poses in photos, as COCO results and as pictures."""

import json
import logging
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from lit_tasks.core.errors import InputError
from lit_tasks.core.io.files import atomic_write, read_bytes
from lit_tasks.core.io.folders import image_names, picture_folder
from lit_tasks.core.io.images import (
    channels_first,
    decode_image,
    height_and_width,
    resize,
    write_image,
)
from lit_tasks.core.io.paths import PathList
from lit_tasks.core.predictor import Input, Predictor, Results
from lit_tasks.pose.detector import Detector
from lit_tasks.pose.formats.boxes import BoxFile, PhotoBoxes
from lit_tasks.pose.metrics import CONFIDENT_PEAK, pose_confidence
from lit_tasks.pose.module import PoseEstimation
from lit_tasks.pose.nms import suppress
from lit_tasks.pose.pictures import draw_skeleton
from lit_tasks.pose.preprocessing import Framing, warp
from lit_tasks.pose.skeleton import oks_sigmas

log = logging.getLogger(__name__)

CROPS_AT_ONCE = 64
OVERLAY_SIDES = 320, 1280


class PosePredictor(Predictor[PoseEstimation]):
    """Writes ``results.json`` in source pixels, and a picture of each photo to ``overlays/``."""

    # A batch holds whole photos.
    batch_size = 16

    def __init__(
        self,
        module: PoseEstimation,
        boxes: Path | None = None,
        detector: str | None = None,
        detector_weights: Path | None = None,
        overlays: bool = True,
    ) -> None:
        super().__init__(module)
        if (boxes and detector) or (detector_weights and not detector):
            raise InputError("Give either --boxes, or --detector with any --detector_weights.")
        self.categories = module.preprocessing.get("category_ids") or [1]
        self.boxes = BoxFile(boxes, self.categories) if boxes else None
        self.detector = Detector(detector, detector_weights) if detector else None
        self.overlays, settings = overlays, module.preprocessing
        size = height_and_width(settings["size"])
        self.framing = Framing(
            size, settings.get("padding", 1.25), settings.get("convention", "udp")
        )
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
        self._overlay_folder = picture_folder(output / "overlays") if self.overlays else output
        if self.overlays and image_names(self._overlay_folder):
            raise InputError(f"{self._overlay_folder} has images of yours. Use another --output.")

    def read(self, path: Path) -> tuple[np.ndarray, PhotoBoxes | None]:
        data, boxes = read_bytes(path), self._listed[path] if self.boxes else None
        for upright in (self.module.preprocessing.get("exif") != "stored", False):
            photo = decode_image(data, path, upright=upright)
            if boxes is None or boxes.size in (None, photo.shape[:2]):
                return photo, boxes
        raise InputError(
            f"{path} is {photo.shape[:2]} pixels, but its boxes are for another size. "
            "Restore the image that was labelled."
        )

    def predict(self, batch: Sequence[Input]) -> Results:
        photos, found = [one.content[0] for one in batch], list(map(self._boxes_of, batch))
        tables = [self._table(photo, boxes) for photo, boxes in zip(photos, found, strict=True)]
        poses = self._poses(
            [(p, row[:4]) for p, t in zip(photos, tables, strict=True) for row in t]
        )
        ends, records = np.cumsum(list(map(len, tables)))[:-1], []
        for one, boxes, table, own in zip(batch, found, tables, np.split(poses, ends), strict=True):
            scores = pose_confidence(table[:, 4], own[..., 2])
            kept = self._distinct(table, own, scores, boxes.categories)
            records += [
                {
                    "image_id": boxes.image_id,
                    "file_name": one.name,
                    "category_id": boxes.categories[row],
                    "keypoints": own[row].round(4).ravel().tolist(),
                    "score": float(scores[row]),
                    # Under the name bbox, pycocotools would read the file as a detector's.
                    "source_box": table[row, :4].round(2).tolist(),
                }
                for row in kept
            ]
            if self.overlays:
                self._draw(one, own[kept])
        return Results(records)

    def _boxes_of(self, one: Input) -> PhotoBoxes:
        photo, listed = one.content
        if listed is not None:
            return listed
        whole = [[0, 0, photo.shape[1], photo.shape[0], 1]]
        rows = self.detector(photo, self.module.device) if self.detector else whole
        return PhotoBoxes(one.number + 1, None, rows, self.categories[:1] * len(rows))

    def _table(self, photo: np.ndarray, boxes: PhotoBoxes) -> np.ndarray:
        table = np.array(boxes.rows, float).reshape(-1, 5)
        if self.boxes and not self.boxes.detected:
            table[:, :4] = self.framing.clip(table[:, :4], np.array([photo.shape[:2]]))
        return table

    def _poses(self, people: list[tuple[np.ndarray, np.ndarray]]) -> np.ndarray:
        """``[N, K, 3]``: x and y in source pixels, and the peak."""
        poses = [np.zeros((0, self.module.num_keypoints, 3))]
        for first in range(0, len(people), CROPS_AT_ONCE):
            photos, boxes = zip(*people[first : first + CROPS_AT_ONCE], strict=True)
            matrices, size = np.array(list(map(self.framing.matrix, boxes))), self.framing.size
            crops = [
                channels_first(warp(*pair, size)) for pair in zip(photos, matrices, strict=True)
            ]
            heatmaps = self.module.heatmaps(torch.stack(crops).to(self.module.device))
            points, peaks = (x.cpu().numpy() for x in self.module.codec.decode(heatmaps, size))
            points = (points - matrices[:, None, :, 2]) / matrices.diagonal(0, 1, 2)[:, None]
            poses.append(np.dstack([points, peaks]))
        return np.concatenate(poses)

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

    def _draw(self, one: Input, poses: np.ndarray) -> None:
        photo = one.content[0]
        scale = np.clip(max(photo.shape[:2]), *OVERLAY_SIDES) / max(photo.shape[:2])
        rows, columns = (max(1, round(side * scale)) for side in photo.shape[:2])
        picture, edges = resize(photo, (rows, columns)), self.module.preprocessing.get("edges", ())
        for pose in poses:
            draw_skeleton(
                picture, (pose[:, :2] + 0.5) * scale - 0.5, pose[:, 2] > CONFIDENT_PEAK, edges
            )
        # The whole name, so that 1.png and 1.jpg stay apart.
        write_image(self._overlay_folder / f"{one.name}.jpg", picture)

    def write(self, records: Iterable[Any], output: Path) -> Path:
        with atomic_write(output / "results.json") as file:
            file.write(b"[")
            for number, record in enumerate(records):
                file.write(f"{',' * (number > 0)}\n{json.dumps(record)}".encode())
            file.write(b"\n]\n")
        return output / "results.json"
