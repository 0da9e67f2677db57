"""Charts, drawn off screen and without touching pyplot's global state."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from lit_tasks.core.io.files import atomic_write
from lit_tasks.core.io.paths import printable

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

MAX_NUMBERED_ROWS, MAX_NAMED_ROWS = 20, 40


@contextmanager
def chart(path: Path, inches: tuple[float, float] = (6.4, 4.8)) -> Iterator["Figure"]:
    """A figure that is saved as the PNG ``path``. Text in it is never read as a formula."""
    # Importing takes a third of a second, which only a run that draws should spend.
    import matplotlib
    from matplotlib.figure import Figure

    with matplotlib.rc_context({"text.parse_math": False}):
        figure = Figure(inches, layout="constrained")
        yield figure
        with atomic_write(path) as file:
            figure.savefig(file, format="png")


def draw_matrix(
    axes: "Axes", shares: np.ndarray, rows: Sequence[str], columns: Sequence[str]
) -> None:
    """Shares in 0..1 as colours, with names and percentages as far as they stay legible."""
    axes.imshow(shares, vmin=0, vmax=1, cmap="viridis")
    if len(shares) <= MAX_NAMED_ROWS:
        axes.set_xticks(range(len(columns)), list(map(printable, columns)), rotation=90)
        axes.set_yticks(range(len(rows)), list(map(printable, rows)))
    for row, column in np.argwhere(~np.isnan(shares) & (len(shares) <= MAX_NUMBERED_ROWS)):
        share = shares[row, column]
        colour = "black" if share > 0.6 else "white"
        axes.text(column, row, f"{100 * share:.0f}", color=colour, ha="center", va="center", size=9)
