"""Files as labelling tools write them give the clean file's result."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import ExifTags, Image

from lit_tasks.cli import main
from lit_tasks.core import InputError
from lit_tasks.core.data.samples import Draw
from lit_tasks.pose import PoseDataModule
from lit_tasks.pose.annotations import hulls
from tests.support import assert_identical, refusal


def clean(tiny, split):
    """With the boxes and areas that a file without them is given."""
    document = json.loads((tiny["pose"] / f"annotations/{split}.json").read_text())
    for annotation in document["annotations"]:
        points = np.array(annotation["keypoints"], np.float32).reshape(-1, 3)
        box = hulls(points[:, :2], points[:, 2] > 0)
        annotation.update(bbox=box.tolist(), area=float(0.53 * box[2] * box[3]))
    return document


def like_roboflow(document):
    for image in document["images"]:
        image["id"] -= 1
    for annotation in document["annotations"]:
        annotation.update(id=annotation["id"] - 1, image_id=annotation["image_id"] - 1)
        del annotation["num_keypoints"]
    document["categories"].insert(0, {"id": 0, "name": "figures"})


def like_cvat(document):
    document["categories"][0]["id"] = 731
    for annotation in document["annotations"]:
        annotation.update(category_id=731, bbox=[5, 5, 0, 0], area=0)
    document["annotations"].append({"id": 999, "image_id": 1, "category_id": 731, "bbox": []})


def like_label_studio(document):
    for image in document["images"]:
        image["file_name"] = f"..\\label-studio\\media\\upload\\{image['file_name']}"
    for annotation in document["annotations"]:
        del annotation["area"], annotation["iscrowd"]


def write(tiny, root, place, images, change=None, splits=("train", "val")):
    for split in splits:
        document, name = (
            clean(tiny, split),
            "valid" if split == "val" and "_ann" in place else split,
        )
        if change:
            change(document)
        shutil.copytree(
            tiny["pose"] / "images", Path(root, images.format(name)), dirs_exist_ok=True
        )
        Path(root, place.format(name)).parent.mkdir(exist_ok=True)
        Path(root, place.format(name)).write_text(json.dumps(document))


def fine_tuned(root):
    small = [
        "--model.net.backbone=test_resnet",
        "--model.net.pretrained=false",
        "--data.image_size=32",
        "--data.whole_frames=false",
    ]
    args = [
        f"--data.root={root}",
        f"--trainer.default_root_dir={root}-run",
        "--trainer.max_steps=2",
    ]
    main(["fit", "--config=configs/pose/finetune.yaml", *args, *small, "--model.sigmas=0.9"])
    weights = torch.load(f"{root}-run/checkpoints/last.ckpt")["state_dict"]
    return weights, json.loads(Path(f"{root}-run/metrics.json").read_text())


@pytest.mark.parametrize(
    ("change", "place", "images", "splits"),
    [
        (like_roboflow, "{}/_annotations.coco.json", "{}", ("train", "val")),
        (like_cvat, "annotations/person_keypoints_default.json", "images/default", ("train",)),
        (like_label_studio, "result.json", "images", ("train",)),
    ],
)
def test_an_export_trains_and_scores_as_the_clean_file(change, place, images, splits, tiny):
    write(tiny, "clean", "annotations/{}.json", "images", splits=splits)
    write(tiny, "export", place, images, change, splits)
    expected = fine_tuned("clean")
    assert_identical(fine_tuned("export"), expected)
    assert expected[1]["val/ap"] > 0


def test_a_lone_file_is_split_by_image(tiny):
    def share_images(document):
        for number, annotation in enumerate(document["annotations"]):
            annotation["image_id"] = 1 + number % 20

    write(tiny, "data", "labels.json", "images", share_images, ["train"])
    train, val = (PoseDataModule("data").split(split).boxes.images for split in ("train", "val"))
    assert (len(set(train)), len(set(val)), len(train) + len(val)) == (16, 4, 48)
    assert not set(train) & set(val)
    assert PoseDataModule("data", val_share=0).split("val") is None


def write_turned(tags, labelled_upright):
    """Photos with a dot, stored as cameras do, and one label on each dot."""
    images, annotations = [], []
    for number, tag in enumerate(tags):
        upright = np.zeros((60, 90, 3), np.uint8)
        upright[9:12, 19:22] = 255
        stored = np.rot90(upright, {1: 0, 3: 2, 6: 1}[tag])
        exif = Image.Exif()
        exif[ExifTags.Base.Orientation] = tag
        Image.fromarray(stored).save(f"{number}.jpg", exif=exif, quality=100)
        seen = upright if labelled_upright else stored
        y, x = np.argwhere(seen[..., 0]).mean(0)
        images.append(
            {
                "id": number,
                "file_name": f"{number}.jpg",
                "height": len(seen),
                "width": seen.shape[1],
            }
        )
        annotations.append(
            {"image_id": number, "keypoints": [x, y, 2], "bbox": [x - 9, y - 9, 30, 30]}
        )
    document = {
        "images": images,
        "annotations": annotations,
        "categories": [{"id": 1, "keypoints": ["dot"]}],
    }
    Path("train.json").write_text(json.dumps(document))


def assert_labels_on_dots(**arguments):
    crops = PoseDataModule(".", image_size=32, val_share=0, **arguments).split("train")
    for index in range(len(crops)):
        crop, ((x, y),), _ = crops[Draw(index, 0)]
        assert crop[0, round(y), round(x)] > 200


@pytest.mark.parametrize("upright", [True, False])
def test_labels_land_on_exif_rotated_photos_either_way(upright):
    write_turned([1, 6, 3], upright)
    assert_labels_on_dots()
    write_turned([1, 3], upright)
    with pytest.raises(InputError, match=r"1\.jpg: an EXIF tag .* data\.exif"):
        assert_labels_on_dots()
    assert_labels_on_dots(exif="upright" if upright else "stored")


def test_a_flip_test_without_pairs_is_refused_before_the_first_step(new_run, tiny, capsys):
    write(
        tiny,
        "data",
        "{}.json",
        "images",
        lambda d: d["categories"][0].update(keypoints=list("abcdefghi")),
    )
    run = new_run(
        "pose", "--data.root=data", "--model.flip_test=true", "--trainer.num_sanity_val_steps=0"
    )
    assert "data.flip_pairs" in refusal(run.command(), capsys)
    assert "parameters" not in run.log


@pytest.mark.realdata
@pytest.mark.parametrize(
    ("name", "points"),
    [
        ("coco", 17),
        ("mpii", 16),
        ("crowdpose", 14),
        ("animalpose", 20),
        ("horse10", 22),
        ("macaque", 17),
    ],
)
def test_published_sets_open(name, points, real_data):
    data = PoseDataModule(
        real_data / "pose/mmpose_samples" / name, val_annotations=f"test_{name}.json"
    )
    _, keypoints, visible, *_ = next(iter(data.val_dataloader()))
    assert keypoints.shape[1] == points
    assert ((keypoints > 0) & (keypoints < torch.tensor([192, 256])))[visible].float().mean() > 0.9
