"""YOLO pose, and the choice among the formats."""

import numpy as np
import pytest
from PIL import Image

from lit_tasks.core import InputError
from lit_tasks.pose import PoseDataModule
from lit_tasks.pose.skeleton import COCO_SIGMAS, mirror_order
from tests.pose.label_files import photos, poses_of, write

BOX = "0.5 0.5 0.5 0.25"
OBJECT, POINTS = f"0 {BOX} 0.25 0.5 2 0.75 0.25 1 0.5 0.5 0", [[20, 20], [60, 10], None]


def labelled(image, *lines):
    photos(f"data/{image}.png")
    write(f"data/{image.replace('images', 'labels')}.txt", *(lines or [OBJECT]))


def described(*lines, shape="[3, 3]", **settings):
    write("data/data.yaml", f"kpt_shape: {shape}", *lines)
    return PoseDataModule("data", **settings)


@pytest.mark.parametrize(
    ("folder", "lines"),
    [
        ("images/{}", ["train: images/train", "val: images/val"]),
        ("{}/images", ["train: ../train/images", "val: ../val/images", "test: ../test/images"]),
        ("{}", ["train: [train]", "validation: val"]),
        ("set/images/{}", ["path: ../datasets/set", "train: images/train", "val: images/val"]),
        ("images/{}", [r"train: C:\me\images\train", "val: /content/x/images/val"]),
        ("images/{}", ["path: .", "Train: train.txt", "Validation: val.txt"]),
    ],
)
def test_splits_are_found_as_tools_name_them(folder, lines):
    # Another export, to which Roboflow's path leads.
    photos("train/images/other.png")
    for split, start in {"train": "./", "val": "data/"}.items():
        labelled(f"{folder.format(split)}/a")
        write(f"data/{split}.txt", f"{start}images/{split}/a.png")
    data = described(*lines)
    for split in ("train", "val"):
        assert poses_of(data, split) == [(f"{folder.format(split)}/a.png", POINTS)]
    assert data.split("val").boxes.xywh.tolist() == [[20, 15, 40, 10]]
    assert data.split("test") is None


def test_two_values_classes_and_objects_without_points():
    labelled("images/a", f"1 {BOX} 0.25 0.5 -1 -1 0 0", f"0 {BOX}", "", f"0 {BOX} 0 0.5 1 1 1 0")
    photos("data/images/background.png")
    data = described("train: images", "names: [cat, dog]", shape="[3, 2]")
    found = [points for _, points in poses_of(data)]
    assert found == [[[20, 20], None, None], [[0, 20], [80, 40], [80, 0]]]
    poses = data.split("train").annotations.poses
    assert poses.boxes.categories.tolist() == [1, 0]
    assert [record["bbox"] for record in poses.ignored] == [[20, 15, 40, 10]]
    np.testing.assert_allclose([*poses.areas, poses.ignored[0]["area"]], 0.53 * 400, rtol=1e-5)


def test_shares_are_of_the_upright_photo():
    labelled("images/a")
    exif = Image.Exif()
    exif[274] = 6
    Image.new("RGB", (40, 80)).save("data/images/a.png", exif=exif)
    assert poses_of(described("train: images"))[0][1] == POINTS


@pytest.mark.parametrize(
    ("lines", "order"),
    [
        (["flip_idx: [0, 2, 1]"], [0, 2, 1]),
        ([], None),
        (["flip_idx: [0, 1, 2]"], None),
        (["flip_idx: [0, 1, 2]", "kpt_names: {0: [l_eye, r_eye, nose]}"], [1, 0, 2]),
    ],
)
def test_mirroring_needs_pairs(lines, order):
    labelled("images/a")
    assert described("train: images", *lines).preprocessing["mirror_order"] == order
    assert described("train: images", *lines, flip_pairs=[]).split("train").jitter.mirror_order == [
        0,
        1,
        2,
    ]


def test_cocos_flip_idx_gives_cocos_names():
    labelled("images/a", f"0 {BOX}" + " 0.5 0.5 2" * 17)
    flip = f"flip_idx: {mirror_order(list(COCO_SIGMAS), None)}"
    assert described("train: images", flip, shape="[17, 3]").names == list(COCO_SIGMAS)
    assert described("train: images", shape="[17, 3]").names[0] == "point_0"


@pytest.mark.parametrize("val", ["images", "valid/images"])
def test_a_val_that_is_none_gives_a_hold_out_that_keeps_copies_together(val):
    for number in range(15):
        labelled(f"images/{number // 3}_jpg.rf.{number}")
    data = described("train: images", f"val: {val}")
    train, val = ([name[:8] for name, _ in poses_of(data, split)] for split in ("train", "val"))
    assert (len(train), len(val), {*train} & {*val}) == (12, 3, set())


@pytest.mark.parametrize(
    ("line", "lines", "message"),
    [
        (f"{OBJECT} 0.9", [], r"a\.txt, line 1: it has 15 numbers"),
        (OBJECT.replace("0.75", "60"), [], "line 1: 60 is no share"),
        (f"1{OBJECT[1:]}", ["nc: 1"], "class 1 is not among"),
        (OBJECT, ["flip_idx: [0, 2, 2]"], "flip_idx must"),
        (OBJECT, ["kpt_names: [a, b]"], "3 different names"),
        (OBJECT, ["kpt_shape: 3"], "needs a line like"),
        (OBJECT, ["train: [images, more]"], "more is not there"),
        (OBJECT, ["names: [a"], r"data\.yaml, line 4"),
    ],
)
def test_bad_labels_are_named(line, lines, message):
    labelled("images/a", line)
    with pytest.raises(InputError, match=message):
        described("train: images", *lines).split("train")


def test_two_formats_need_a_choice_and_a_stray_json_does_not():
    labelled("images/a")
    write("data/notes.json", '{"info": {}}')
    assert len(described("train: images").split("train")) == 1
    write("data/CollectedData.csv", "bodyparts,a,a,b,b", "coords,x,y,x,y", "images/a.png,1,2,8,9")
    with pytest.raises(InputError, match=r"data\.yaml, .*CollectedData\.csv.*train_annotations"):
        PoseDataModule("data").split("train")
    assert PoseDataModule("data", "data.yaml").num_keypoints == 3
    assert PoseDataModule("data", "CollectedData.csv").num_keypoints == 2


def test_an_unknown_folder_is_described():
    labelled("images/a")
    with pytest.raises(InputError, match=r"has images/, labels/, .*\.txt.*train_annotations"):
        PoseDataModule("data").setup("fit")


def test_a_run_trains_on_yolo_labels_that_the_root_names(new_run, tmp_path):
    for number in range(10):
        labelled(f"images/{number}")
        noise = np.random.default_rng(number).integers(0, 255, (40, 80, 3), np.uint8)
        Image.fromarray(noise).save(f"data/images/{number}.png")
    described("train: images", "flip_idx: [1, 0, 2]")
    run = new_run("pose").fit(
        f"--data.root={tmp_path / 'data/data.yaml'}", "--model.flip_test=true"
    )
    assert run.metrics["val/samples"] == 2
    assert "Mirroring swaps 1 pairs" in run.log
