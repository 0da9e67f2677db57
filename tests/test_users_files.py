"""Files as people really have them give the clean result, or a message that names the cause."""

import gzip
import io
import json
import os
import pickle
import shutil
import struct
import sys
import unicodedata
import zlib
from pathlib import Path

import numpy as np
import pytest
from PIL import ExifTags, Image

from lit_tasks.classification import ClassificationDataModule
from lit_tasks.classification.formats.idx import read_idx
from lit_tasks.cli import main
from lit_tasks.core import InputError
from lit_tasks.core.data import loaders
from lit_tasks.core.io import pickles
from lit_tasks.core.io.decoding import decode_image, decode_pixels, read_image
from lit_tasks.core.io.images import encode_image, write_image
from lit_tasks.face.alignment import TEMPLATE
from lit_tasks.face.formats.landmarks import read_landmarks
from lit_tasks.gait.formats import tree
from lit_tasks.gait.formats.pickles import read_frames
from lit_tasks.gait.formats.silhouettes import Conversion
from lit_tasks.pose.formats.boxes import BoxFile
from tests.support import REPO, TASKS, assert_identical, finish, refusal, start
from tests.test_reuse import small_data

# Four flat colours, which survive JPEG and a palette.
PICTURE = np.array([[[200, 40, 40], [40, 200, 40]], [[40, 40, 200], [220, 220, 220]]], np.uint8)
PICTURE = PICTURE.repeat(32, 0).repeat(48, 1)
GREY = np.array(Image.fromarray(PICTURE).convert("L"))
MODES = {
    "jpg": ["RGB", "L", "CMYK"],
    "png": ["RGB", "L", "LA", "P", "RGBA", "I;16"],
    "bmp": ["RGB", "L", "P", "RGBA"],
    "pgm": ["L", "I;16"],
    "tif": ["RGB", "L", "P", "RGBA", "CMYK", "I;16"],
    "webp": ["RGB", "L", "RGBA"],
}


def assert_alike(found, expected):
    assert found.shape == expected.shape
    assert np.abs(found.astype(int) - expected).mean() < 4


@pytest.mark.parametrize(("suffix", "mode"), [(s, m) for s in MODES for m in MODES[s]])
def test_every_mode_of_every_format_gives_its_colours(suffix, mode):
    picture = Image.fromarray(PICTURE).convert(
        mode.replace("I;16", "L"), palette=Image.Palette.ADAPTIVE
    )
    (Image.fromarray(GREY * np.uint16(257)) if mode == "I;16" else picture).save(f"a.{suffix}")
    expected = np.dstack([GREY] * 3) if mode[0] in "LI" else PICTURE
    assert_alike(read_image(Path(f"a.{suffix}")), expected)
    grey, _ = decode_pixels(Path(f"a.{suffix}").read_bytes(), "a", grey=True)
    assert_alike(grey // 257 if mode == "I;16" else grey, GREY[..., None])


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "webp"])
def test_an_exif_rotation_is_undone(suffix):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    Image.fromarray(np.rot90(PICTURE)).save(f"a.{suffix}", exif=exif)
    assert_alike(read_image(Path(f"a.{suffix}")), PICTURE)


@pytest.mark.parametrize("form", ["JPEG", "PNG", "BMP", "PPM", "TIFF", "WEBP"])
def test_a_cut_image_is_refused_and_an_altered_one_never_crashes(form):
    rng, file = np.random.default_rng(0), io.BytesIO()
    Image.fromarray(rng.integers(256, size=(40, 40, 3), dtype=np.uint8)).save(file, form)
    data = file.getvalue()
    whole = decode_image(data, "a")
    for length in rng.integers(len(data), size=60):
        assert_right_or_refused(lambda n=length: decode_image(data[:n], "a"), whole)
    for changed in altered(data[:200], rng, 100):
        assert_right_or_refused(
            lambda head=changed: decode_image(head + data[200:], "a").dtype, np.uint8
        )


def test_a_jpeg_that_ends_in_zeros_is_damaged_but_one_with_a_trailer_is_not():
    data = encode_image(
        np.random.default_rng(0).integers(256, size=(40, 40, 3), dtype="u1"), ".jpg"
    )
    np.testing.assert_equal(decode_image(data + bytes(900), "a"), decode_image(data, "a"))
    with pytest.raises(InputError, match="damaged"):
        decode_image(data[:-900] + bytes(900), "a")


