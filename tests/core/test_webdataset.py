import gzip
import io
import json
import pickle
import tarfile

import cv2
import numpy as np
import pytest

from lit_tasks.core.data.webdataset import read_shards, split_shards
from lit_tasks.core.errors import InputError
from lit_tasks.core.io import tars


def png(shade):
    return cv2.imencode(".png", np.full((4, 6, 3), shade, np.uint8))[1].tobytes()


def write(path, members, format=tarfile.PAX_FORMAT):
    path.parent.mkdir(parents=True, exist_ok=True)
    with tarfile.open(path, "w", format=format) as tar:
        for name, content in members:
            data = content if isinstance(content, bytes) else content.encode()
            info = tarfile.TarInfo(name)
            # A fraction of a second gives each member a second header, as in real shards.
            info.size, info.mtime = len(data), 1.5 if format == tarfile.PAX_FORMAT else 1
            tar.addfile(info, io.BytesIO(data))
    return path


def samples(labels, suffix="cls"):
    """The image at each place has that place as its shade."""
    for place, label in enumerate(labels):
        yield f"{place}.png", png(place)
        yield f"{place}.{suffix}", label


def contents(found):
    shades = [int(found.images.read(row)[0, 0, 0]) for row in range(len(found.images))]
    return list(zip(shades, [found.names[label] for label in found.labels], strict=True))


@pytest.mark.parametrize("format", [tarfile.USTAR_FORMAT, tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
def test_members_are_those_that_tarfile_finds(tmp_path, format):
    names = ["a.png", "é/b.cls", f"{'long' * 30}/{'c' * 90}.png", "./d.txt"]
    path = write(
        tmp_path / "0.tar", zip(names, [b"", b"1", bytes(512), bytes(20_000)], strict=True), format
    )
    with path.open("rb") as file, tarfile.open(path) as tar:
        ours = [(name.decode(), at + 512, size) for name, at, size in tars.members(file, path)]
        assert ours == [(member.name, member.offset_data, member.size) for member in tar]


@pytest.mark.parametrize(
    ("suffix", "labels", "names"),
    [
        ("cls", ["10", "2\n", "10"], ["10", "2", "10"]),
        ("output.CLS", ["cat", "7", "cat"], ["cat", "7", "cat"]),
        ("json", [json.dumps({"width": 6, "Label": n}) for n in (3, [1], 3.0)], ["3", "1", "3"]),
        ("txt", ["\ufeffgolden retriever\r\n", "pug", "pug"], ["golden retriever", "pug", "pug"]),
    ],
)
def test_labels_come_from_any_usual_member(tmp_path, suffix, labels, names):
    found = read_shards([write(tmp_path / "0.tar", samples(labels, suffix))])
    assert contents(found) == list(enumerate(names))


def test_shards_are_joined_and_numbers_keep_their_order(tmp_path):
    first = write(tmp_path / "0.tar", samples(["10", "9"]))
    unsorted = [("b.cls", "2"), ("._a.png", "x"), ("a.png", png(5)), ("b.png", png(6))]
    second = write(tmp_path / "1.tar", [*unsorted, ("LICENSE.txt", "free"), ("a.cls", "9")])
    found = pickle.loads(pickle.dumps(read_shards([first, second])))
    assert found.names == ["2", "9", "10"]
    assert contents(found) == [(0, "10"), (1, "9"), (6, "2"), (5, "9")]
    first.write_bytes(first.read_bytes() + write(second, samples(["cat"])).read_bytes())
    assert contents(read_shards([first])) == [(0, "10"), (1, "9"), (0, "cat")]
    mixed = [write(first, samples(["10"])), second]
    assert contents(read_shards(mixed)) == [(0, "10"), (0, "cat")]


def test_the_index_is_kept_until_a_shard_or_the_key_changes(tmp_path, monkeypatch):
    labels = ['{"label": 1, "genus": "a"}', '{"label": 2, "genus": "b"}']
    shards = [write(tmp_path / "0.tar", samples(labels, "json"))]
    first = read_shards(shards)
    with monkeypatch.context() as patch:
        patch.delattr(tars, "members")
        assert np.array_equal(read_shards(shards).images.identity, first.images.identity)
    assert read_shards(shards, "genus").names == ["a", "b"]
    write(shards[0], samples("3456"))
    assert read_shards(shards).names == list("3456")


def test_a_list_beside_the_splits_names_the_classes(tmp_path, caplog):
    shard = write(tmp_path / "train" / "0.tar", samples(["3", "-1", "0", "1"]))
    (tmp_path / "classnames.txt").write_bytes(b"\xef\xbb\xbfcrane\r\nemu\r\nowl\r\ncrane\r\n\r\n")
    found = read_shards([shard])
    assert contents(found) == [(0, "crane (3)"), (2, "crane (0)"), (3, "emu")]
    assert len(found.images.identity) == 3
    assert "Leaving out 1 images" in caplog.text
    (tmp_path / "classnames.txt").write_text("crane\nemu\n")
    with pytest.raises(InputError, match="does not name the labels 0 to 3"):
        read_shards([shard])


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ([("cat/1.png", png(0)), ("dog/1.png", png(1))], "holds cat/1, dog/1.*unpack it"),
        ([("n01.tar", bytes(1024))], "holds no images"),
        ([*samples("1"), ("x.png", png(0))], "sample x: it has no label"),
        ([*samples("1"), ("x.cls", "1")], "sample x: it has no image"),
        ([*samples("1"), ("0.mask.png", png(0))], "several images"),
        (samples(['{"url": 1}'], "json"), "its .json has only url"),
        (samples(['{"label": [1, 2]}'], "json"), "not one class"),
        (samples(["1 2"]), "not one class"),
        (samples(["{"], "json"), "label is damaged"),
        (samples(["a dog that runs on a beach"], "txt"), "caption"),
        (samples(["a dog", "two cats"], "txt"), "caption"),
        (samples(["-1", "-1"]), "has no labels"),
    ],
)
def test_shards_without_a_class_for_each_image_are_refused(tmp_path, members, message):
    with pytest.raises(InputError, match=message):
        read_shards([write(tmp_path / "0.tar", members)])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (gzip.compress, "compressed.*gunzip"),
        (lambda data: data[:1560], "cut short"),
        (lambda data: data[:4096], "cut short"),
        (lambda data: data[:4096].ljust(len(data), b"\0"), "cut short"),
        (lambda data: b"", "no whole tar file"),
        (lambda data: b"version https://git-lfs", "no whole tar file"),
    ],
)
def test_damaged_shards_are_refused(tmp_path, change, message):
    path = write(tmp_path / "0.tar", samples("012345"))
    path.write_bytes(change(path.read_bytes()))
    with pytest.raises(InputError, match=message):
        read_shards([path])


def test_shards_are_sorted_into_splits_by_their_words(tmp_path):
    expected = {
        "train": ["faces-2.tar", "faces-10.TAR", "imagenet1k-train-0000.tar", "train/shards/0.tar"],
        "val": ["imagenet1k-validation-00.tar.gz", "Validation/0001.tar"],
        "test": ["data/test_0.tar"],
    }
    others = ["faces-2.tar.gz", "._0.tar", "0.tar.idx", "cats/old.tar"]
    root = tmp_path / "test"
    for name in [*others, *(name for names in expected.values() for name in names)]:
        write(root / name, [])
    assert split_shards(root) == {s: [root / n for n in names] for s, names in expected.items()}
