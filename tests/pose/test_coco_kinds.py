"""COCO-WholeBody, and COCO files that name no points."""

import json

import pytest

from lit_tasks.core import InputError
from lit_tasks.core.data.provenance import Provenance
from lit_tasks.pose import PoseDataModule
from lit_tasks.pose.skeleton import COCO_SIGMAS, oks_sigmas
from tests.pose.label_files import photos, poses_of, write

BODY = [{"id": 1, "keypoints": list(COCO_SIGMAS)}]


def coco(categories, *annotations, name="annotations/train.json", images="images", **settings):
    photos(f"data/{images}/a.png")
    usual = {"id": 7, "image_id": 1, "category_id": 1, "bbox": [0, 0, 40, 40]}
    document = {"images": [{"id": 1, "file_name": "a.png"}], "categories": categories}
    document["annotations"] = [usual | annotation for annotation in annotations]
    write(f"data/{name}", json.dumps(document))
    return PoseDataModule("data", **settings)


def person():
    counts = {"keypoints": 17, "foot_kpts": 6, "face_kpts": 68}
    counts |= {"lefthand_kpts": 21, "righthand_kpts": 21}
    return {field: [x, 5, 0.8] * count for x, (field, count) in enumerate(counts.items())}


def test_whole_body_has_133_points_without_parts_that_are_not_valid():
    name = "annotations/coco_wholebody_train_v1.0.json"
    data = coco(BODY, person() | {"lefthand_valid": False}, name=name, images="train2017")
    points = [[0, 5]] * 17 + [[1, 5]] * 6 + [[2, 5]] * 68 + [None] * 21 + [[4, 5]] * 21
    assert poses_of(data) == [("a.png", points)]
    order, sigmas = data.preprocessing["mirror_order"], oks_sigmas(None, 133, data.names)
    assert [order[n] for n in (0, 1, 17, 23, 31, 59, 63, 91)] == [0, 2, 20, 39, 31, 68, 70, 112]
    assert [sigmas[n] for n in (0, 17, 23, 70, 91, 132)] == [
        0.026,
        0.068,
        0.042,
        0.034,
        0.029,
        0.031,
    ]


def test_whole_body_may_be_joined_or_cut_to_the_body():
    assert coco(BODY, {"keypoints": [1, 5, 2] * 133}).num_keypoints == 133
    assert poses_of(coco(BODY, person(), body_only=True)) == [("a.png", [[0, 5]] * 17)]


def test_weights_for_the_body_alone_go_on_reading_only_that():
    data = coco(BODY, person())
    assert data.num_keypoints == 133
    data.follow(Provenance(list(COCO_SIGMAS), {}), "resume")
    assert data.num_keypoints == 17


def test_a_short_part_is_named():
    with pytest.raises(InputError, match=r"annotation 7: .* 204 numbers in face_kpts"):
        coco(BODY, person() | {"face_kpts": [1, 1, 1]}).split("train")


@pytest.mark.parametrize("categories", [[{"id": 1, "keypoints": []}], [{"id": 1}], None])
def test_points_without_names_are_numbered_and_never_mirrored(categories):
    pose = {"keypoints": [1, 2, 2, 8, 9, 2]}
    data = coco(categories, pose)
    assert (data.names, data.preprocessing["mirror_order"]) == (["point_0", "point_1"], None)
    assert poses_of(data) == [("a.png", [[1, 2], [8, 9]])]
    with pytest.raises(InputError, match="annotation 8: expected 6 numbers"):
        coco(categories, pose, pose, {"id": 8, "keypoints": [1, 2, 2]}).split("train")


def test_a_file_as_the_root_brings_other_splits_only_if_it_is_named_for_training():
    pose = {"keypoints": [1, 2, 2, 8, 9, 2]}
    coco(None, pose)
    coco(None, pose, pose, name="annotations/test.json", images="test")
    assert len(PoseDataModule("data/annotations/train.json").split("test")) == 2
    alone = PoseDataModule("data/annotations/test.json")
    assert (len(alone.split("train")), alone.split("test")) == (2, None)
