"""The errors of each pose and of each keypoint, in source pixels."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from lit_tasks.core.io.sample_table import Columns, cells_of
from lit_tasks.core.io.tables import write_csv
from lit_tasks.pose.annotations import Poses


class Matches(NamedTuple):
    """Predicted ``points [N, K, 2]`` beside their labels, of which ``visible [N, K]`` count.

    ``places [N]`` say where the poses stand among the scored samples.
    """

    places: np.ndarray
    confidence: np.ndarray
    points: np.ndarray
    keypoints: np.ndarray
    visible: np.ndarray

    @property
    def errors(self) -> np.ndarray:
        return _distances(self.points, self.keypoints, self.visible)

    def samples(self, names: Sequence[str]) -> Columns:
        """A row for each pose. Its truth and answer are those of its worst keypoint."""
        errors, labelled = self.errors, self.visible.any(1)
        worst = np.arange(len(errors)), np.where(self.visible, errors, -1).argmax(1)
        truth, answer = (
            np.where(labelled, [f"{x:.1f} {y:.1f}" for x, y in xy[worst].tolist()], "")
            for xy in (self.keypoints, self.points)
        )
        return {
            "file": self.places,
            "confidence": self.confidence,
            "error": _means(errors, self.visible),
            "worst_keypoint": np.where(labelled, np.array(names)[worst[1]], ""),
            "worst_error": np.where(labelled, errors[worst], np.nan),
            "truth": truth,
            "answer": answer,
        }

    def write_keypoint_table(self, path: Path, names: Sequence[str]) -> None:
        rows = [["keypoint", "labelled", "mean_error", "median_error", "worst_error"]]
        for name, errors, visible in zip(names, self.errors.T, self.visible.T, strict=True):
            own = errors[visible] if visible.any() else np.full(1, np.nan)
            figures = np.array([own.mean(), np.median(own), own.max()])
            rows.append([name, visible.sum(), *cells_of(figures)])
        write_csv(path, rows)


def nearest_labels(
    points: np.ndarray, images: np.ndarray, truth: Poses
) -> tuple[np.ndarray, np.ndarray]:
    """The keypoints and their mask of the nearest labelled pose in each prediction's image."""
    keypoints, visible = np.zeros_like(points), np.zeros(points.shape[:2], bool)
    labelled = _rows_by_image(truth.boxes.images)
    for image, rows in _rows_by_image(images).items():
        if own := labelled.get(image):
            errors = _distances(points[rows, None], truth.keypoints[own], truth.visible[own])
            means = np.nan_to_num(_means(errors, truth.visible[own]), nan=np.inf)
            nearest = np.array(own)[means.argmin(1)]
            keypoints[rows], visible[rows] = truth.keypoints[nearest], truth.visible[nearest]
    return keypoints, visible


def _rows_by_image(images: np.ndarray) -> dict[int, list[int]]:
    rows: dict[int, list[int]] = {}
    for row, image in enumerate(images.tolist()):
        rows.setdefault(image, []).append(row)
    return rows


def _distances(points: np.ndarray, keypoints: np.ndarray, visible: np.ndarray) -> np.ndarray:
    """0 without a label, and infinite for a point that overflowed."""
    distances = np.linalg.norm(points - keypoints, axis=-1)
    return np.where(visible, np.where(np.isnan(distances), np.inf, distances), 0)


def _means(errors: np.ndarray, visible: np.ndarray) -> np.ndarray:
    with np.errstate(invalid="ignore"):
        return errors.sum(-1) / visible.sum(-1)
