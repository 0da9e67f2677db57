import hashlib
import json
import pickle
import shutil
import struct
from pathlib import Path

import google_crc32c
import numpy as np
import pytest

from lit_tasks.core import InputError
from lit_tasks.core.io.images import encode_image
from lit_tasks.face import FaceDataModule
from lit_tasks.face.formats import recordio
from lit_tasks.face.formats.layout import open_identities
from tests.support import refusal

IMAGES = np.random.default_rng(0).integers(256, size=(6, 8, 8, 3), dtype=np.uint8)
LABELS = [700, 3, 3, 90, 700, 90]
PNGS = [encode_image(image, ".png") for image in IMAGES]


def varint(number):
    return bytes([number]) if number < 128 else bytes([number % 128 + 128]) + varint(number // 128)


def field(number, data):
    return varint(number * 8 + 2) + varint(len(data)) + data


def feature(name, kind, data):
    return field(1, field(1, name.encode()) + field(2, field(kind, field(1, data))))


def checked(data):
    crc = google_crc32c.value(data)
    return data + struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)


def write_tfrecord(root):
    with (root / "faces.tfrecords").open("wb") as file:
        for image, label in zip(IMAGES, LABELS, strict=True):
            features = feature("img", 1, image.tobytes()) + feature("shape", 3, bytes(image.shape))
            example = field(1, features + feature("label", 3, varint(label)))
            file.write(checked(struct.pack("<Q", len(example))) + checked(example))
    return root / "faces.tfrecords"


def write_ofrecord(root):
    (root / "train").mkdir()
    for place, (png, label) in enumerate(zip(PNGS, LABELS, strict=True)):
        message = feature("encoded", 1, png) + feature("label", 4, varint(label))
        with (root / f"train/part-0000{place // 3}").open("ab") as file:
            file.write(struct.pack("<q", len(message)) + message)
    return root / "train/part-00001"


def write_rec(root, images=PNGS, header=True):
    """With ``[class, 1]`` labels, so that an image looks much like the header."""
    records = {
        k + header: ([n, 1], png) for k, (n, png) in enumerate(zip(LABELS, images, strict=True))
    }
    records |= {0: ([7, 8], b""), 7: ([1, 7], b"")} if header else {}
    with (root / "train.rec").open("wb") as rec, (root / "train.idx").open("w") as idx:
        for key, (labels, payload) in records.items():
            idx.write(f"{key}\t{rec.tell()}\n")
            data = struct.pack("<IfQQ2f", 2, 0, key, 0, *labels) + payload
            rec.write(struct.pack("<II", 0xCED7230A, len(data)) + data + bytes(-len(data) % 4))
    return root / "train.rec"


def write_headerless(root):
    return write_rec(root, header=False)


def write_without_idx(root):
    path = write_rec(root)
    path.with_suffix(".idx").unlink()
    return path


WRITERS = [write_rec, write_headerless, write_without_idx, write_tfrecord, write_ofrecord]


def content(root):
    found = open_identities(root)
    return [
        (found.names[label], found.images.read(i).tolist()) for i, label in enumerate(found.labels)
    ]


WRITTEN = [(str(label), image.tolist()) for label, image in zip(LABELS, IMAGES, strict=True)]


@pytest.mark.parametrize("write", WRITERS)
def test_a_pack_is_recognised_and_its_labels_are_renumbered(write, tmp_path):
    write(tmp_path)
    (tmp_path / "._train.rec").write_text("resource fork")
    before = sorted(tmp_path.rglob("*"))
    assert content(tmp_path) == WRITTEN
    data = FaceDataModule(tmp_path, image_size=8, batch_size=6)
    images, labels = next(iter(data.train_dataloader()))
    assert data.names == ["3", "90", "700"]
    assert images.shape == (6, 3, 8, 8)
    assert sorted(labels.tolist()) == [0, 0, 1, 1, 2, 2]
    assert sorted(tmp_path.rglob("*")) == before


@pytest.mark.parametrize("write", WRITERS)
def test_a_truncated_pack_names_the_file_and_record(write, tmp_path):
    path = write(tmp_path)
    content(tmp_path)
    path.write_bytes(path.read_bytes()[:-150])
    with pytest.raises(InputError, match=rf"{path.name}, record \d at byte .* ends inside it"):
        open_identities(tmp_path)


