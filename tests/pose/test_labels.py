"""Keypoint names, skeletons and image ids as people and tools write them."""

import json
import shutil
from pathlib import Path

import pytest
from pycocotools.coco import COCO

from lit_tasks import inference
from lit_tasks.core import InputError
from lit_tasks.pose import PoseDataModule
from lit_tasks.pose.skeleton import mirror_order
from tests.released import inputs


@pytest.mark.parametrize(
    ("names", "order"),
    [
        (["beak", "left_wing ", " right_wing"], [0, 2, 1]),
        (["paw2LF", "leftear", "rightear", "paw3RF"], None),
        (["paw1", "paw2", "leftear", "rightear"], None),
        (["FL", "leftear", "rightear"], None),
        (["hip1", "hip2", "leftear", "rightear"], None),
        (
            ["spine1", "spine2", "mid_shoulder", "forehead", "rear", "l_ear", "r_ear"],
            [0, 1, 2, 3, 4, 6, 5],
        ),
    ],
)
def test_mirroring_is_on_only_if_it_swaps_all_that_has_a_side(names, order):
    assert mirror_order(names, None) == order


def edges_of(skeleton):
    inputs.pose(Path("data"))
    labels = json.loads(Path("data/labels.json").read_text())
    labels["categories"][0]["skeleton"] = skeleton
    Path("data/labels.json").write_text(json.dumps(labels))
    return PoseDataModule("data").preprocessing["edges"]


@pytest.mark.parametrize(
    "skeleton",
    [
        [[1.0, 2.0], [2.0, 4.0]],
        [["1", "2"], ["2", "4"]],
        [[0, 1], [1, 3]],
        [["paw2LF", "leftear"], ["leftear", "paw3RF"]],
    ],
)
def test_a_skeleton_in_any_spelling_gives_its_edges(skeleton):
    assert edges_of(skeleton) == [(0, 1), (1, 3)]


@pytest.mark.parametrize("skeleton", [[[1.5, 2]], [["a", "b"]], [[1, 2, 3]]])
def test_a_wrong_skeleton_is_named(skeleton):
    with pytest.raises(InputError, match=r"labels\.json: the skeleton"):
        edges_of(skeleton)


def test_a_skeleton_for_other_keypoints_is_not_drawn(caplog):
    assert edges_of([[1, 2], [1, 5]]) == []
    assert "is for other keypoints" in caplog.text


@pytest.mark.parametrize("way", ["cropped", "boxes"])
def test_a_model_that_needs_boxes_says_so_and_gives_cocos_ids(way, new_run, tiny):
    run, names = new_run("pose").fit("--data.whole_frames=false"), ["000000000785.jpg", "other.jpg"]
    Path("in").mkdir()
    for name in names:
        shutil.copy(tiny["pose"] / "images/val-0001.jpg", Path("in", name))
    with pytest.raises(InputError, match=r"--boxes.*--detector.*--cropped true"):
        inference.predict(run.path(), "in", "out")
    Path("boxes.json").write_text(
        json.dumps([{"file_name": n, "bbox": [9, 9, 70, 70]} for n in names])
    )
    inference.predict(run.path(), "in", "out", **{way: way == "cropped" or "boxes.json"})
    coco = COCO()
    coco.dataset = {"info": {}, "images": [{"id": 785}, {"id": 786}], "categories": []}
    coco.createIndex()
    found = coco.loadRes("out/results.json").anns.values()
    assert [(pose["image_id"], pose["file_name"]) for pose in found] == [
        (785, names[0]),
        (786, names[1]),
    ]


def test_whole_frames_are_for_lone_subjects():
    inputs.pose(Path("data"))
    assert PoseDataModule("data", whole_frames="auto").preprocessing["whole_frames"]
    labels = json.loads(Path("data/labels.json").read_text())
    labels["annotations"][1]["image_id"] = 0
    Path("data/labels.json").write_text(json.dumps(labels))
    assert not PoseDataModule("data", whole_frames="auto").preprocessing["whole_frames"]
    with pytest.raises(InputError, match="several subjects"):
        PoseDataModule("data", whole_frames=True).setup("fit")
