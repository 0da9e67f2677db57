"""Predicted poses drawn over their photo, with a legend beside it."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from lit_tasks.core.io.drawing import WHITE, colour_of, draw_box, draw_caption
from lit_tasks.pose.answers import Pose
from lit_tasks.pose.metrics import CONFIDENT_PEAK
from lit_tasks.pose.pictures import DISTINCT_MARKS, Edges, draw_mark, draw_skeleton
from lit_tasks.pose.views import subject_boxes

LEGEND_LINE, LEGEND_WIDTH = 18, 132


def draw_pose(picture: np.ndarray, scale: float, pose: Pose, edges: Edges, boxed: bool) -> None:
    """Its box, or if it was not ``boxed`` one round its points, in the colour of its track."""
    points, shown = (pose.keypoints[:, :2] + 0.5) * scale - 0.5, pose.confidences > CONFIDENT_PEAK
    if not (boxed or shown.any()):
        return
    box = pose.box * scale if boxed else subject_boxes(points, shown, 16)
    colour = WHITE if pose.track is None else colour_of(pose.track)
    draw_box(picture, box, colour, str(pose.track or ""))
    draw_skeleton(picture, points, shown, edges, radius=int(np.clip(box[2:].max() / 50, 2, 6)))


@lru_cache(8)
def legend(names: Sequence[str], height: int) -> np.ndarray:
    """A panel with each keypoint's mark and name, in as many columns as ``height`` needs."""
    lines = [_legend_line(name, index) for index, name in enumerate(names[:DISTINCT_MARKS])]
    if others := len(names) - len(lines):
        lines.append(_legend_line(f"{others} others", DISTINCT_MARKS))
    rows = max(1, height // LEGEND_LINE)
    columns = [np.vstack(lines[top : top + rows])[:height] for top in range(0, len(lines), rows)]
    return np.hstack([np.pad(one, ((0, height - len(one)), (0, 0), (0, 0))) for one in columns])


def _legend_line(name: str, index: int) -> np.ndarray:
    line = np.zeros((LEGEND_LINE, LEGEND_WIDTH, 3), np.uint8)
    draw_mark(line, (LEGEND_LINE // 2, LEGEND_LINE // 2), index, 5)
    draw_caption(line[:, LEGEND_LINE:], name)
    return line
