"""A score is of the samples that it says, and never of those that were trained on."""

import csv
import json
import math
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

from lit_tasks.classification import ClassificationDataModule, ImageClassification
from lit_tasks.cli import main
from lit_tasks.core import Checkpoints, InputError, inspect_data
from lit_tasks.face import FaceDataModule, PairVerification
from lit_tasks.pose import PoseDataModule
from tests.released import inputs
from tests.released.test_runs import released_run
from tests.support import TASKS, ScoredSamples, refusal, repaint, stock_trainer
from tests.test_batch_contract import small_module
from tests.test_stock_lightning import plain_loader

every_task = pytest.mark.parametrize("task", TASKS)
DRAWN = {"face": ["--data.val_identities=2"]}


def undivided(task, tiny, name="data"):
    """A copy of the task's data that has no validation split of its own."""
    if task in ("classification", "face"):
        return shutil.copytree(tiny[task] / "train", Path(name))
    return shutil.copytree(tiny[task], Path(name), ignore=shutil.ignore_patterns("val*"))


def grow(task, root):
    """Add a sample, or a person, in a place that changes a new draw."""
    if task == "pose":
        path = root / "annotations/train.json"
        labels = json.loads(path.read_text())
        shutil.copy(root / "images/train-0001.jpg", root / "images/a.jpg")
        labels["images"].append(labels["images"][0] | {"id": 999, "file_name": "a.jpg"})
        labels["annotations"].append(labels["annotations"][0] | {"id": 999, "image_id": 999})
        path.write_text(json.dumps(labels))
    elif task == "classification":
        shutil.copy(root / "disc/0.png", root / "disc/00.png")
    else:
        repaint(shutil.copytree(min(root.iterdir()), root / ("999" if task == "gait" else "z")))


def on_own_draw(task, new_run, name="run"):
    return new_run(task, "--data.root=data", *DRAWN.get(task, []), name=name)


@every_task
def test_a_new_file_leaves_the_hold_out_as_it_was(task, new_run, tiny, monkeypatch):
    root, scored = undivided(task, tiny), ScoredSamples(monkeypatch)
    run = on_own_draw(task, new_run).fit()
    held_out, fitted = scored.names(root), run.metrics
    grow(task, root)
    main(run.command(subcommand="validate"))
    assert (scored.names(root), run.metrics) == (held_out, fitted)

    on_own_draw(task, new_run, "afresh").fit()
    assert scored.names(root) != held_out
    on_own_draw(task, new_run, "tuned").fit(f"--fine_tune.weights={run.path()}")
    added = set(scored.names(root)) - set(held_out)
    assert set(held_out) <= set(scored.names(root))
    assert all(name.startswith(("999/", "z/", "images/a.", "disc/00.")) for name in added)


def test_a_stock_trainer_keeps_the_hold_out_too(tiny, monkeypatch):
    root, scored = undivided("classification", tiny), ScoredSamples(monkeypatch)
    module, trainer = small_module("classification"), stock_trainer(max_epochs=1)
    module = ImageClassification(module.net, 8)
    trainer.fit(module, ClassificationDataModule(root, 32))
    held_out, path = scored.names(root), trainer.checkpoint_callback.best_model_path
    grow("classification", root)
    for model, checkpoint in (
        (ImageClassification.load_from_checkpoint(path), None),
        (ImageClassification(module.net, 8), path),
    ):
        stock_trainer().validate(model, ClassificationDataModule(root, 32), checkpoint, False)
        assert scored.names(root) == held_out


@every_task
@pytest.mark.parametrize("command", ["validate", "test"])
def test_other_data_is_scored_whole_into_a_folder_of_its_own(task, command, new_run, tiny, capsys):
    undivided(task, tiny)
    run = on_own_draw(task, new_run).fit()
    before = {path: path.read_bytes() for path in run.folder.rglob("*") if path.is_file()}
    repaint(undivided(task, tiny, "new"))
    capsys.readouterr()
    for _ in range(2):
        main(run.command("--data.root=new", subcommand=command))
    key, count = f"{command.removesuffix('idate')}/samples", 66 if task == "gait" else 48
    assert run.other_scores[key] == count
    assert f"{key} {count}" in capsys.readouterr().out
    assert sorted(path.name for path in (run.folder / "scores").iterdir()) == ["new", "new-2"]
    assert {path: path.read_bytes() for path in before} == before


