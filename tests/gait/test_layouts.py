import json
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest

from lit_tasks.core import InputError
from lit_tasks.gait import GaitDataModule, pack_silhouettes

SETS = {"TRAIN_SET": ["a", "b"], "TEST_SET": ["c", "d"]}


def write_walks(*folders):
    for folder in folders:
        Path("data", folder).mkdir(parents=True)
        Path("data", folder, "0.pkl").write_bytes(pickle.dumps(np.ones((2, 64, 64), np.uint8)))


def roles(root="data", partition=None, **settings):
    """The names of the probes and of the gallery."""
    if partition:
        Path("split.json").write_text(json.dumps(partition))
    data = GaitDataModule(root, partition=partition and "split.json", **settings)
    split = data.split("val").probe_gallery
    return [" ".join(map("".join, split.keys[mask, :2])) for mask in split.roles["all"]]


def test_images_without_views_give_the_same_frames_raw_and_prepared(tiny, caplog):
    for subject in ("001", "002", "003"):
        for view in ("020", "055"):
            shutil.copytree(tiny["gait"] / subject / "nm-01" / view, f"raw/{subject}/{view}")
    shutil.copytree("raw/001/020", "raw/001/055/thumbs")
    shutil.copytree("raw/001/020", "raw/002/other/deeper")
    pack_silhouettes(Path("raw"), Path("store"))
    assert "outside <subject>/<sequence>/: raw/002/other" in caplog.text
    expected = GaitDataModule(tiny["gait"]).split("train")
    row = expected.sequences.keys.tolist().index(["001", "nm-01", "055"])
    for root in ("raw", "store"):
        found = GaitDataModule(root, val_subjects=1).split("train")
        assert (len(found), found.name_of(1)) == (4, "001/055/default")
        frames = np.arange(5)
        assert np.array_equal(found.sequences.read(1, frames), expected.sequences.read(row, frames))


def test_without_views_each_subject_has_a_gallery_whatever_its_sequences_are_called():
    write_walks("a/1", "b/2", "c/3", "c/4", "c/[5]", "d/6", "d/7", "e/8")
    assert roles(val_subjects=3) == ["c4 c[5] d7", "c3 d6 e8"]
    assert roles(val_subjects=3, gallery_types=["4", "7"]) == ["c3 c[5] d6 e8", "c4 d7"]
    assert roles(partition=SETS | {"PROBE_SET": ["c-3", "d-6-default"]}) == ["c3 d6", "c4 c[5] d7"]
    with pytest.raises(InputError, match="has one sequence"):
        roles(val_subjects=["a", "e"])


@pytest.mark.parametrize(
    ("lists", "expected"),
    [
        ({"GALLERY_SET": ["c-2-v", "d-1-v"]}, ["c1 d2", "c2 d1"]),
        ({"PROBE_SET": ["c-1-v"], "GALLERY_SET": []}, ["c1", "c2 d1 d2"]),
        ({"probe_set": ["c/1/v"], "Gallery_Set": [" c-2-v", "d\\1\\v"]}, ["c1", "c2 d1"]),
    ],
)
def test_a_partitions_lists_give_the_roles_unless_settings_do(lists, expected, caplog):
    write_walks(*(f"{subject}/{kind}/v" for subject in "abcd" for kind in "12"))
    assert roles(partition=SETS | lists) == expected
    assert "Not using" not in caplog.text
    assert roles(partition=SETS | lists, gallery_types=["1"]) == ["c2 d2", "c1 d1"]
    assert "Not using the partition's" in caplog.text


def test_lists_that_do_not_fit_are_named(caplog):
    write_walks(*(f"{subject}/{kind}/v" for subject in "abcd" for kind in "12"))
    with pytest.raises(InputError, match=r"GALLERY_SET \(c_1_v\) names no sequence.* as c-1-v"):
        roles(partition=SETS | {"GALLERY_SET": ["c_1_v"]})
    with pytest.raises(InputError, match="must list"):
        roles(partition=SETS | {"PROBE_SET": "c-1-v"})
    roles(partition=SETS | {"GALLERY_SET": ["c-1-v", "z-1-v"], "QUERY_SET": ["c-2-v"]})
    assert "Only 1 of the partition's 2 gallery" in caplog.text
    assert "Not using QUERY_SET" in caplog.text


@pytest.mark.parametrize(
    ("files", "seen"),
    [
        (["a/1.png", "b/1.png"], r"[ab]/1\.png, in too few folders"),
        (["a/walk/1.avi", "all.zip"], r"all\.zip, a/walk/1\.avi"),
        (["set/a/nm/090/1.png"], "too deep.*such as to .*data/set"),
        (["train/a/1/1.png", "test_gallery/b/1/1.png"], "look like splits"),
        ([".hidden"], "no files"),
    ],
)
def test_a_folder_in_no_known_layout_is_described(files, seen):
    for path in (Path("data", name) for name in files):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
    with pytest.raises(InputError, match=seen) as refusal:
        roles()
    assert "data.root" in str(refusal.value)
