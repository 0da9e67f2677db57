"""The seconds that a training loader takes for one sample, on one core.

The peers' loaders also normalise, and make pose targets; ours leave that to the device.
"""

import contextlib
import sys
from functools import partial
from itertools import islice

from benchmarks import files, peers
from benchmarks.harness import Case, Rival, one_core

BATCH, BATCHES = 32, 16


def _time(meter, batches):
    """``batches`` starts an epoch."""
    one_core()
    meter.start()
    timing = meter.time(lambda: sum(1 for _ in islice(batches(), BATCHES)))
    return timing | {"seconds": timing["seconds"] / (BATCH * BATCHES)}


def ours(config, root, settings, meter):
    import pkgutil

    import yaml

    from lit_tasks.cli.dispatch import SHIPPED_ROOT
    from lit_tasks.runs.hardware import keep_freed_memory

    # As the command does.
    keep_freed_memory()
    data = yaml.safe_load((SHIPPED_ROOT / f"configs/{config}.yaml").read_text())["data"]
    settings = data["init_args"] | {"augmentations": [], "batch_size": BATCH} | settings
    loader = pkgutil.resolve_name(data["class_path"])(
        meter.scratch / root, **settings
    ).train_dataloader()
    return _time(meter, loader.__iter__)


def decoding(folder, meter):
    """Reading and decoding the same JPEG files with OpenCV, and nothing else."""
    import cv2

    from lit_tasks.runs.hardware import keep_freed_memory

    keep_freed_memory()
    paths = list(map(str, (meter.scratch / folder).rglob("*.jpg"))) * 3
    starts = range(0, len(paths), BATCH)
    return _time(
        meter, lambda: ([cv2.imread(p).shape for p in paths[n : n + BATCH]] for n in starts)
    )


def arcface(meter):
    peers.start_arcface(meter)
    from dataset import get_dataloader

    return _time(
        meter,
        get_dataloader(str(meter.scratch / "faces/folders"), 0, BATCH, num_workers=0).__iter__,
    )


def peer_people(config, split):
    from dataset.coco import COCODataset
    from torchvision import transforms

    to_input = transforms.Compose(
        [transforms.ToTensor(), transforms.Normalize([0.45] * 3, [0.22] * 3)]
    )
    with contextlib.redirect_stdout(None):
        return COCODataset(config, config.DATASET.ROOT, split, split == "train2017", to_input)


def transpose(meter):
    from torch.utils.data import DataLoader

    people = peer_people(peers.start_pose(meter, "TransPose"), "train2017")
    return _time(meter, DataLoader(people, BATCH, shuffle=True).__iter__)


def opengait(meter):
    """Up to the batch as a tensor, without its augmentation."""
    peers.start_opengait(meter)
    from modeling.models import Baseline
    from utils import config_loader, get_msg_mgr

    get_msg_mgr().init_logger(".", False)
    config = config_loader(peers.opengait_config(meter, "gaitbase/gaitbase_da_casiab.yaml", 8, 4))
    config["data_cfg"]["num_workers"] = 0
    config["trainer_cfg"]["transform"] = [{"type": "BaseSilCuttingTransform"}]
    model = Baseline(config, training=True)
    return _time(meter, lambda: map(model.inputs_pretreament, model.train_loader))


def timm(meter):
    """With the random crop alone, and its faster path that leaves pixels as uint8."""
    sys.path.insert(0, str(meter.peers / peers.TIMM))
    import torch
    from timm.data import create_dataset, create_loader

    photos = create_dataset("", str(meter.scratch / "imagenet/train"))
    settings = {"hflip": 0, "color_jitter": None, "num_workers": 0, "persistent_workers": False}
    loader = create_loader(photos, 224, BATCH, True, device=torch.device("cpu"), **settings)
    return _time(meter, loader.loader.__iter__)


def torchvision(meter):
    from torch.utils.data import DataLoader
    from torchvision import datasets, transforms

    images = datasets.MNIST(meter.scratch, transform=transforms.ToTensor())
    return _time(meter, DataLoader(images, BATCH, shuffle=True).__iter__)


def decoder(folder):
    return Rival("decoding alone", partial(decoding, folder), 0.85)


def cases(task, config, prepare, rivals, **formats):
    return [
        Case(f"loading/{task}-{name}", partial(ours, config, *source), rivals, prepare)
        for name, source in formats.items()
    ]


CROP_ONLY = {"sample_augmentations": [], "train_sizes": []}
CASES = [
    *cases(
        "face",
        "face/ms1mv3_r50",
        files.write_faces,
        [Rival("arcface_torch on folders", arcface, 2, peers.ARCFACE)],
        **{name: (f"faces/{name}", {}) for name in ("folders", "recordio", "tfrecord", "ofrecord")},
    ),
    *cases(
        "pose",
        "pose/coco_transpose_r_a3",
        files.write_coco,
        [Rival("TransPose", transpose, 2, "TransPose"), decoder("coco/images/train2017")],
        photos=("coco", {}),
    ),
    *cases(
        "pose",
        "pose/coco_transpose_r_a3",
        files.write_coco,
        [Rival("TransPose", transpose, 3, "TransPose")],
        cached=("coco", {"cache_crops": True}),
    ),
    *cases(
        "gait",
        "gait/casia_b_gaitbase",
        files.write_silhouettes,
        [Rival("OpenGait", opengait, 2, "OpenGait")],
        **{
            name: (f"gait/{name}", {"val_subjects": 2, "sequences_per_subject": 4})
            for name in ("pickles", "store")
        },
    ),
    *cases(
        "classification",
        "classification/imagenet_resnet50",
        files.write_imagenet,
        [Rival("timm", timm, 2, peers.TIMM), decoder("imagenet/train")],
        folders=("imagenet", CROP_ONLY),
        csv=("imagenet/list.csv", CROP_ONLY),
    ),
    *cases(
        "classification",
        "classification/fashion_mnist",
        files.write_idx,
        [Rival("torchvision", torchvision, 2)],
        idx=("MNIST/raw", {}),
    ),
]