@pytest.mark.parametrize("inside", ["", "test", "val"])
def test_a_folder_of_some_classes_is_scored_by_their_names(inside, new_run, tiny):
    run = new_run("classification").fit()
    for name in ("square", "star6"):
        shutil.copytree(tiny["classification"] / "val" / name, Path("new", inside, name))
    main(run.command("--data.root=new", subcommand="validate"))

    def table(folder):
        rows = csv.DictReader((folder / "val_classes.csv").read_text().splitlines())
        return [row for row in rows if int(row["samples"])]

    expected = [row for row in table(run.folder) if row["class"] in ("square", "star6")]
    assert table(run.folder / "scores/new") == expected


def test_the_training_files_alone_are_not_scored(new_run, tiny, capsys):
    run = new_run("classification").fit()
    command = run.command(f"--data.root={tiny['classification']}/train", subcommand="validate")
    assert "trained on whole" in refusal(command, capsys)


@pytest.mark.parametrize("duplicate", [shutil.copy, os.symlink])
def test_copies_of_training_files_are_not_scored_under_any_name(duplicate, new_run, tiny, capsys):
    run = new_run("classification").fit()
    root = shutil.copytree(
        tiny["classification"], Path("new"), ignore=shutil.ignore_patterns("val")
    )
    for path in root.glob("train/*/*"):
        (folder := root / "val" / path.parent.name).mkdir(parents=True, exist_ok=True)
        duplicate(path.resolve(), folder / f"copy of {path.name}")
    for command in (
        run.command("--data.root=new/val", subcommand="validate"),
        new_run("classification", name="again").command("--data.root=new"),
    ):
        assert "copies of training files" in refusal(command, capsys)


def test_scores_by_other_labels_leave_the_runs_own(new_run, tiny):
    root = shutil.copytree(tiny["pose"], Path("data"))
    run = new_run("pose", "--data.root=data").fit()
    fitted, labels = run.metrics, json.loads((root / "annotations/val.json").read_text())
    labels["annotations"][0]["keypoints"][0] += 9
    (root / "annotations/val.json").write_text(json.dumps(labels))
    main(run.command(subcommand="validate"))
    assert run.metrics == fitted
    assert run.other_scores["val/pixel_error"] != fitted["val/pixel_error"]


@pytest.mark.parametrize(
    "change", ["--data.val_subjects=4", "--data.frame_size=64", "--data.remove_specks=false"]
)
def test_no_gait_setting_brings_training_subjects_into_validation(change, new_run, monkeypatch):
    scored, run = ScoredSamples(monkeypatch), new_run("gait").fit()
    held_out = scored.names(run.root)
    new_run("gait", name="tuned").fit(f"--fine_tune.weights={run.path()}", change)
    assert scored.names(run.root) == held_out


def test_fine_tuning_a_released_run_keeps_its_hold_out(monkeypatch):
    released_run("classification")
    scored, args = ScoredSamples(monkeypatch), ["--config=run/config.yaml", "--data.root=data"]
    main(["validate", *args])
    held_out, weights = scored.names("data"), "--fine_tune.weights=run/checkpoints/last.ckpt"
    main(["fit", *args, weights, "--trainer.default_root_dir=tuned", "--trainer.max_time=null"])
    assert scored.names("data") == held_out


