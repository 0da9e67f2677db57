import json
import shutil

import cv2
import numpy as np
import pytest

from lit_tasks.core import InputError, RandomFlip
from lit_tasks.core.data.samples import Draw
from lit_tasks.core.io.images import write_image
from lit_tasks.pose import PoseDataModule
from lit_tasks.pose.skeleton import COCO_SIGMAS, mirror_order, oks_sigmas

POINTS = [[70, 40], [110, 45], [90, 80]]


def write_dots(root, names=("left_eye", "right_eye", "nose"), **changes):
    """One photo in which keypoint k is a dot in colour channel k."""
    image = np.zeros((120, 200, 3), np.uint8)
    for colour, point in zip(255 * np.eye(3), POINTS, strict=True):
        cv2.circle(image, point, 3, colour.tolist(), -1)
    write_image(root / "images/dots.png", image)
    keypoints = [value for point in POINTS for value in (*point, 2)]
    annotation = {"id": 5, "image_id": 0, "keypoints": keypoints, "bbox": [50, 20, 80, 80]}
    document = {
        "images": [{"id": 0, "file_name": "dots.png", "width": 200, "height": 120}],
        "annotations": [annotation | changes],
        "categories": [{"id": 0, "keypoints": names}],
    }
    (root / "train.json").write_text(json.dumps(document), encoding="utf-8-sig")
    return root


def dot_centres(crop):
    rows, columns = np.mgrid[: crop.shape[1], : crop.shape[2]]
    return np.array(
        [[np.average(axis, weights=dot) for axis in (columns, rows)] for dot in crop.numpy()]
    )


def test_labels_follow_the_pixels_and_swap_sides_in_a_mirror(tmp_path):
    crops = PoseDataModule(write_dots(tmp_path), image_size=(96, 64)).split("train")
    mirrored = 0
    for seed in range(40):
        crop, keypoints, _ = crops[Draw(0, seed)]
        dots = dot_centres(crop)
        is_mirrored = np.linalg.det(dots[1:] - dots[0]) < 0
        mirrored += is_mirrored
        np.testing.assert_allclose(keypoints, dots[[1, 0, 2]] if is_mirrored else dots, atol=0.2)
    assert 10 < mirrored < 30


def test_unknown_pairs_are_never_mirrored(tmp_path):
    crops = PoseDataModule(write_dots(tmp_path, names=["a", "b", "c"])).split("train")
    assert all(np.linalg.det(np.diff(crops[Draw(0, s)][1], axis=0)) > 0 for s in range(20))


@pytest.mark.parametrize("box", [[50, 20, 80, 80], [0, 0, 0, 0], None])
def test_a_scoring_crop_leads_back_to_the_source(box, tmp_path):
    crop, _, _, scale, offset, *_ = PoseDataModule(write_dots(tmp_path, bbox=box)).split("train")[0]
    np.testing.assert_allclose(dot_centres(crop) * scale + offset, POINTS, atol=0.1)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"keypoints": [1, 2, 2]}, "annotation 5: expected 9 numbers"),
        ({"keypoints": [None, 1, 2] * 3}, "annotation 5: a number is null"),
        ({"keypoints": [0] * 9}, "no annotation with a labelled keypoint"),
        ({"image_id": 3}, "image 3 is not listed"),
    ],
)
def test_a_bad_annotation_is_named(changes, message, tmp_path):
    with pytest.raises(InputError, match=f"train.json.*{message}"):
        PoseDataModule(write_dots(tmp_path, **changes)).split("train")


def test_a_missing_or_resized_image_is_named(tmp_path):
    write_image(write_dots(tmp_path) / "images/dots.png", np.zeros((60, 100, 3), np.uint8))
    with pytest.raises(InputError, match=r"dots\.png is \(60, 100\)"):
        PoseDataModule(tmp_path).split("train")
    (tmp_path / "images/dots.png").unlink()
    with pytest.raises(InputError, match=r"missing images: .*dots\.png"):
        PoseDataModule(tmp_path).split("train")


@pytest.mark.parametrize(
    ("annotations", "images"),
    [
        ("annotations/person_keypoints_{}2017.json", "{}2017"),
        ("annotations/person_keypoints_{}2017.json", "images/{}2017"),
        ("{}/_annotations.coco.json", "{}"),
    ],
)
def test_the_usual_layouts_are_found(annotations, images, tiny, tmp_path):
    for split in ("train", "val"):
        shutil.copytree(tiny["pose"] / "images", tmp_path / images.format(split))
        (tmp_path / annotations.format(split)).parent.mkdir(exist_ok=True)
        shutil.copy(tiny["pose"] / f"annotations/{split}.json", annotations.format(split))
    data = PoseDataModule(tmp_path)
    assert (len(data.split("train")), len(data.split("val"))) == (48, 7)
    assert data.split("val").annotations.photos.paths.folder == tmp_path / images.format("val")


def test_a_geometric_augmentation_is_refused():
    with pytest.raises(InputError, match="not the keypoints"):
        PoseDataModule("anywhere", augmentations=[RandomFlip()])


@pytest.mark.parametrize(
    ("names", "order"),
    [
        (["snout", "leftear", "rightear"], [0, 2, 1]),
        (["L_Eye", "Nose", "R_Eye"], [2, 1, 0]),
        (["RAnkle", "LAnkle", "Lip"], [1, 0, 2]),
        (["Right knee", "pawL", "Left knee", "pawR"], [2, 3, 0, 1]),
        (["left_eye", "nose"], None),
        (["1", "2", "3"], None),
        (["left_ear", "right_ear", "LF_paw", "RF_paw"], None),
        (["left_eye", "right_eye", "lwrist", "rwrist"], None),
    ],
)
def test_flip_pairs_follow_from_names(names, order):
    assert mirror_order(names, None) == order


def test_flip_pairs_can_be_given():
    assert mirror_order(["a", "b", "c"], [("a", "c")]) == [2, 1, 0]
    assert mirror_order(["a", "b"], []) == [0, 1]
    with pytest.raises(InputError, match="flip_pairs"):
        mirror_order(["a", "b"], [("a", "z")])


def test_cocos_sigmas_go_by_name_and_not_by_count():
    assert oks_sigmas(None, 17, list(COCO_SIGMAS)[::-1])[::8] == [0.089, 0.072, 0.026]
    assert oks_sigmas(None, 17, [f"point{n}" for n in range(17)]) == [0.05] * 17