@pytest.mark.parametrize("write", WRITERS)
def test_a_changed_byte_gives_our_error_or_images(write, tmp_path):
    path, rng, refused = write(tmp_path), np.random.default_rng(0), 0
    original = path.read_bytes()
    for place in [*range(48), *rng.integers(len(original), size=20)]:
        path.write_bytes(original[:place] + bytes([original[place] ^ 0xA5]) + original[place + 1 :])
        try:
            assert [image for _, image in content(tmp_path)] == IMAGES.tolist()
        except InputError as error:
            assert path.name in str(error)
            refused += 1
    assert refused > 20


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda lines: [lines[0], "2\t12", *lines[2:]], "no record starts at byte 12.* puts 2"),
        (lambda lines: lines[:4], "lists nothing after byte"),
        (lambda lines: [], "lists nothing after byte 0"),
        (lambda lines: [*lines, lines[2]], "lists the key 3 twice"),
        (lambda lines: [*lines[:2], "3", *lines[3:]], "line 3: expected `key offset`"),
    ],
)
def test_a_wrong_idx_is_named(change, message, tmp_path):
    idx = write_rec(tmp_path).with_suffix(".idx")
    idx.write_text("\n".join(change(idx.read_text().splitlines())))
    with pytest.raises(InputError, match=rf"train\.idx.*{message}"):
        open_identities(tmp_path)


def test_an_idx_as_windows_saves_it(tmp_path):
    idx = write_rec(tmp_path).with_suffix(".idx")
    idx.write_bytes(
        ("\ufeff" + "\r\n".join(idx.read_text().splitlines()[::-1]) + "\r\n\r\n").encode()
    )
    assert content(tmp_path) == WRITTEN


def test_a_corrupt_image_names_the_pack_and_record(new_run, tmp_path, capsys):
    write_rec(tmp_path, [*PNGS[:3], b"junk", *PNGS[4:]])
    assert "train.rec, record 4, is damaged" in new_run().fit(f"--data.root={tmp_path}").log
    write_rec(tmp_path, [*PNGS[:3], b"", *PNGS[4:]])
    message = refusal(new_run(name="empty").command(f"--data.root={tmp_path}"), capsys)
    assert "train.rec, record 4" in message
    assert "holds no image" in message


def test_a_file_can_be_the_root_and_must_be_when_there_are_two(tmp_path):
    write_without_idx(tmp_path).rename("a.rec")
    shutil.copy("a.rec", "b.rec")
    assert FaceDataModule("b.rec").num_classes == 3
    with pytest.raises(InputError, match=r"a\.rec, b\.rec"):
        open_identities(tmp_path)


def test_the_index_is_read_once_and_not_sent_to_workers(tmp_path, monkeypatch):
    labels = np.arange(5000) // 2500
    recordio.write_recordio(tmp_path / "train.rec", PNGS[:1] * 5000, labels, ["a", "b"])
    open_identities(tmp_path)
    monkeypatch.delattr(recordio, "_index")
    sent = pickle.dumps(FaceDataModule(tmp_path, image_size=8).split("train"))
    assert len(sent) < 2000
    assert pickle.loads(sent)[4999][1] == 1


@pytest.mark.parametrize("seed", range(5))
def test_the_magic_word_in_a_payload_survives(seed):
    rng = np.random.default_rng(seed)
    pieces = [recordio.MAGIC_BYTES, b"abcd", recordio.MAGIC_BYTES, b"x"]
    record = recordio.Record((5.0,), b"".join(pieces[i] for i in [0, *rng.integers(4, size=9)]))
    with Path("pack").open("w+b") as file:
        recordio.write_record(file, 1, record)
        file.seek(0)
        assert recordio.read_record(file) == record


def sha256(data):
    return hashlib.sha256(data).hexdigest()


@pytest.mark.realdata
def test_packs_that_mxnet_wrote(real_data):
    folder = real_data / "face/recordio"
    for name, pack in json.loads((folder / "expected.json").read_text()).items():
        records = sorted(pack["records"], key=lambda record: record["offset"])
        with (folder / name / "train.rec").open("rb") as file:
            for record in records:
                assert sha256(recordio.read_record(file).payload) == record["payload_sha256"]
        if name == "multipart_raw":
            continue
        found, images = open_identities(folder / name), [r for r in records if r["is_image"]]
        assert len(found.images) == pack["num_images"]
        for index, record in enumerate(images):
            assert int(found.names[found.labels[index]]) == np.ravel(record["label"])[0]
            assert found.images.read(index).mean((0, 1)) == pytest.approx(
                record["mean_rgb"], abs=0.1
            )


@pytest.mark.realdata
def test_tfrecords_and_ofrecords_that_others_wrote(real_data):
    for kind in ("ofrecord", "tfrecord"):
        found = open_identities(real_data / "face" / kind)
        expected = json.loads((real_data / "face" / kind / "expected.json").read_text())
        assert found.labels.tolist() == [record["label"] for record in expected]
        assert all(found.images.read(index).shape == (112, 112, 3) for index in range(6))
    assert [sha256(found.images.read(i).tobytes()) for i in range(6)] == [
        r["img_sha256"] for r in expected
    ]


@pytest.mark.parametrize("names", [("train", "train_2", "other"), ("a", "b", "val", "test_1")])
def test_all_packs_for_training_are_used_and_no_others(names, tmp_path):
    for name in names:
        write_tfrecord(tmp_path).rename(f"{name}.tfrecord")
    assert content(tmp_path) == 2 * WRITTEN
