"""The view matrix as a table and a picture, and GREW's submission file."""

import csv
import io
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from lit_tasks.core.charts import chart
from lit_tasks.core.files import replacing

MAX_VIEWS_WITH_NUMBERS, MAX_VIEWS_WITH_NAMES, PANELS_ACROSS = 16, 40, 3
FORMULA_STARTS = tuple("=+-@\t\r")


def write_view_table(path: Path, matrices: dict[str, np.ndarray], views: Sequence[str]) -> None:
    """A row of rank-1 for each condition and probe view, with a column for each gallery view."""
    rows = [
        [name, view, *("" if np.isnan(x) else f"{x:.4f}" for x in cells)]
        for name, matrix in matrices.items()
        for view, cells in zip(views, matrix, strict=False)
    ]
    _write_csv(path, [["condition", "probe view", *views], *rows])


def draw_view_matrices(path: Path, matrices: dict[str, np.ndarray], views: Sequence[str]) -> None:
    across = min(PANELS_ACROSS, len(matrices))
    down, side = -(-len(matrices) // across), min(6, max(3.2, 0.45 * len(views)))
    with chart(path, (side * across, side * down)) as figure:
        for number, (name, matrix) in enumerate(matrices.items(), start=1):
            axes = figure.add_subplot(down, across, number)
            axes.imshow(matrix, vmin=0, vmax=1, cmap="viridis")
            axes.set(title=f"{name}: rank-1, %", xlabel="gallery view", ylabel="probe view")
            if len(matrix) <= MAX_VIEWS_WITH_NAMES:
                axes.set_xticks(range(len(matrix)), views[: len(matrix)], rotation=90)
                axes.set_yticks(range(len(matrix)), views[: len(matrix)])
            for row, column in np.argwhere(
                ~np.isnan(matrix) & (len(matrix) <= MAX_VIEWS_WITH_NUMBERS)
            ):
                colour = "black" if matrix[row, column] > 0.6 else "white"
                axes.text(
                    column,
                    row,
                    f"{100 * matrix[row, column]:.0f}",
                    color=colour,
                    ha="center",
                    va="center",
                )


def write_submission(path: Path, nearest: list[list[int]], keys: np.ndarray) -> None:
    """Each probe's view, which is GREW's video id, and the subjects of its nearest sequences."""
    header = ["videoId", *(f"rank{k}" for k in range(1, len(nearest[0])))]
    subjects = [str(int(name)) if name.isdecimal() else name for name in keys[:, 0].tolist()]
    rows = ([keys[probe, 2], *(subjects[row] for row in rest)] for probe, *rest in nearest)
    _write_csv(path, [header, *rows])


def _write_csv(path: Path, rows: Iterable[Sequence[str]]) -> None:
    text = io.StringIO()
    # A spreadsheet would run a folder's name that looks like a formula.
    safe = (
        [f"'{cell}" if cell.startswith(FORMULA_STARTS) else cell for cell in row] for row in rows
    )
    csv.writer(text, lineterminator="\n").writerows(safe)
    with replacing(path) as file:
        file.write(text.getvalue().encode(errors="backslashreplace"))