def test_a_released_run_does_not_guess_its_hold_out_in_changed_data(capsys):
    args = released_run("classification")
    checkpoint = torch.load("run/checkpoints/last.ckpt")
    settings = checkpoint["callbacks"]["Report"]["config"]["data"]["init_args"]
    settings["root"] = str(Path("data").absolute())
    torch.save(checkpoint, "run/checkpoints/last.ckpt")
    shutil.copy("data/ash/0.png", "data/ash/00.png")
    assert "too old to record" in refusal(["validate", *args], capsys)
    inputs.classification_with_test(Path("new"))
    main(["validate", *args, "--data.root=new/train"])
    assert json.loads(Path("run/scores/train/metrics.json").read_text())["val/samples"] == 24


@every_task
def test_other_pixels_under_the_same_names_are_other_data(task, new_run, tiny, capsys):
    run = new_run(task).fit()
    shutil.copytree(tiny[task], "moved")
    run.fit("--data.root=moved")
    assert "This run is finished" in capsys.readouterr().out
    repaint(Path("moved"))
    assert "other files or labels" in refusal(run.command("--data.root=moved"), capsys)


@every_task
@pytest.mark.parametrize("mend", ["replace", "remove"])
@pytest.mark.parametrize(
    "damaged", [pytest.param("from the start", marks=pytest.mark.slow), "later"]
)
def test_a_run_resumes_once_a_damaged_file_is_mended(task, mend, damaged, new_run, tiny):
    root = shutil.copytree(tiny[task], Path("data"))
    path = min(root.glob({"gait": "*/*/*/*", "pose": "images/train*"}.get(task, "train/*/*")))
    good, run = path.read_bytes(), new_run(task, "--data.root=data")
    if damaged == "later":
        run.fit()
    path.write_bytes(b"damaged")
    run.fit("--trainer.max_steps=16")
    path.write_bytes(good) if mend == "replace" else path.unlink()
    assert run.fit("--trainer.max_steps=18").metrics["step"] == 18


def test_a_listed_file_that_was_damaged_may_be_removed(new_run, tiny):
    root = undivided("classification", tiny)
    rows = [f"{p.relative_to(root)},{p.parent.name}\n" for p in sorted(root.glob("*/*"))]
    (root / "labels.csv").write_text("".join(rows))
    (root / "disc/0.png").write_text("damaged")
    run = new_run("classification", "--data.root=data").fit()
    (root / "disc/0.png").unlink()
    assert run.fit("--trainer.max_steps=6").metrics["step"] == 6


def test_a_damaged_file_of_a_pair_list_may_be_removed(new_run, tiny):
    root = shutil.copytree(tiny["face"], Path("data"))
    run = new_run("face", "--data.root=data").fit()
    min(root.glob("val/*/*")).unlink()
    assert run.fit("--trainer.max_steps=6").metrics["step"] == 6


def test_a_removed_file_does_not_hide_a_new_label(new_run, tiny, capsys):
    root = undivided("classification", tiny)
    rows = [f"{p.relative_to(root)},{p.parent.name}\n" for p in sorted(root.glob("*/*"))]
    (root / "labels.csv").write_text("".join(rows))
    run = new_run("classification", "--data.root=data").fit()
    rows[1] = rows[1].split(",")[0] + ",square\n"
    (root / "labels.csv").write_text("".join(rows[1:]))
    assert "other files or labels" in refusal(run.command("--trainer.max_steps=6"), capsys)


def test_the_people_of_a_pair_list_stay_out_of_training():
    inputs.face_with_pairs(Path("data"))
    data = FaceDataModule("data", image_size=32)
    found = inspect_data(data)
    assert data.names == [f"p{n}" for n in range(2, 8)]
    assert found["shared_files"] == found["shared_identities"] == []
    main(["prepare", "pairs", "--input=data", "--output=data/everyone.txt"])
    with pytest.raises(InputError, match="those that are scored"):
        FaceDataModule("data", "everyone.txt").setup("fit")


