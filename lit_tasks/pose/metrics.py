"""Pose scores."""

import typing
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from lit_tasks.core.errors import InputError
from lit_tasks.core.metrics import CollectingMetric, WorstSamples
from lit_tasks.pose.annotations import AREA_PER_BOX, Boxes, Poses, hulls
from lit_tasks.pose.codecs.peaks import peaks_of
from lit_tasks.pose.nms import Suppression, suppress
from lit_tasks.pose.protocol import Protocol, Record, coco_records, coco_scores, point_scores
from lit_tasks.pose.reports import Matches, nearest_labels

CONFIDENT_PEAK = 0.2


def peak_accuracy(heatmaps: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
    """The share of labelled peaks within a twentieth of the map's longer side of their target."""
    errors = (peaks_of(heatmaps.detach())[0] - peaks_of(targets)[0]).float().norm(dim=-1)
    return ((errors <= max(heatmaps.shape[2:]) / 20) * weights).sum() / weights.sum().clamp(min=1)


def pose_confidence(box_scores: np.ndarray, peaks: np.ndarray) -> np.ndarray:
    """Each box's score times the mean of those of its peaks ``[N, K]`` that are confident."""
    confident = peaks > CONFIDENT_PEAK
    return box_scores * (peaks * confident).sum(1) / confident.sum(1).clip(min=1)


@typing.runtime_checkable
class HasProtocol(typing.Protocol):
    """A data set that says what its poses are scored against."""

    protocol: Protocol


class KeypointScores(CollectingMetric):
    """COCO's ten figures; and on labelled boxes PCK, and PCKh where head sizes are known.

    Args:
        sigmas: The OKS falloff of each keypoint.
        protocol: The split's labels and boxes. Without it, each pose is alone in its image, and
            its box is the hull of its labels.
        nms: How the poses of a detector's boxes are thinned out.
        nms_threshold: The similarity at which that happens.
        worst: What keeps the ``shown`` columns of the poses with the highest mean errors.

    Attributes:
        results: After ``compute``, the poses in COCO's results format.
        matches: And beside their labels. A detector's box has the nearest ones in its image.
    """

    def __init__(
        self,
        sigmas: Sequence[float],
        protocol: Protocol | None = None,
        nms: Suppression = "hard",
        nms_threshold: float = 0.9,
        worst: WorstSamples | None = None,
    ) -> None:
        super().__init__("points", "peaks", "keypoints", "visible", "rows")
        self.sigmas, self.protocol = sigmas, protocol
        self.nms, self.nms_threshold = nms, nms_threshold
        self.results: list[Record] = []
        self.worst = worst
        self.matches: Matches | None = None

    def update(
        self,
        points: Tensor,
        peaks: Tensor,
        keypoints: Tensor,
        visible: Tensor,
        rows: Tensor | None = None,
        shown: Sequence[Tensor] = (),
    ) -> None:
        """Add a batch of poses, in source pixels.

        Args:
            points: The predictions, ``[B, K, 2]``.
            peaks: Their confidences, ``[B, K]``.
            keypoints: The labels, ``[B, K, 2]``, for when there is no protocol.
            visible: Which are labelled, ``[B, K]``.
            rows: ``[B]`` indices into the protocol's boxes, if there is one.
            shown: What a picture needs of each pose.
        """
        if rows is None and self.protocol:
            raise InputError("A protocol's poses need their rows in it. Keep a batch's last item.")
        rows = points.new_zeros(len(points), dtype=torch.long) if rows is None else rows
        self.keep(points, peaks, keypoints.float(), visible > 0, rows)
        if self.worst is not None:
            errors = (points - keypoints).norm(dim=2).where(visible > 0, 0)
            self.worst.update(errors.sum(1) / (visible > 0).sum(1).clamp(min=1), *shown)

    def reset(self) -> None:
        super().reset()
        if self.worst is not None:
            self.worst.reset()

    def compute(self) -> dict[str, Tensor]:
        points, peaks, keypoints, visible, rows = (column.cpu().numpy() for column in self.kept())
        protocol, places = self.protocol, np.arange(len(rows))
        if self.worst is not None:
            self.worst.compute()
        if protocol is None:
            labelled = visible.any(1)
            if not labelled.any():
                return {}
            protocol = _protocol_of(keypoints[labelled], visible[labelled])
            points, peaks, rows = points[labelled], peaks[labelled], np.arange(labelled.sum())
            places = places[labelled]
        scores = self._evaluate(protocol, points, peaks, rows, places)
        return {name: torch.tensor(value, dtype=torch.float32) for name, value in scores.items()}

    def _evaluate(
        self,
        protocol: Protocol,
        points: np.ndarray,
        peaks: np.ndarray,
        rows: np.ndarray,
        places: np.ndarray,
    ) -> dict[str, float]:
        boxes, truth = protocol.boxes[rows], protocol.truth
        confidence = pose_confidence(boxes.scores, peaks)
        if protocol.detections is None:
            truth, kept = truth[rows], np.arange(len(rows))
            scores = point_scores(points, truth, protocol.names)
            labels = truth.keypoints, truth.visible
        else:
            scores, kept = {}, self._distinct(boxes, points, confidence, protocol.crop_areas[rows])
            if len(rows) < len(protocol.detections):
                # Under limit_val_batches, the other images do not count as missed.
                truth = truth[np.isin(truth.boxes.images, boxes.images)]
            labels = nearest_labels(points[kept], boxes.images[kept], truth)
        self.matches = Matches(places[kept], confidence[kept], points[kept], *labels)
        results = coco_records(boxes[kept], points[kept], peaks[kept], score=confidence[kept])
        if len(truth.boxes):
            scores = coco_scores(truth, results, self.sigmas) | scores
        for record in results:
            record["image_id"] = protocol.image_ids[record["image_id"]]
            record["category_id"] = protocol.category_ids[record["category_id"]]
        self.results = results
        return scores | {"detector_boxes": float(protocol.detections is not None)}

    def _distinct(
        self, boxes: Boxes, points: np.ndarray, confidence: np.ndarray, areas: np.ndarray
    ) -> np.ndarray:
        groups = boxes.images * (boxes.categories.max() + 1) + boxes.categories
        order, settings = (
            np.argsort(groups, kind="stable"),
            (self.sigmas, self.nms, self.nms_threshold),
        )
        return np.concatenate(
            [
                rows[suppress(points[rows], confidence[rows], areas[rows], *settings)]
                for rows in np.split(order, np.flatnonzero(np.diff(groups[order])) + 1)
            ]
        )


def _protocol_of(keypoints: np.ndarray, visible: np.ndarray) -> Protocol:
    xywh, images = hulls(keypoints, visible), np.arange(len(keypoints))
    boxes, areas = (
        Boxes(images, np.zeros_like(images), xywh, np.ones(len(xywh))),
        xywh[:, 2:].prod(1),
    )
    truth = Poses(boxes, np.where(visible[..., None], keypoints, 0), visible, AREA_PER_BOX * areas)
    return Protocol(truth, (), None, areas, images.tolist(), [1])
