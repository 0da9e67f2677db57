"""The table of each scoring's samples: its rows name the right files, and add up to the scores."""

import csv
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from lightning import Callback
from torch.utils.data import DataLoader, TensorDataset

from lit_tasks.classification import ConvNet, ImageClassification
from lit_tasks.core.metrics import WorstSamples
from lit_tasks.gait.metrics import GaitRetrieval
from lit_tasks.pose.annotations import Boxes, Poses
from lit_tasks.pose.reports import Matches, nearest_labels
from tests.support import TASKS, finish, stock_trainer


def table(folder, name="val_samples.csv"):
    return list(csv.DictReader((folder / name).read_text().splitlines()))


def column(rows, head):
    return np.array([float(row[head]) for row in rows])


@pytest.mark.parametrize("task", TASKS)
def test_the_rows_agree_with_the_scores(task, new_run):
    run = new_run(task).fit()
    rows, scores = table(run.folder), run.metrics
    assert {"file", "truth", "answer", "confidence", "error"} <= rows[0].keys()
    order = [(row.get("correct"), -float(row["error"])) for row in rows]
    assert order == sorted(order)
    if task == "pose":
        keypoints = table(run.folder, "val_keypoints.csv")
        mean = np.average(column(keypoints, "mean_error"), weights=column(keypoints, "labelled"))
        assert [mean, column(rows, "error").mean()] == pytest.approx(
            [scores["val/pixel_error"]] * 2, abs=1e-3
        )
        assert column(keypoints, "worst_error").max() == column(rows, "worst_error").max()
        assert len({row["file"] for row in rows}) == scores["val/samples"]
        return
    assert all((row["truth"] == row["answer"]) == (row["correct"] == "1") for row in rows)
    for row in rows:
        file = Path(row["file"])
        if task == "classification":
            assert file.parent.name == row["truth"]
        elif task == "face":
            assert (file.parent == Path(row["other_file"]).parent) == (row["truth"] == "same")
        else:
            nearest = Path(row["nearest_file"])
            assert (file.parts[0], nearest.parts[0]) == (row["truth"], row["answer"])
            assert file.name != nearest.name
    if task != "gait":
        headline = scores["val/top1" if task == "classification" else "val/accuracy"]
        assert column(rows, "correct").mean() == pytest.approx(headline, abs=0.02)


@pytest.mark.slow
def test_rows_keep_their_files_past_ranks_limits_and_unreadable_samples(new_run, tiny):
    root = shutil.copytree(tiny["classification"], Path("data"))
    run = new_run("classification", "--data.root=data", "--data.eval_batch_size=3").fit()
    whole, files = {row["file"]: row for row in table(run.folder)}, sorted(root.glob("val/*/*"))
    for number in (1, 10):
        files[number].write_bytes(files[number].read_bytes()[:40])
    args = "--trainer.devices=2", "--trainer.limit_test_batches=2"
    finish(run.start(*args, subcommand="test"))
    (path,) = run.folder.rglob("test_samples.csv")
    rows = table(path.parent, path.name)
    assert {row["file"] for row in rows} == {
        str(files[n]) for n in (0, 2, 3, 4, 5, 9, 11, 12, 13, 14)
    }
    for row in rows:
        assert (row["truth"], row["answer"]) == (
            Path(row["file"]).parent.name,
            whole[row["file"]]["answer"],
        )


class WriteReports(Callback):
    def on_validation_end(self, trainer, module):
        module.write_reports(Path(), "val")


@pytest.mark.parametrize("multilabel", [False, True])
def test_a_plain_loaders_samples_go_by_their_numbers(multilabel):
    labels = torch.arange(7) % 3
    targets = (
        torch.eye(3)[labels] + torch.eye(3)[2] * (labels < 2)[:, None] if multilabel else labels
    )
    loader = DataLoader(TensorDataset(torch.rand(7, 3, 8, 8), targets), batch_size=3)
    module = ImageClassification(ConvNet(), 3, multilabel=multilabel)
    stock_trainer(callbacks=[WriteReports()]).validate(module, loader, verbose=False)
    truths = ["0|2", "1|2", "2"] if multilabel else "012"
    found = {row["file"]: row["truth"] for row in table(Path())}
    assert found == {str(number): truths[number % 3] for number in range(7)}


def test_the_worst_samples_know_their_places_in_a_tie():
    errors, worst = torch.randint(4, (50,)).float(), WorstSamples(20, "numbers")
    for batch in zip(errors.split(7), torch.arange(50).split(7), strict=True):
        worst.update(*batch)
    worst.compute()
    assert worst.places.tolist() == worst.found[0].tolist()
    assert errors[worst.places].tolist() == sorted(errors.tolist(), reverse=True)[:20]


def test_a_probe_is_as_wrong_as_its_mate_is_further_than_a_stranger():
    metric = GaitRetrieval()
    metric.update(torch.tensor([0.0, 1, 3, 7]).view(4, 1, 1), torch.tensor([5, 5, 6, 6]))
    assert metric.compute()["rank1"] == metric.samples["correct"].mean() == 0.75
    assert metric.samples["answer"].tolist() == [5, 5, 5, 6]
    assert metric.samples["error"].tolist() == [-2, -1, 2, -2]


def test_a_detected_pose_is_measured_against_the_nearest_labels_of_its_image():
    keypoints = np.array([[[0.0, 0], [10, 0]], [[50, 0], [60, 0]]])
    boxes = Boxes(np.zeros(2, int), np.zeros(2, int), np.ones((2, 4)), np.ones(2))
    truth = Poses(boxes, keypoints, np.ones((2, 2), bool), np.ones(2))
    points = np.array([[[50.0, 1], [60, 3]]] * 2)
    labels = nearest_labels(points, np.array([0, 1]), truth)
    rows = Matches(np.arange(2), np.ones(2), points, *labels).samples(["nose", "tail"])
    np.testing.assert_equal(rows["error"], [2, np.nan])
    assert rows["worst_keypoint"].tolist() == ["tail", ""]