def test_images_that_a_scored_list_repeats_stay_out_of_training():
    inputs.classification(Path("data"))
    rows = [f"{p.relative_to('data')},{p.parent.name}\n" for p in sorted(Path("data").glob("*/*"))]
    Path("data/train.csv").write_text("".join(rows))
    Path("data/val.csv").write_text("".join(f"./{row}" for row in rows[::5]))
    found = inspect_data(ClassificationDataModule("data"))
    assert (found["train_samples"], found["val_samples"], found["shared_files"]) == (24, 6, [])
    shutil.copy("data/train.csv", "data/val.csv")
    with pytest.raises(InputError, match="those that are scored"):
        ClassificationDataModule("data").setup("fit")


def test_photos_that_the_validation_file_repeats_stay_out_of_training():
    inputs.pose(Path("data"))
    labels = json.loads(Path("data/labels.json").read_text())
    Path("data/val.json").write_text(
        json.dumps(labels | {"annotations": labels["annotations"][:4]})
    )
    found = inspect_data(PoseDataModule("data", image_size=32))
    assert (found["train_samples"], found["val_samples"], found["shared_files"]) == (26, 4, [])


class GivenScores(ImageClassification):
    """Each validation has the next of some scores."""

    def __init__(self, *scores):
        super().__init__(small_module("classification").net, 4)
        self.coming = list(scores)

    def make_metric(self, dataset):
        metric, score = super().make_metric(dataset), torch.tensor(self.coming.pop(0))
        metric.compute = lambda: {"top1": score}
        return metric


def best_epoch(scores, *data):
    trainer = stock_trainer(max_epochs=3, callbacks=[Checkpoints()], num_sanity_val_steps=0)
    trainer.fit(GivenScores(*scores), *data)
    return torch.load("checkpoints/best.ckpt")["epoch"]


@pytest.mark.parametrize(("share", "best", "validated"), [(0.1, 1, 3), (0, 2, 6)])
def test_no_checkpoint_is_chosen_by_the_test_set(share, best, validated):
    inputs.classification_with_test(Path("data"))
    data = ClassificationDataModule("data", 32, val_share=share)
    assert best_epoch([0.5, 0.9, 0.4], data) == best
    val = data.split("val")
    assert [("test/" in val.name_of(n)) for n in range(len(val))] == [not share] * validated


def test_a_first_score_of_nan_does_not_freeze_the_best_checkpoint():
    loaders = [plain_loader("classification")] * 2
    assert best_epoch([math.nan, 0.5, 0.4], *loaders) == 1


def pair_scores(rows, embeddings):
    metric = PairVerification(rows)
    metric.update(embeddings, torch.arange(len(embeddings)))
    return {name: float(value) for name, value in metric.compute().items()}


def test_the_order_of_a_pair_list_does_not_decide_its_score():
    people = torch.randn(1000, 1, 8) + 1.5 * torch.randn(1000, 2, 8)
    first = np.arange(0, 2000, 2)
    same, other = np.c_[first, first + 1, first * 0 + 1], np.c_[first, np.roll(first, 1), first * 0]
    mixed = pair_scores(np.stack([same, other], 1).reshape(-1, 3), people.flatten(0, 1))
    assert pair_scores(np.vstack([same, other]), people.flatten(0, 1)) == pytest.approx(mixed)
    assert 0.6 < mixed["accuracy"] < 0.8
    assert "tar_at_far_1e-3" in mixed
    assert "tar_at_far_1e-3" not in pair_scores(np.vstack([same, other[1:]]), people.flatten(0, 1))


def test_a_box_without_size_never_gives_its_point_away():
    inputs.pose(Path("data"))
    labels = json.loads(Path("data/labels.json").read_text())

    def with_one_point(count):
        for annotation in labels["annotations"][:count]:
            annotation["keypoints"][5::3] = [0, 0, 0]
        Path("data/labels.json").write_text(json.dumps(labels))
        return PoseDataModule("data", val_share=0).split("train")

    assert with_one_point(2).boxes.xywh[:2].tolist() == [[0, 0, 32, 32]] * 2
    with pytest.raises(InputError, match="boxes have no size"):
        with_one_point(30)
