"""How poses in source pixels become scores: COCO's AP, PCK and MPII's PCKh."""

import io
from collections.abc import Sequence
from contextlib import redirect_stdout
from dataclasses import dataclass
from typing import Any

import numpy as np
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from lit_tasks.pose.annotations import Boxes, Poses

PCK_SHARE = 0.1
COCO_FIGURES = [
    f"{kind}{part}" for kind in ("ap", "ar") for part in ("", "50", "75", "_medium", "_large")
]
MAX_POSES_PER_IMAGE = 20
NOT_IN_MEAN_PCKH = ("pelvis", "thorax")
Record = dict[str, Any]


@dataclass(frozen=True)
class Protocol:
    """What a split is scored against. A sample's index is its row in ``boxes``.

    Attributes:
        truth: The labels; none for a split that is scored by a server.
        names: The keypoints.
        detections: A detector's boxes, or None if each labelled box is a sample.
        crop_areas: The source pixels that each sample shows.
        image_ids: The file's id of each image number.
        category_ids: Likewise for the categories.
    """

    truth: Poses
    names: Sequence[str]
    detections: Boxes | None
    crop_areas: np.ndarray
    image_ids: Sequence[Any]
    category_ids: Sequence[Any]

    @property
    def boxes(self) -> Boxes:
        return self.detections or self.truth.boxes


def point_scores(points: np.ndarray, truth: Poses, names: Sequence[str]) -> dict[str, float]:
    """PCK of one prediction ``[N, K, 2]`` per labelled pose, and PCKh if head sizes are known."""
    errors, visible = np.linalg.norm(points - truth.keypoints, axis=-1), truth.visible
    longer_sides = truth.boxes.xywh[:, 2:].max(1, keepdims=True)
    scores = {"pck": (errors <= PCK_SHARE * longer_sides)[visible].mean()}
    # The second is its earlier name, which a config may monitor.
    scores["pixel_error"] = errors[visible].mean()
    if truth.head_sizes is None:
        return scores
    errors = errors / truth.head_sizes[:, None]
    in_mean = errors[visible & ~np.isin(names, NOT_IN_MEAN_PCKH)]
    scores |= {"pckh": (in_mean <= 0.5).mean(), "pckh_at_0.1": (in_mean <= 0.1).mean()}
    for name, own, labelled in zip(names, errors.T, visible.T, strict=True):
        if labelled.any():
            scores[f"pckh_{name}"] = (own[labelled] <= 0.5).mean()
    return scores


def coco_records(
    boxes: Boxes, points: np.ndarray, third: np.ndarray, **columns: np.ndarray
) -> list[Record]:
    """COCO's form of points ``[N, K, 2]``, each with its ``third`` number, by image number."""
    keypoints = np.dstack([points, third]).reshape(len(points), -1)
    columns = {
        "image_id": boxes.images,
        "category_id": boxes.categories,
        "keypoints": keypoints,
    } | columns
    rows = zip(*(column.tolist() for column in columns.values()), strict=True)
    return [dict(zip(columns, row, strict=True)) for row in rows]


def coco_scores(truth: Poses, results: list[Record], sigmas: Sequence[float]) -> dict[str, float]:
    """COCO's ten figures, without those of a size that no pose has."""
    columns = {"bbox": truth.boxes.xywh, "area": truth.areas, "num_keypoints": truth.visible.sum(1)}
    labels = (
        coco_records(truth.boxes, truth.keypoints, 2 * truth.visible, **columns) + truth.ignored
    )
    coco = COCO()
    coco.dataset = {
        "info": {},
        "categories": [{"id": n} for n in {record["category_id"] for record in labels}],
        "images": [{"id": n} for n in {record["image_id"] for record in labels + results}],
        # Numbered from 1, since pycocotools counts a match with id 0 as a miss.
        "annotations": [
            {"iscrowd": 0, **record, "id": n} for n, record in enumerate(labels, start=1)
        ],
    }
    with redirect_stdout(io.StringIO()):
        coco.createIndex()
        evaluation = COCOeval(coco, coco.loadRes([dict(record) for record in results]), "keypoints")
        evaluation.params.kpt_oks_sigmas = np.array(sigmas)
        # COCO's limit would count the rest of a herd or a shoal as missed.
        evaluation.params.maxDets = [
            max(MAX_POSES_PER_IMAGE, np.bincount(truth.boxes.images).max())
        ]
        evaluation.evaluate()
        evaluation.accumulate()
    # Its own summary only knows that limit. The axes are OKS from 0.5, ..., size and limit.
    cuts = [
        np.s_[..., 0, 0],
        np.s_[0, ..., 0, 0],
        np.s_[5, ..., 0, 0],
        np.s_[..., 1, 0],
        np.s_[..., 2, 0],
    ]
    tables = (evaluation.eval[kind][cut] for kind in ("precision", "recall") for cut in cuts)
    return {
        name: x[x >= 0].mean() for name, x in zip(COCO_FIGURES, tables, strict=True) if x.max() >= 0
    }
