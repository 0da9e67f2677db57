"""Decoding heatmaps, and loading people from COCO-sized photos, on one core beside TransPose."""

import json
import sys
import types
from functools import partial

from benchmarks.harness import Case

PEOPLE, PHOTOS, PER_PHOTO, BATCH = 512, 200, 3, 32
RECIPE = "experiments/coco/transpose_r/TP_R_256x192_d256_h1024_enc3_mh8.yaml"


def _one_core():
    import cv2
    import torch

    torch.set_num_threads(1)
    cv2.setNumThreads(0)


def _peer_config(meter):
    """It needs yacs and json_tricks installed, NumPy's old alias, and not its compiled NMS."""
    import numpy as np

    np.float = float
    for name in ("cpu_nms", "gpu_nms"):
        sys.modules[f"nms.{name}"] = types.SimpleNamespace(**{name: None})
    sys.path.insert(0, str(meter.peers / "TransPose/lib"))
    from config import cfg

    cfg.merge_from_file(meter.peers / "TransPose" / RECIPE)
    return cfg


def _heatmaps():
    import torch

    from lit_tasks.pose import DARKCodec

    points = torch.rand(PEOPLE, 17, 2) * torch.tensor([191, 255])
    targets, _ = DARKCodec().encode(points, torch.ones(PEOPLE, 17), (256, 192), (64, 48))
    return (targets + 0.02 * torch.rand_like(targets)).split(BATCH)


def our_decoding(meter):
    from lit_tasks.pose import DARKCodec

    _one_core()
    batches, codec = _heatmaps(), DARKCodec()
    meter.start()
    return meter.time(lambda: [codec.decode(b, (256, 192))[0] * 1.1 + 5 for b in batches])


def peer_decoding(meter):
    import numpy as np

    _one_core()
    config, batches, boxes = _peer_config(meter), _heatmaps(), np.ones((BATCH, 2), np.float32)
    from core.inference import get_final_preds

    meter.start()
    return meter.time(
        lambda: [get_final_preds(config, b.clone().numpy(), boxes, boxes) for b in batches]
    )


def write_photos(scratch):
    """640 x 480 JPEGs of about COCO's 160 kB, with people from 60 to 450 pixels tall."""
    import cv2
    import numpy as np

    from lit_tasks.pose.skeleton import COCO_SIGMAS

    rng, folder, images, people = np.random.default_rng(0), scratch / "images/train2017", [], []
    folder.mkdir(parents=True, exist_ok=True)
    for number in range(1, PHOTOS + 1):
        octaves = (rng.normal(0, 90 / side**0.35, (side, side, 3)) for side in (4, 16, 64, 256))
        photo = 128 + sum(cv2.resize(octave, (640, 480)) for octave in octaves)
        name = f"{number:012d}.jpg"
        cv2.imwrite(
            folder / name, photo.clip(0, 255).astype(np.uint8), [cv2.IMWRITE_JPEG_QUALITY, 96]
        )
        images.append({"id": number, "file_name": name, "width": 640, "height": 480})
        for height in np.exp(rng.uniform(np.log(60), np.log(450), PER_PHOTO)):
            sides = np.array([height * rng.uniform(0.3, 0.9), height])
            corner = rng.uniform(0, (640, 480) - sides)
            points = np.column_stack([corner + sides * rng.random((17, 2)), np.full(17, 2)])
            labels = {"keypoints": points.ravel().tolist(), "bbox": [*corner, *sides], "iscrowd": 0}
            ids = {"id": len(people) + 1, "image_id": number, "category_id": 1}
            people.append(ids | labels | {"area": sides.prod() / 2})
    categories = [{"id": 1, "name": "person", "keypoints": list(COCO_SIGMAS)}]
    (scratch / "annotations").mkdir(exist_ok=True)
    document = {"images": images, "annotations": people, "categories": categories}
    (scratch / "annotations/person_keypoints_train2017.json").write_text(json.dumps(document))


def _time_epoch(meter, loader):
    _one_core()
    meter.start()
    return meter.time(lambda: sum(1 for _ in loader))


def our_loading(cached, meter):
    """With the recipe's augmentation. Targets and normalisation are the device's work."""
    import yaml

    from lit_tasks.cli import SHIPPED_ROOT
    from lit_tasks.pose import PoseDataModule

    recipe = yaml.safe_load((SHIPPED_ROOT / "configs/pose/coco_transpose_r_a3.yaml").read_text())
    settings = recipe["data"]["init_args"] | {
        "batch_size": 30,
        "val_share": 0,
        "cache_crops": cached,
    }
    return _time_epoch(meter, PoseDataModule(meter.scratch, **settings).train_dataloader())


def peer_loading(meter):
    import contextlib

    from torch.utils.data import DataLoader
    from torchvision import transforms

    config = _peer_config(meter)
    from dataset.coco import COCODataset

    to_input = transforms.Compose(
        [transforms.ToTensor(), transforms.Normalize([0.45] * 3, [0.22] * 3)]
    )
    with contextlib.redirect_stdout(None):
        people = COCODataset(config, str(meter.scratch), "train2017", True, to_input)
    return _time_epoch(meter, DataLoader(people, 30, shuffle=True))


CASES = [
    Case("pose/decoding", our_decoding, peer_decoding, target=5),
    Case("pose/loading-photos", partial(our_loading, False), peer_loading, prepare=write_photos),
    Case("pose/loading-cached", partial(our_loading, True), peer_loading, 3, write_photos),
]
