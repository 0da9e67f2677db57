"""The view matrix as a table and a picture, and GREW's submission file."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from lit_tasks.core.io.charts import chart, draw_matrix
from lit_tasks.core.io.tables import write_csv

PANELS_ACROSS = 3


def write_view_table(path: Path, matrices: dict[str, np.ndarray], views: Sequence[str]) -> None:
    """A row of rank-1 for each condition and probe view, with a column for each gallery view."""
    rows = [
        [name, view, *("" if np.isnan(x) else f"{x:.4f}" for x in cells)]
        for name, matrix in matrices.items()
        for view, cells in zip(views, matrix, strict=False)
    ]
    write_csv(path, [["condition", "probe view", *views], *rows])


def draw_view_matrices(path: Path, matrices: dict[str, np.ndarray], views: Sequence[str]) -> None:
    across = min(PANELS_ACROSS, len(matrices))
    down, side = -(-len(matrices) // across), min(6, max(3.2, 0.45 * len(views)))
    with chart(path, (side * across, side * down)) as figure:
        for number, (name, matrix) in enumerate(matrices.items(), start=1):
            axes = figure.add_subplot(down, across, number)
            draw_matrix(axes, matrix, views[: len(matrix)], views[: len(matrix)])
            axes.set(title=f"{name}: rank-1, %", xlabel="gallery view", ylabel="probe view")


def write_submission(path: Path, nearest: list[list[int]], keys: np.ndarray) -> None:
    """Each probe's view, which is GREW's video id, and the subjects of its nearest sequences."""
    header = ["videoId", *(f"rank{k}" for k in range(1, len(nearest[0])))]
    subjects = [str(int(name)) if name.isdecimal() else name for name in keys[:, 0].tolist()]
    rows = ([keys[probe, 2], *(subjects[row] for row in rest)] for probe, *rest in nearest)
    write_csv(path, [header, *rows])
