import json
import shutil
from pathlib import Path

import cv2
import pytest

from lit_tasks.cli import main
from tests.support import TASKS


def inspected(run, capsys, *args):
    main(run.command("--json", *args, subcommand="inspect"))
    return json.loads(capsys.readouterr().out)


@pytest.mark.parametrize("task", TASKS)
def test_clean_data_is_counted_and_pictured(task, new_run, capsys):
    run = new_run(task)
    found = inspected(run, capsys)
    assert found["train_samples"] == 48
    assert found.get("classes") == {"classification": 8, "face": 6, "gait": 8, "pose": None}[task]
    assert found["unreadable"] == found["shared_files"] == found["shared_identities"] == []
    assert cv2.imread(found["picture"]).std() > 10
    assert run.fit("--trainer.max_steps=1").metrics["step"] == 1


def test_a_run_inside_the_data_folder_adds_no_class(new_run, tiny, tmp_path, capsys):
    shutil.copytree(tiny["classification"] / "train", tmp_path, dirs_exist_ok=True)
    run = new_run("classification", "--data.root=.")
    inspected(run, capsys)
    run.fit()
    capsys.readouterr()
    assert inspected(run, capsys)["classes"] == 8


def test_a_test_split_without_labels_is_one_more_fault(new_run, tiny, capsys):
    root = shutil.copytree(tiny["pose"], Path("data"))
    document = json.loads((root / "annotations/val.json").read_text())
    (root / "annotations/test.json").write_text(json.dumps(document | {"annotations": []}))
    found = inspected(new_run("pose", "--data.root=data"), capsys)
    assert (found["train_samples"], found["test_samples"]) == (48, 0)
    assert "test.json has no annotation" in found["unreadable"][0]


def test_faults_and_leaks_are_named(new_run, tiny, capsys):
    root = shutil.copytree(tiny["face"], Path("data"))
    (root / "pairs.txt").unlink()
    (root / "train/train-001/2.png").write_text("no image")
    (root / "val/val-001/2.png").write_bytes(b"")
    (root / "train/train-003/0.png").unlink()
    shutil.copy(root / "train/train-000/1.png", root / "val/val-000/copy.png")
    (root / "val/val-002").rename(root / "val/train-004")
    found = inspected(new_run(), capsys, "--data.root=data")
    assert [fault.split()[0] for fault in found["unreadable"]] == [
        "data/train/train-001/2.png",
        "data/val/val-001/2.png",
    ]
    assert found["shared_files"] == [["data/train/train-000/1.png", "data/val/val-000/copy.png"]]
    assert found["shared_identities"] == ["train-004"]
    assert found["balance"]["fewest"] == ["train-003", 7]
    main(new_run().command("--data.root=data", subcommand="inspect"))
    assert "from 7 (train-003) to 8" in capsys.readouterr().out
