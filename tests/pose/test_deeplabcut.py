"""DeepLabCut projects, and their tables alone."""

from pathlib import Path

import pytest

from lit_tasks.core import InputError
from lit_tasks.pose import PoseDataModule
from tests.pose.label_files import photos, poses_of, write

HEADER = ["scorer,me,me,me,me", "bodyparts,snout,snout,tail,tail", "coords,x,y,x,y"]
TABLE, FRAME = "data/labeled-data/v/CollectedData_me.csv", "labeled-data/v/0.png"
POINTS = [[10, 20], [30.5, 25]]


def read(root="data", **settings):
    return PoseDataModule(root, val_share=0, **settings)


def video(name, frames=1):
    paths = [f"labeled-data/{name}/{n}.png" for n in range(frames)]
    photos(*(f"data/{path}" for path in paths))
    rows = (f"{path},10,20,30.5,25" for path in paths)
    write(f"data/labeled-data/{name}/CollectedData_me.csv", *HEADER, *rows)


@pytest.mark.parametrize(
    "lines",
    [
        [*HEADER, f"{FRAME},10,20,30.5,25"],
        [*HEADER, r"C:\mice\labeled-data\v\0.png,10,20,30.5,25"],
        [*HEADER, "labeled-data/old_name/0.png,10,20,30.5,25"],
        [*(row.replace(",", ",,,", 1) for row in HEADER), "labeled-data,v,0.png,10,20,30.5,25"],
        ["Mice", *(row.replace(",", ";") for row in HEADER), "", f"{FRAME};10;20;30,5;25"],
    ],
)
def test_a_table_in_any_spelling_gives_its_points(lines):
    video("v")
    write(TABLE, *lines)
    assert poses_of(read()) == [(FRAME, POINTS)]


@pytest.mark.parametrize(
    "root", ["data/config.yaml", "data/labeled-data", "data/labeled-data/v", TABLE]
)
def test_the_root_may_be_any_level_of_a_project(root):
    video("v")
    skeleton = "skeleton: [[snout, tail], [bodypart1, objectA]]"
    write("data/config.yaml", "bodyparts: [tail, snout]", skeleton)
    data = read(root)
    assert (data.names, data.preprocessing["edges"]) == (["tail", "snout"], [(1, 0)])
    assert poses_of(data)[0][1] == POINTS[::-1]


@pytest.mark.parametrize("root", ["data", "data/CollectedData.csv"])
def test_lightning_poses_lone_table_with_empty_cells_and_flags(root):
    photos(*(f"data/labeled-data/{n}.png" for n in range(4)))
    cells = ["1,2,2,8,9,2", "1,2,2,18,9,2", "1,2,0,8,9,2", ",,0,NaN,NaN"]
    rows = (f"labeled-data/{n}.png,{row}" for n, row in enumerate(cells))
    header = "scorer,,,,,,", "bodyparts,a,a,a,b,b,b", "coords,x,y,visible,x,y,visible"
    write("data/CollectedData.csv", *header, *rows)
    found = [points for _, points in poses_of(read(root))]
    assert found == [[[1, 2], [8, 9]], [[1, 2], [18, 9]], [None, [8, 9]]]


def test_videos_are_joined_by_part_name_without_copies_or_other_scorers():
    for name in ("v", "v_labeled", "w"):
        video(name)
    swapped = HEADER[0], "bodyparts,tail,tail,snout,snout", HEADER[2]
    write("data/labeled-data/w/CollectedData_me.csv", *swapped, "0.png,30.5,25,10,20")
    write("data/labeled-data/w/CollectedData_you.csv", *HEADER, "0.png,1,1,9,9")
    with pytest.raises(InputError, match="several tables"):
        read().split("train")
    write("data/config.yaml", "scorer: me")
    assert poses_of(read()) == [(FRAME, POINTS), ("labeled-data/w/0.png", POINTS)]


def animals(owners, cells):
    video("v")
    parts = ["a", "b"] * len(owners) + ["nest"]
    owners = [*(owner for owner in owners for _ in "ab"), "single"]
    write(
        TABLE,
        "individuals" + "".join(f",{owner}" * 2 for owner in owners),
        "bodyparts" + "".join(f",{part}" * 2 for part in parts),
        "coords" + ",x,y" * len(parts),
        f"{FRAME},{cells},70,30",
    )
    return read()


def test_each_animal_is_a_pose_and_unique_parts_are_named(caplog):
    data = animals("xyz", "1,2,9,8,,,,,21,22,29,28")
    assert poses_of(data) == [(FRAME, [[1, 2], [9, 8]]), (FRAME, [[21, 22], [29, 28]])]
    assert not data.preprocessing["whole_frames"]
    assert "no animal's: nest" in caplog.text


def test_a_lone_animal_keeps_the_unique_parts_and_is_scored_without_boxes():
    data = animals("x", "1,2,9,8")
    assert poses_of(data) == [(FRAME, [[1, 2], [9, 8], [70, 30]])]
    assert data.preprocessing["whole_frames"]
    assert not read(whole_frames=False).preprocessing["whole_frames"]


@pytest.mark.parametrize(("frames", "videos_in_both"), [([2] * 5, 0), ([10], 1), ([5, 5], 1)])
def test_whole_videos_are_held_out_where_their_sizes_allow(frames, videos_in_both):
    for number, count in enumerate(frames):
        video(f"v{number}", count)
    data = PoseDataModule("data")
    train, val = (data.split(split).annotations.videos for split in ("train", "val"))
    assert (len(train), len(val), bool({*train} & {*val})) == (8, 2, videos_in_both)


def test_a_video_that_is_named_for_validation_is_not_trained_on():
    video("v", 2)
    video("w", 3)
    data = PoseDataModule("data", val_annotations="labeled-data/v")
    assert (len(data.split("train")), len(data.split("val"))) == (3, 2)


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ([*HEADER, f"{FRAME},10,,30,25"], "line 4: snout has x '10' and y ''"),
        ([*HEADER, f"{FRAME},10,20,30,25,1"], "line 4: expected an image and 4 cells"),
        ([*HEADER, f"{FRAME},1,2,3,4", f"{FRAME},5,6,7,8"], "line 5: .* other labels"),
        ([*HEADER, f"{FRAME},100,200,300,250"], "outside their images"),
        ([*HEADER, "labeled-data/v/9.png,1,2,8,9"], "missing images"),
        ([*HEADER, f"{FRAME},,,,"], "no annotation with a labelled keypoint"),
        (["bodyparts,a,a,a", "coords,x,y,likelihood", "0,1,2,0.9"], "predictions"),
        (["bodyparts,a,b,b", "coords,y,x,y", f"{FRAME},1,2,3"], "'a' has the columns y"),
        (["image,x,y", f"{FRAME},1,2"], "no DeepLabCut table"),
    ],
)
def test_a_bad_table_is_named(lines, message):
    video("v")
    write(TABLE, *lines)
    with pytest.raises(InputError, match=message):
        read().split("train")


def test_labels_that_are_only_in_hdf5_are_not_dropped():
    video("v")
    video("w")
    Path(TABLE).rename(Path(TABLE).with_suffix(".h5"))
    with pytest.raises(InputError, match=r"\.h5 has no CSV"):
        read().split("train")
