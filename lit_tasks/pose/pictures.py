"""Skeletons and heatmaps drawn over crops."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from torch import Tensor

from lit_tasks.core.io.drawing import PALETTE, WHITE, Colour, colour_of
from lit_tasks.core.io.images import resize
from lit_tasks.core.io.pictures import displayable, write_grid

Edges = Sequence[Sequence[int]]
GREEN = (40, 255, 40)
SHAPES = [
    np.array(cv2.ellipse2Poly((0, 0), (100, 100), turn, 0, 360, 360 // corners)) / 100 * size
    for corners, turn, size in ((12, 0, 1), (3, -90, 1.5), (4, 45, 1.3))
]
"""The outlines of a disc, a triangle and a square that look as large."""
DISTINCT_MARKS = len(PALETTE) * len(SHAPES)
SHOWN_POSES, SHOWN_HEATMAPS = 16, 4
POSE_HEIGHT, HEATMAP_HEIGHT = 256, 128


def draw_skeleton(
    picture: np.ndarray,
    points: np.ndarray,
    shown: np.ndarray,
    edges: Edges,
    colour: Colour | None = None,
    radius: int | None = None,
) -> None:
    """Draw in one colour, or by default with white lines and each keypoint's own mark."""
    places = np.nan_to_num(points).clip(-1e4, 1e4).round().astype(int).tolist()
    for a, b in edges:
        if shown[a] and shown[b]:
            cv2.line(picture, places[a], places[b], colour or WHITE, 1, cv2.LINE_AA)
    radius = radius or max(2, len(picture) // 80)
    for index in np.flatnonzero(shown).tolist():
        if colour:
            cv2.circle(picture, places[index], radius, colour, 1, cv2.LINE_AA)
        else:
            draw_mark(picture, places[index], index, radius)


def draw_mark(picture: np.ndarray, place: Sequence[int], index: int, radius: int) -> None:
    """A keypoint's colour and shape. Those past ``DISTINCT_MARKS`` are small white dots."""
    if index >= DISTINCT_MARKS:
        cv2.circle(picture, place, 1, WHITE, cv2.FILLED, cv2.LINE_AA)
        return
    outline = (SHAPES[index // len(PALETTE)] * radius + place).round().astype(np.int32)
    cv2.fillConvexPoly(picture, outline, colour_of(index), cv2.LINE_AA)


class Scored(NamedTuple):
    """A few scored crops, with points in crop pixels."""

    crops: Tensor
    keypoints: Tensor
    visible: Tensor
    heatmaps: Tensor
    points: Tensor

    def write_poses(self, path: Path, edges: Edges, captions: Sequence[str] = ()) -> None:
        """The labels in green, under the predictions."""
        pictures, scale = _pictures(self.crops, POSE_HEIGHT)
        keypoints, points = (
            (xy.cpu().numpy() + 0.5) * scale - 0.5 for xy in (self.keypoints, self.points)
        )
        for picture, truth, shown, found in zip(
            pictures, keypoints, self.visible.cpu().numpy(), points, strict=True
        ):
            draw_skeleton(picture, truth, shown, edges, GREEN)
            draw_skeleton(picture, found, np.ones_like(shown), edges)
        write_grid(path, pictures, columns=8, captions=captions)

    def write_heatmaps(self, path: Path, names: Sequence[str]) -> None:
        """A row of each keypoint's map for each of the first crops."""
        tiles, maps = (
            [],
            (self.heatmaps.float().nan_to_num().clamp(0, 1) * 255).byte().cpu().numpy(),
        )
        for picture, own in zip(
            _pictures(self.crops[:SHOWN_HEATMAPS], HEATMAP_HEIGHT)[0], maps, strict=False
        ):
            for name, heatmap in zip(names, own, strict=True):
                heat = cv2.applyColorMap(resize(heatmap, picture.shape[:2]), cv2.COLORMAP_INFERNO)
                tile = cv2.addWeighted(picture, 0.4, cv2.cvtColor(heat, cv2.COLOR_BGR2RGB), 0.8, 0)
                tiles.append(cv2.putText(tile, name, (2, 11), cv2.FONT_HERSHEY_PLAIN, 0.8, WHITE))
        write_grid(path, tiles, columns=min(len(names), 24))


def _pictures(crops: Tensor, height: int) -> tuple[list[np.ndarray], float]:
    scale = height / crops.shape[2]
    size = height, round(crops.shape[3] * scale)
    return [resize(picture, size) for picture in displayable(crops)], scale
