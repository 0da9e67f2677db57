"""Charts, drawn off screen and without touching pyplot's global state."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from lit_tasks.core.files import replacing

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@contextmanager
def chart(path: Path, inches: tuple[float, float] = (6.4, 4.8)) -> Iterator["Figure"]:
    """A figure that is saved as the PNG ``path``. Text in it is never read as a formula."""
    # Importing takes a third of a second, which only a run that draws should spend.
    import matplotlib
    from matplotlib.figure import Figure

    with matplotlib.rc_context({"text.parse_math": False}):
        figure = Figure(inches, layout="constrained")
        yield figure
        with replacing(path) as file:
            figure.savefig(file, format="png")
