"""The README's commands, with no further options: predict's files must give validation's score."""

import re
import shlex
from pathlib import Path

import pytest
import timm
import torch
import yaml

from lit_tasks.cli import main
from tests.answers import SCORES, inputs_of, pixel_error
from tests.support import HEADLINES, REPO, TASKS

COMMANDS = re.findall(r"^lit-tasks (\w+ --.*)$", (REPO / "README.md").read_text(), re.MULTILINE)


def run_the_readme(task, root):
    """The checkpoint that it predicts with, and that one's validation scores."""
    assert [command.split()[0] for command in COMMANDS] == ["inspect", "fit", "validate", "predict"]
    for command in COMMANDS:
        command = command.replace("pose", task).replace("DIR", str(root))
        main(shlex.split(command.replace("PHOTOS", str(inputs_of(task, root)))))
    best = Path(f"runs/{task}/finetune/checkpoints/best.ckpt")
    return best, torch.load(best)["lit_tasks"]["scores"]


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("length", ["short", pytest.param("whole", marks=pytest.mark.slow)])
def test_the_readmes_commands_predict_what_they_validated(task, length, tiny, monkeypatch):
    # The tests download nothing, so the net starts from random weights.
    monkeypatch.setattr(timm.models._builder, "load_pretrained", lambda *_, **__: None)
    if length == "short":
        # A config at hand outranks the shipped one of its name.
        path = Path(f"configs/{task}/finetune.yaml")
        config = yaml.safe_load((REPO / path).read_text())
        config["trainer"] = {"max_steps": 60 if task == "pose" else 4, "precision": "32-true"}
        config["data"].setdefault("init_args", {}).update(
            {} if task == "gait" else {"image_size": 64}
        )
        path.parent.mkdir(parents=True)
        path.write_text(yaml.safe_dump(config))
    root = tiny[task]
    best, validated = run_the_readme(task, root)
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
    _, validated = run_the_readme("pose", root)
    assert validated["val/ap"] >= 0.85
    assert pixel_error(Path("out"), root) <= 3.2
