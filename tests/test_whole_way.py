"""With each finetune config and no further options, predict's files give validation's score."""

from pathlib import Path

import pytest
import torch

from lit_tasks.cli import main
from tests.answers import SCORES, inputs_of, pixel_error
from tests.jobs import shorten_finetune, without_downloads
from tests.support import HEADLINES, TASKS


def fit_and_predict(task, root):
    """The checkpoint that it predicts with, and that one's validation scores."""
    best = Path(f"runs/{task}/finetune/checkpoints/best.ckpt")
    for command in ("inspect", "fit"):
        main([command, f"--config=configs/{task}/finetune.yaml", f"--data.root={root}"])
    main(["validate", f"--config=runs/{task}/finetune/config.yaml"])
    main(["predict", f"--ckpt_path={best}", f"--input={inputs_of(task, root)}", "--output=out"])
    return best, torch.load(best)["lit_tasks"]["scores"]


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("length", ["short", pytest.param("whole", marks=pytest.mark.slow)])
def test_predict_gives_what_was_validated(task, length, tiny, monkeypatch):
    without_downloads(monkeypatch)
    if length == "short":
        shorten_finetune(task, steps=60 if task == "pose" else 4)
    root = tiny[task]
    best, validated = fit_and_predict(task, root)
    predicted = SCORES[task](Path("out"), root, best)
    assert predicted == pytest.approx(validated[f"val/{HEADLINES[task]}"], abs=0.02)
    if task == "pose":
        assert pixel_error(Path("out"), root) == pytest.approx(
            validated["val/pixel_error"], rel=0.05
        )


@pytest.mark.slow
@pytest.mark.realdata
def test_a_mouse_is_found_in_whole_frames(real_data):
    root = real_data / "pose/openfield"
    _, validated = fit_and_predict("pose", root)
    assert validated["val/ap"] >= 0.85
    assert pixel_error(Path("out"), root) <= 3.2