@pytest.mark.parametrize("white", [15, 255, 1023, 65535])
def test_a_pgms_own_white_is_white(white):
    values = np.array([0, white // 3, white], ">u2" if white > 255 else "u1")
    image = decode_image(f"P5 3 1 {white}\n".encode() + values.tobytes(), "a")
    assert image[..., 0].ravel().tolist() == [0, 85, 255]


def altered(data, rng, count):
    for place, value in zip(
        rng.integers(len(data), size=count), rng.integers(256, size=count), strict=True
    ):
        yield data[:place] + bytes([value]) + data[place + 1 :]


def assert_right_or_refused(read, expected):
    try:
        found = read()
    except InputError:
        return
    np.testing.assert_equal(found, expected)


def test_an_altered_idx_file_gives_its_data_or_our_error():
    array, path = np.arange(120, dtype=np.uint8).reshape(2, 6, 10), Path("a.gz")
    data = gzip.compress(struct.pack(">4I", 0x803, *array.shape) + array.tobytes())
    for changed in altered(data, np.random.default_rng(0), 300):
        path.write_bytes(changed)
        assert_right_or_refused(lambda: read_idx(path), array)


@pytest.mark.parametrize(
    ("read", "content"),
    [
        (
            lambda path: read_landmarks(path, Path()),
            b"a.jpg 1 2 3 4 5 6 7 8 9 10\nb.jpg 1 2 3 4 5 6 7 8 9 10\n",
        ),
        (BoxFile, json.dumps([{"image_id": 1, "bbox": [1, 2, 3, 4], "score": 1}]).encode()),
        (lambda path: ClassificationDataModule(path).names, b"path,label\na.jpg,cat\nb.jpg,dog\n"),
        (read_frames, pickle.dumps(np.full((2, 3, 4), 255, np.uint8))),
    ],
    ids=["landmarks", "boxes", "labels", "pickle"],
)
def test_a_cut_or_altered_file_raises_no_error_but_ours(read, content):
    Path("a.jpg").touch(), Path("b.jpg").touch()
    path, refused = Path("file.csv"), 0
    for changed in [
        *altered(content, np.random.default_rng(0), 400),
        *(content[:n] for n in range(len(content))),
    ]:
        path.write_bytes(changed)
        try:
            read(path)
        except InputError as error:
            refused += 1
            assert "file.csv" in str(error)
    assert refused > 100


def batches(task, root):
    data = small_data(task, root)
    return list(data.train_dataloader()), list(data.val_dataloader())


@pytest.mark.parametrize("task", TASKS)
def test_a_cluttered_linked_read_only_folder_gives_the_clean_batches(task, tiny, tmp_path):
    root = shutil.copytree(tiny[task], tmp_path / "mes données (2)")
    images = sorted(root.rglob("*.png")) + sorted(root.rglob("*.jpg"))
    for folder in [root, *(path for path in root.rglob("*") if path.is_dir())]:
        for name in (
            ".DS_Store",
            "._1.png",
            "._train.json",
            "Thumbs.db",
            "notes.txt",
            "__MACOSX/1.png",
            ".ipynb_checkpoints/1.png",
        ):
            (folder / name).parent.mkdir(exist_ok=True)
            (folder / name).write_bytes(b"\0\5\26\7")
        (folder / "loop").symlink_to(root)
    for path in (images[0], images[-1].parent):
        path.symlink_to(shutil.move(path, tmp_path / f"elsewhere-{path.name}"))
    for path in images[1:4] * (task != "pose"):
        path.rename(path.with_suffix(path.suffix.upper()))
    for path in root.glob("annotations/[!.]*.json"):
        document = json.loads(path.read_text())
        for image in document["images"]:
            image["file_name"] = image["file_name"].replace("/", "\\")
        path.write_text(json.dumps(document, indent=1), "utf-8-sig", newline="\r\n")
    folders = [Path(folder) for folder, _, _ in os.walk(root)]
    times = [folder.stat().st_mtime_ns for folder in folders]
    for folder in folders:
        folder.chmod(0o555)
    assert_identical(batches(task, root), batches(task, tiny[task]))
    assert [folder.stat().st_mtime_ns for folder in folders] == times


def test_accents_match_however_the_system_stored_them(caplog):
    for split, form in (("train", "NFC"), ("val", "NFD")):
        for name in ("café", "thé"):
            write_image(Path(split, unicodedata.normalize(form, name), "1.png"), PICTURE)
    Path("train/empty").mkdir()
    assert ClassificationDataModule(".").split("val").labels.tolist() == [0, 1]
    assert "no images: empty" in caplog.text


def test_a_config_saved_on_windows_gives_the_clean_run(new_run, tiny):
    shutil.copytree(tiny["face"], "my data/faces")
    text = (REPO / "configs/face/demo.yaml").read_text().replace("lr: 0.01", "lr: 1e-2")
    text = text.replace("0.05}", "5e-2}").replace('":synthetic:"', "my data\\faces")
    Path("saved.yaml").write_text(f"\n{text}\n\n", "utf-8-sig", newline="\r\n")
    clean, saved = new_run().fit(), new_run(name="saved")
    main(["fit", "--config=saved.yaml", *saved.command()[3:]])
    assert_identical(saved.checkpoint()["state_dict"], clean.checkpoint()["state_dict"])


@pytest.mark.parametrize("command", ["fit", "inspect"])
@pytest.mark.parametrize(
    ("content", "problem"),
    [
        ("# café".encode("cp1252"), " is not UTF-8"),
        ("data: {}".encode("utf-16"), " is not UTF-8"),
        ("data: {}".encode("utf-16-le"), " is not UTF-8"),
        (b"data:\n\troot: x", ", line 2"),
    ],
)
def test_a_config_that_cannot_be_read_is_named(command, content, problem, capsys):
    Path("mine.yaml").write_bytes(content)
    assert f"mine.yaml{problem}" in refusal([command, "--config=mine.yaml"], capsys)


def keep_only(folder, pattern, count):
    for path in sorted(folder.glob(pattern))[count:]:
        shutil.rmtree(path) if path.is_dir() else path.unlink()


@pytest.mark.parametrize("task", TASKS)
def test_fewer_samples_than_a_batch_train(task, new_run):
    # For gait that is also fewer subjects than P.
    assert new_run(task).fit("--data.batch_size=54", "--trainer.max_steps=2").metrics["step"] == 2


@pytest.mark.parametrize("task", ["classification", "face"])
def test_two_labels_with_one_image_each_train(task, new_run, tiny):
    root = shutil.copytree(tiny[task] / "train", Path("data"))
    keep_only(root, "*", 2)
    for folder in root.iterdir():
        keep_only(folder, "*", 1)
    run = new_run(task).fit("--data.root=data")
    assert run.metrics == {"step": 4}
    assert "no validation split" in run.log


def test_a_batch_of_one_face_says_why_not(new_run, capsys):
    assert "raise batch_size" in refusal(new_run().command("--data.batch_size=1"), capsys)


def damaged_copy(root, count, pattern="train/*/*.png"):
    copy = shutil.copytree(root, Path("data"))
    damaged = sorted(copy.glob(pattern))[:count]
    for path in damaged:
        path.write_bytes(path.read_bytes()[:60])
    return damaged


@pytest.mark.parametrize(
    ("task", "pattern", "args"),
    [
        ("classification", "train/*/*.png", []),
        ("classification", "train/*/*.png", ["--data.min_crop_area=0.5", "--data.cache_side=24"]),
        ("face", "train/*/*.png", ["--data.num_workers=1"]),
        ("pose", "images/**/*train*.*", []),
        ("pose", "images/**/*train*.*", ["--data.cache_crops=true"]),
    ],
)
def test_a_damaged_training_image_is_named_and_counted(task, pattern, args, new_run, tiny):
    damaged = damaged_copy(tiny[task], 2, pattern)
    run = new_run(task, "--data.root=data", "--trainer.val_check_interval=17", *args).fit(
        "--trainer.max_steps=17"
    )
    listed = (run.folder / "unreadable.txt").read_text().splitlines()
    assert sorted(line.split()[0] for line in listed) == list(map(str, damaged))
    assert run.metrics["step"] == 17
    assert "Unreadable samples: 2" in run.log


def test_past_a_few_damaged_files_the_run_stops(new_run, tiny, capsys):
    damaged_copy(tiny["face"], 6)
    message = refusal(new_run().command("--data.root=data", "--trainer.max_steps=8"), capsys)
    assert "is damaged" in message
    assert "6, which is too many of 48" in message


def test_one_fault_in_millions_is_no_large_share_but_a_bad_disk_is():
    tally, batch = loaders.Unreadable(5_000_000), [range(128)]
    assert tally.note(batch, {n: f"fault {n}" for n in range(100)}) is batch
    with pytest.raises(InputError, match="101"):
        tally.note(batch, {100: "one more"})


@pytest.mark.slow
def test_a_fault_on_another_rank_ends_the_run_with_its_message(new_run, tiny):
    second_rank = [draw.sample for draw in small_data("face", tiny["face"]).train_sampler(2, 1)]
    shutil.copytree(tiny["face"], "data")
    for sample in second_rank[:6]:
        damaged = Path(small_data("face", "data").split("train").name_of(sample))
        damaged.write_text("no image")
    process = new_run().start("--data.root=data", "--data.batch_size=8", "--trainer.devices=2")
    output = process.communicate(timeout=200)[0]
    assert process.returncode != 0
    assert "which is too many" in output
    assert "Traceback" not in output, output


def test_a_damaged_validation_split_stops_the_run_before_its_first_step(new_run, tiny, capsys):
    damaged = damaged_copy(tiny["face"], 6, "val/val-002/*.png")
    run = new_run("face", "--data.root=data", "--data.eval_batch_size=2")
    assert any(str(path) in refusal(run.command(), capsys) for path in damaged)
    assert not run.path().exists()


def test_sequences_and_pickles_past_their_limits_are_refused(tiny, monkeypatch):
    monkeypatch.setattr(tree, "MAX_FRAMES", 4)
    Path("a.pkl").write_bytes(pickle.dumps([np.zeros((4, 4), np.uint8)] * 5))
    with pytest.raises(InputError, match="5 frames, over 4"):
        read_frames(Path("a.pkl"))
    with pytest.raises(InputError, match="5 frames, over 4"):
        Conversion(32).frames_of(next(tiny["gait"].glob("*/*/*")))
    os.truncate("a.pkl", pickles.MAX_PICKLE_BYTES + 1)
    with pytest.raises(InputError, match="over 2 GiB"):
        read_frames(Path("a.pkl"))


UNDER_A_CAP = """
import resource, sys
from pathlib import Path
from lit_tasks.classification.formats.idx import read_idx
from lit_tasks.core import InputError
from lit_tasks.core.io.decoding import read_image
from lit_tasks.face.formats.layout import open_identities
from lit_tasks.gait.formats.pickles import read_frames
used = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used + 2**28,) * 2)
readers = read_image, read_idx, open_identities, read_frames, read_frames
for read, name in zip(readers, sys.argv[1:]):
    try:
        read(Path(name))
    except InputError as error:
        print(error, isinstance(error.__cause__, MemoryError))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_files_that_claim_huge_sizes_are_refused_without_making_room():
    def chunk(kind, data):
        return (
            struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))
        )

    header = chunk(b"IHDR", struct.pack(">2I5B", 30_000, 30_000, 8, 2, 0, 0, 0))
    files = {
        "a.png": b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", zlib.compress(bytes(10**6))),
        "idx": struct.pack(">4I", 0x803, 10**6, 1000, 1000),
        "part-0": struct.pack("<q", 2**40),
        "long.pkl": b"\x80\x04\x8e" + struct.pack("<Q", 2**40),
        "slots.pkl": b"\x80\x02]r" + struct.pack("<I", 2**30) + b".",
    }
    for name, content in files.items():
        Path(name).write_bytes(content)
    lines = finish(start([sys.executable, "-c", UNDER_A_CAP, *files])).splitlines()
    assert [line.split()[0].strip(",") for line in lines] == list(files)
    assert "178,956,970 pixels" in lines[0]
    assert all(line.endswith("False") for line in lines)


@pytest.mark.parametrize(
    "empty", ["NA", "#N/A", "nan", "NaN", "null", "NULL", "<NA>", "n/a", "#VALUE!"]
)
def test_a_tools_word_for_no_value_is_no_class(empty):
    for name in "abc":
        write_image(Path(f"{name}.png"), PICTURE)
    Path("labels.csv").write_text(f"a.png,cat\nb.png,none\nc.png,{empty}\n")
    with pytest.raises(InputError, match=r"line 3: c\.png has no label"):
        ClassificationDataModule("labels.csv").setup("fit")


@pytest.mark.parametrize(
    ("header", "order"),
    [
        ("file,x1,x2,x3,x4,x5,y1,y2,y3,y4,y5", [0, 2, 4, 6, 8, 1, 3, 5, 7, 9]),
        ("file,y5,y4,y3,y2,y1,x5,x4,x3,x2,x1", [9, 7, 5, 3, 1, 8, 6, 4, 2, 0]),
        ("file,y1,x1,y2,x2,y3,x3,y4,x4,y5,x5", [1, 0, 3, 2, 5, 4, 7, 6, 9, 8]),
        (
            ",".join(f"{p}_{a}" for p in ("lefteye", "righteye", "nose", "lm", "rm") for a in "xy"),
            range(10),
        ),
    ],
)
def test_landmarks_follow_their_header(header, order):
    row = ",".join(["a.jpg", *map(str, TEMPLATE.ravel()[order])])
    Path("points.csv").write_text(f"{header}\n{row}\n")
    (points,) = read_landmarks(Path("points.csv")).values()
    assert np.array_equal(points, TEMPLATE)


def test_landmarks_that_form_no_faces_are_refused():
    Path("points.csv").write_text(",".join(["a.jpg", *map(str, TEMPLATE.T.ravel())]))
    with pytest.raises(InputError, match="do not form faces"):
        read_landmarks(Path("points.csv"))
