import gzip
import json
import shutil
import struct
from functools import partial

import numpy as np
import pytest
import torch
from torchvision import datasets, transforms

from lit_tasks.classification import ClassificationDataModule
from lit_tasks.classification.formats.idx import read_idx
from lit_tasks.classification.transforms import centre_crop
from lit_tasks.core import InputError


def idx_bytes(array):
    return struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape) + array.tobytes()


@pytest.fixture
def mnist(tmp_path):
    """IDX files where torchvision's MNIST looks for them."""
    raw, rng = tmp_path / "MNIST/raw", np.random.default_rng(0)
    raw.mkdir(parents=True)
    for split, count in (("train", 40), ("t10k", 10)):
        images = rng.integers(256, size=(count, 28, 28), dtype=np.uint8)
        labels = rng.permutation(count).astype(np.uint8) % 10
        (raw / f"{split}-images-idx3-ubyte").write_bytes(idx_bytes(images))
        (raw / f"{split}-labels-idx1-ubyte").write_bytes(idx_bytes(labels))
    return raw


@pytest.mark.parametrize("route", ["idx", "gzip", "torchvision", "tensors"])
def test_batches_equal_what_torchvision_reads(route, mnist, tmp_path):
    expected = datasets.MNIST(tmp_path, train=False)
    if route == "gzip":
        for path in list(mnist.iterdir()):
            path.with_suffix(".gz").write_bytes(gzip.compress(path.read_bytes()))
            path.unlink()
    data = ClassificationDataModule(mnist)
    if route in ("torchvision", "tensors"):
        factory = partial(
            datasets.MNIST, transform=transforms.ToTensor() if route == "tensors" else None
        )
        data = ClassificationDataModule(
            tmp_path, 28, 1, train_set=factory, test_set=partial(factory, train=False)
        )
    ((images, labels),) = data.val_dataloader()
    assert images.dtype == torch.uint8
    assert torch.equal(images[:, 0], expected.data)
    assert torch.equal(labels, expected.targets)
    assert (data.num_classes, len(data.split("train"))) == (10, 40)


def test_a_torchvision_set_and_net_from_the_command_line(new_run, mnist, tmp_path):
    val_set = {"class_path": "torchvision.datasets.MNIST", "init_args": {"train": False}}
    run = new_run("classification").fit(
        f"--data.root={tmp_path}",
        "--data.train_set=torchvision.datasets.MNIST",
        f"--data.val_set={json.dumps(val_set)}",
        "--model.net=ConvNet",
        '--model.net={"class_path": "TorchvisionNet", "init_args": {"name": "shufflenet_v2_x0_5"}}',
    )
    assert run.checkpoint()["lit_tasks"]["names"][3] == "3 - three"
    assert run.metrics["val/top5"] >= run.metrics["val/top1"]


@pytest.mark.parametrize("compress", [False, True])
def test_any_cut_idx_file_is_refused(compress, tmp_path):
    data = idx_bytes(np.arange(24, dtype=np.uint8).reshape(2, 3, 4))
    data, path = (gzip.compress(data), tmp_path / "a.gz") if compress else (data, tmp_path / "a")
    for length in range(len(data)):
        path.write_bytes(data[:length])
        with pytest.raises(InputError, match="cut short"):
            read_idx(path)


def test_classes_are_matched_by_name_across_splits(tiny, tmp_path):
    root = shutil.copytree(tiny["classification"], tmp_path / "data")
    shutil.rmtree(root / "val/disc")
    data = ClassificationDataModule(root)
    labels = data.split("val").source.labels
    assert [data.names[label] for label in labels[::2]] == data.names[1:]
    (root / "val/square").rename(root / "val/box")
    with pytest.raises(InputError, match="lacks: box"):
        ClassificationDataModule(root).setup("fit")


def test_class_folders_alone_hold_out_some_of_each_class(tiny):
    data = ClassificationDataModule(tiny["classification"] / "train")
    train, val = data.split("train"), data.split("val")
    assert sorted([*train.rows, *val.rows]) == list(range(48))
    assert sorted(val.source.labels[val.rows]) == list(range(8))


def test_the_centre_crop_keeps_proportions():
    image = np.zeros((40, 120, 3), np.uint8)
    image[10:30, 50:70] = 255
    expected = np.zeros((20, 20, 3), np.uint8)
    expected[5:15, 5:15] = 255
    assert np.array_equal(centre_crop(image, (20, 20)), expected)
