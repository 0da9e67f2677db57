"""Which folders and lists become splits, which become classes, and what is said of the rest."""

from pathlib import Path

import numpy as np
import pytest

from lit_tasks.classification import ClassificationDataModule
from lit_tasks.core import InputError
from lit_tasks.core.io.images import write_image


def opened(*folders, **tables):
    """Each folder gets 1.png and 2.png."""
    for path in (Path("data", folder, f"{n}.png") for folder in folders for n in (1, 2)):
        write_image(path, np.zeros((8, 8, 3), np.uint8))
    for name, text in tables.items():
        Path("data", f"{name}.csv").write_text(text)
    return ClassificationDataModule("data")


def sizes(data):
    return [len(data.split(split) or ()) for split in ("train", "val", "test")]


def test_training_and_testing_are_splits():
    data = opened("Training/a", "Training/b", "Testing/a")
    assert (data.names, sizes(data)) == (["a", "b"], [2, 2, 2])


def test_splits_under_other_names_are_not_taken_for_classes():
    with pytest.raises(InputError, match="seg_test, seg_train, which look like splits"):
        sizes(opened("seg_train/a", "seg_train/b", "seg_test/a"))


def test_a_train_can_be_a_class(caplog):
    assert opened("bus", "test", "train").names == ["bus", "test", "train"]
    assert not caplog.text


def test_splits_without_labels_are_no_classes():
    Path("data/runs").mkdir(parents=True)
    with pytest.raises(InputError, match="Expected files like"):
        sizes(opened("train", "test"))


def test_a_validation_list_serves_beside_class_folders():
    data = opened("train/a", "train/b", "val", val="1.png,b\n2.png,b\n")
    assert (sizes(data), data.split("val").labels.tolist()) == ([4, 2, 0], [1, 1])


@pytest.mark.parametrize(
    ("tables", "problem"),
    [
        ({"val": "train/a/1.png,a\n"}, "which is trained on"),
        ({}, "val has no class folders"),
        ({"val": "1.png,a\n", "test": "val/2.png,a\nval/3.png,b\n"}, "line 2: there is no image"),
        ({"train": "path,label\nval/0,a\nval/1.png,a\nval/2.png,b\n"}, "line 2: expected a row"),
        ({"train": "val/1.png,1.0\nval/2.png,1\n"}, "Spell them alike"),
        ({"train": "val/1.png,a\nval/2.png,NaN\n"}, "has no label"),
        ({"train": "val/1.png,a\nval/2.png,None\n"}, "has no label"),
    ],
)
def test_what_would_leak_or_lose_rows_is_refused(tables, problem):
    with pytest.raises(InputError, match=problem):
        sizes(opened("train/a", "train/b", "val", **tables))


def test_pandas_numbered_header_is_no_row():
    assert opened("x", train="0,1\nx/1.png,0\nx/2.png,1\n").names == ["0", "1"]


def test_all_that_is_left_out_is_named(caplog):
    data = opened("train/a", "train/b", "train", "test/images", val="id,label\n7,a\n")
    Path("data/train/c").symlink_to("nowhere")
    assert sizes(data) == [2, 2, 0]
    for words in ("in no folder: 1.png, 2.png", "lead nowhere: c", "val.csv", "out test in"):
        assert words in caplog.text


def test_a_broken_link_is_named_when_read_from_the_resized_cache():
    data = opened("train/a", "train/b", "val/a")
    Path("data/train/a/0.png").symlink_to("nowhere")
    data.cache_side = 4
    with pytest.raises(InputError, match=r"Cannot read .*0\.png"):
        data.split("train")[0]
