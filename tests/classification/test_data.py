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
from lit_tasks.classification.preprocessing import centre_crop
from lit_tasks.classification.sampling import BalancedSampler
from lit_tasks.core import InputError
from lit_tasks.core.io.images import write_image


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
    data = ClassificationDataModule(mnist, val_share=0)
    if route in ("torchvision", "tensors"):
        factory = partial(
            datasets.MNIST, transform=transforms.ToTensor() if route == "tensors" else None
        )
        data = ClassificationDataModule(
            tmp_path, 28, 1, train_set=factory, test_set=partial(factory, train=False), val_share=0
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


def listed(root, split="train"):
    return [
        (f"{split}/{p.parent.name}/{p.name}", p.parent.name)
        for p in sorted(root.glob(f"{split}/*/*"))
    ]


def by_name(data, split):
    samples = data.split(split)
    return {samples.name_of(n): data.names[samples.labels[n]] for n in range(len(samples))}


LISTS = {
    "plain": lambda rows: "".join(f"{p},{c}\n" for p, c in rows),
    "header": lambda rows: "path,label\n" + "".join(f"{p},{c}\n" for p, c in rows),
    "excel": lambda rows: (
        "\ufeffMy photos;;\r\n;;\r\nId;Class;File\r\n"
        + "".join(f"{n};{c} ;{p.replace('/', chr(92))}\r\n;;\r\n" for n, (p, c) in enumerate(rows))
    ),
    "pandas": lambda rows: (
        ",image,label\n" + "".join(f'{n},"{p}","{c}"\n' for n, (p, c) in enumerate(rows))
    ),
    "tabs": lambda rows: "# made today\n" + "".join(f"{c}\t{p}\n\n" for p, c in rows),
    "spaces": lambda rows: "".join(f"{p}  {c}\n" for p, c in rows),
}


@pytest.mark.parametrize("style", LISTS)
def test_a_label_list_gives_what_its_folders_give(style, tiny, tmp_path):
    root = shutil.copytree(tiny["classification"], tmp_path / "images")
    for split in ("train", "val"):
        (tmp_path / f"{split.title()}.CSV").write_bytes(LISTS[style](listed(root, split)).encode())
    from_lists, from_folders = ClassificationDataModule(tmp_path), ClassificationDataModule(root)
    assert from_lists.names == from_folders.names
    for split in ("train", "val"):
        assert by_name(from_lists, split) == by_name(from_folders, split)


@pytest.mark.parametrize("header", ["", "file,kind,split\n"])
def test_one_list_may_hold_every_split(header, tiny, tmp_path):
    root = shutil.copytree(tiny["classification"], tmp_path / "data")
    rows = [
        f"{p},{c},{split.upper()}\n" for split in ("train", "val") for p, c in listed(root, split)
    ]
    (root / "all.csv").write_text(header + "".join(rows))
    data = ClassificationDataModule(root / "all.csv")
    assert by_name(data, "val") == by_name(ClassificationDataModule(root), "val")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("a.png,cat\nb.png,\n", "line 2.*one label"),
        ("a.png,cat\nb.png,dog, big\n", "line 2.*quotes"),
        ("a.png,cat\nc.png,dog\n", "line 2: there is no image"),
        ("a.png,cat\nb.png,dog\na.png,dog\n", "line 3.*another label"),
        ("a.png,cat\nc,dog\n", "line 2: there is no image"),
        ("file,kind,size\na.png,cat,3\n", "label_column"),
        ("a.png,cat\nb.png,CAT\n", "line 2: is 'CAT' the 'cat' above"),
        ("a.png,cat\nb.png,cat\n", "one class"),
        ("path,label\n", "names no image"),
    ],
)
def test_a_bad_label_list_is_named(text, cause, tmp_path):
    for name in ("a.png", "b.png"):
        (tmp_path / name).touch()
    (tmp_path / "labels.csv").write_text(text)
    with pytest.raises(InputError, match=cause):
        ClassificationDataModule(tmp_path / "labels.csv").setup("fit")


def test_lists_and_folders_side_by_side(tiny, tmp_path):
    root = shutil.copytree(tiny["classification"], tmp_path / "data")
    (root / "labels.csv").write_text("id,name\n0,disc\n")
    assert len(ClassificationDataModule(root).split("train")) == 48
    (root / "train.csv").write_text(LISTS["header"](listed(root)[::2]))
    (root / "test.csv").write_text("path\n9.png\n")
    data = ClassificationDataModule(root)
    assert (len(data.split("train")), len(data.split("val")), data.split("test")) == (24, 16, None)


def test_balanced_batches_hold_rare_classes_as_often_as_common_ones():
    labels = np.repeat([0, 1, 3], [2700, 270, 30])
    drawn = labels[[draw.sample for draw in BalancedSampler(labels, 100, seed=0)]]
    assert np.bincount(drawn) == pytest.approx([1000, 1000, 0, 1000], rel=0.1)


def test_a_resident_set_gives_the_same_batches_without_reading_again(tiny, tmp_path):
    root = shutil.copytree(tiny["classification"], tmp_path / "data")
    kept, read = (
        ClassificationDataModule(root, 24, batch_size=8, resident_mb=mb).train_dataloader()
        for mb in (1, 0)
    )
    expected, _ = list(read), list(kept)
    shutil.rmtree(root)
    torch.testing.assert_close(list(kept), expected, rtol=0, atol=0)


def test_the_resized_cache_stands_in_for_large_photos_until_they_change(tmp_path):
    for name, value in (("a/1.png", 40), ("b/1.png", 200)):
        write_image(tmp_path / "data" / name, np.full((300, 400, 3), value, np.uint8))

    def cached():
        return (
            ClassificationDataModule("data", 32, cache_side=60).split("train").source.images.read(1)
        )

    assert (cached().shape, cached().mean()) == ((60, 80, 3), 200)
    write_image(tmp_path / "data/b/1.png", np.full((90, 60, 3), 7, np.uint8))
    assert (cached().shape, cached().mean()) == ((90, 60, 3), 7)
