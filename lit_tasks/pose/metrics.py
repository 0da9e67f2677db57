"""Pose scores."""

import io
from collections.abc import Sequence
from contextlib import redirect_stdout
from typing import Any

import numpy as np
import torch
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from torch import Tensor

from lit_tasks.core.metrics import CollectingMetric
from lit_tasks.pose.codecs import peaks_of

PCK_SHARE = 0.1
CONFIDENT_PEAK = 0.2
AREA_PER_BOX = 0.53
"""How much of its box a body covers, for labels with no area. The figure is mmpose's."""


def peak_accuracy(heatmaps: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
    """The share of labelled peaks within a twentieth of the map's longer side of their target."""
    errors = (peaks_of(heatmaps.detach())[0] - peaks_of(targets)[0]).float().norm(dim=-1)
    return ((errors <= max(heatmaps.shape[2:]) / 20) * weights).sum() / weights.sum().clamp(min=1)


class KeypointScores(CollectingMetric):
    """COCO's OKS AP, and PCK at 0.1 of the box's longer side, for one pose per labelled box.

    Args:
        sigmas: The OKS falloff of each keypoint.
        ignored: COCO annotations of crowds and unlabelled instances, on which a prediction
            counts as neither right nor wrong.
    """

    def __init__(self, sigmas: Sequence[float], ignored: Sequence[dict[str, Any]] = ()) -> None:
        super().__init__("points", "peaks", "keypoints", "visible", "boxes", "areas", "images")
        self.sigmas, self.ignored = sigmas, ignored

    def update(
        self,
        points: Tensor,
        peaks: Tensor,
        keypoints: Tensor,
        visible: Tensor,
        boxes: Tensor | None = None,
        areas: Tensor | None = None,
        images: Tensor | None = None,
    ) -> None:
        """Add a batch of poses, all in source pixels.

        Args:
            points: The predictions, ``[B, K, 2]``.
            peaks: Their confidences, ``[B, K]``.
            keypoints: The labels, ``[B, K, 2]``.
            visible: Which are labelled, ``[B, K]``.
            boxes: ``[B, 4]`` x, y, width, height; by default the hull of the labels.
            areas: ``[B]``; by default 0.53 of the box.
            images: ``[B]`` image numbers from 0; by default each pose is alone in its image.
        """
        keypoints, visible = keypoints.float(), visible > 0
        if boxes is None:
            low = keypoints.masked_fill(~visible[..., None], torch.inf).amin(1)
            high = keypoints.masked_fill(~visible[..., None], -torch.inf).amax(1)
            boxes = torch.cat([low, (high - low).clamp(min=1)], dim=1)
        areas = AREA_PER_BOX * boxes[:, 2] * boxes[:, 3] if areas is None else areas
        images = torch.full_like(areas, -1, dtype=torch.long) if images is None else images
        self.keep(points, peaks, keypoints, visible, boxes, areas, images)

    def compute(self) -> dict[str, Tensor]:
        columns = [column.cpu().numpy() for column in self.kept()]
        labelled = columns[3].any(1)
        points, peaks, keypoints, visible, boxes, areas, images = (c[labelled] for c in columns)
        if not labelled.any():
            return {}
        images = np.where(images < 0, np.arange(len(images)), images)
        keypoints = np.where(visible[..., None], keypoints, 0)
        errors = np.linalg.norm(points - keypoints, axis=-1)
        pck = (errors <= PCK_SHARE * boxes[:, 2:].max(1, keepdims=True))[visible].mean()

        confident = peaks > CONFIDENT_PEAK
        scores = (peaks * confident).sum(1) / confident.sum(1).clip(min=1)
        shared = {"image_id": images, "bbox": boxes, "area": areas}
        truth = _records(keypoints, 2 * visible, **shared, num_keypoints=visible.sum(1))
        found = _records(points, peaks, **shared, score=scores)
        ap, ap50, ap75 = self._coco_statistics([*truth, *self.ignored], found)[:3]
        values = {"ap": ap, "ap50": ap50, "ap75": ap75, "pck": pck}
        return {name: torch.tensor(value, dtype=torch.float32) for name, value in values.items()}

    def _coco_statistics(self, truth: list[dict[str, Any]], found: list[dict[str, Any]]) -> Any:
        with redirect_stdout(io.StringIO()):
            evaluation = COCOeval(_as_coco(truth), _as_coco(found), "keypoints")
            evaluation.params.kpt_oks_sigmas = np.array(self.sigmas)
            evaluation.evaluate()
            evaluation.accumulate()
            evaluation.summarize()
        return evaluation.stats


def _records(points: np.ndarray, third: np.ndarray, **columns: np.ndarray) -> list[dict[str, Any]]:
    columns["keypoints"] = np.dstack([points, third]).reshape(len(points), -1)
    rows = zip(*(column.tolist() for column in columns.values()), strict=True)
    return [dict(zip(columns, row, strict=True)) for row in rows]


def _as_coco(records: list[dict[str, Any]]) -> COCO:
    coco = COCO()
    coco.dataset = {
        "categories": [{"id": 1}],
        "images": [{"id": image} for image in {record["image_id"] for record in records}],
        # Numbered from 1, since pycocotools counts a match with id 0 as a miss.
        "annotations": [
            {"iscrowd": 0, **record, "id": number, "category_id": 1}
            for number, record in enumerate(records, start=1)
        ],
    }
    coco.createIndex()
    return coco
