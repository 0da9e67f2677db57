import re

import matplotlib
import nbformat
import pytest
from nbclient import NotebookClient

from tests.support import REPO

NOTEBOOKS = pytest.mark.parametrize(
    "path", sorted(REPO.glob("notebooks/*.ipynb")), ids=lambda path: path.stem
)


@NOTEBOOKS
@pytest.mark.filterwarnings("ignore:.*non-interactive")
def test_a_notebook_runs_for_a_few_steps(path):
    matplotlib.use("agg")
    cells = [cell for cell in nbformat.read(path, 4).cells if cell.cell_type == "code"]
    assert not any(cell.outputs for cell in cells)
    names = {}
    exec(re.sub(r"STEPS = \d+", "STEPS = 4", "\n".join(cell.source for cell in cells)), names)
    assert names["trainer"].global_step == 4
    names["plt"].close("all")


@NOTEBOOKS
@pytest.mark.slow
def test_a_notebook_runs_whole_in_a_kernel(path):
    notebook = NotebookClient(nbformat.read(path, 4), timeout=600).execute()
    nbformat.write(notebook, path.name)
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    assert any("image/png" in output.get("data", ()) for output in outputs)
