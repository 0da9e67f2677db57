"""Pixels come out as a viewer shows them, on one scale for a whole data set."""

from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
from PIL import Image, ImageOps

from lit_tasks import inference
from lit_tasks.classification import ClassificationDataModule
from lit_tasks.cli import main
from lit_tasks.core import InputError
from lit_tasks.core.io.decoding import read_image
from lit_tasks.face import FaceDataModule
from lit_tasks.pose import PoseDataModule
from lit_tasks.pose.formats.photos import read_header
from tests.support import refusal

PICTURE = np.zeros((32, 48, 3), np.uint8)
PICTURE[:16, :16, 0], PICTURE[16:, 16:, 2] = 220, 220


def assert_alike(found, expected):
    assert found.shape == expected.shape
    assert np.abs(found.astype(int) - expected).mean() < 4


@pytest.mark.parametrize("suffix", ["png", "webp", "tif", "avif", "gif"])
@pytest.mark.parametrize("ink", [0, 255])
def test_ink_on_transparency_shows(suffix, ink):
    drawing = np.zeros((32, 32, 4), np.uint8)
    drawing[8:24, 8:16] = ink, ink, ink, 255
    Image.fromarray(drawing).save(f"a.{suffix}")
    expected = np.where(drawing[..., 3:], ink, 255 - ink).repeat(3, 2)
    assert_alike(read_image(Path(f"a.{suffix}")), expected)


def test_a_faint_halo_does_not_decide_the_background():
    drawing = np.full((32, 32, 4), (255, 255, 255, 2), np.uint8)
    drawing[8:24, 8:16] = 0, 0, 0, 255
    Image.fromarray(drawing).save("a.png")
    assert_alike(read_image(Path("a.png")), drawing[..., :3])


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tif", "avif"])
@pytest.mark.parametrize("tag", range(1, 9))
@pytest.mark.parametrize("alpha", [False, True])
def test_every_format_is_turned_by_its_tag_or_left_as_stored(suffix, tag, alpha):
    stored, exif = Image.fromarray(PICTURE), Image.Exif()
    exif[274] = tag
    saved = stored.convert("RGBA") if alpha and suffix != "jpg" else stored
    finest = (
        {"quality": 95, "subsampling": "4:4:4"} if suffix in ("jpg", "avif") else {"lossless": True}
    )
    saved.save(path := Path(f"a.{suffix}"), exif=exif.tobytes(), **finest)
    stored.getexif()[274] = tag
    assert_alike(read_image(path), np.array(ImageOps.exif_transpose(stored)))
    assert_alike(read_image(path, upright=False), PICTURE)
    assert read_header(path) == (32, 48, tag)


def with_16_bits(source, target, top):
    """A copy of some data whose images run up to ``top``."""
    for path in (path for path in source.rglob("*") if path.is_file()):
        copy = target / path.relative_to(source)
        copy.parent.mkdir(parents=True, exist_ok=True)
        if path.suffix in (".png", ".jpg"):
            deep = cv2.imread(str(path)).astype(np.uint16) * ((top + 1) // 256)
            cv2.imwrite(str(copy.with_suffix(".png")), deep)
        else:
            copy.write_text(path.read_text().replace(".jpg", ".png"))
    return target


@pytest.mark.parametrize("top", [255, 4095, 65535])
@pytest.mark.parametrize(
    ("task", "kind"),
    [
        ("classification", ClassificationDataModule),
        ("face", FaceDataModule),
        ("pose", PoseDataModule),
    ],
)
def test_16_bit_files_give_the_batches_of_8_bit_ones(task, kind, top, tiny):
    deep, plain = (
        kind(root, image_size=32)
        for root in (with_16_bits(tiny[task], Path("deep"), top), tiny[task])
    )
    assert deep.preprocessing["white_level"] == top
    torch.testing.assert_close(list(deep.val_dataloader()), list(plain.val_dataloader()))


def test_a_hot_pixel_does_not_set_the_white_level(tiny):
    root = with_16_bits(tiny["classification"], Path("deep"), 4095)
    for path in root.rglob("*.png"):
        pixels = cv2.imread(str(path), cv2.IMREAD_UNCHANGED)
        pixels[3, 5] = 65535
        cv2.imwrite(str(path), pixels)
    data = ClassificationDataModule(root, 32)
    assert data.preprocessing["white_level"] == 4095
    assert data.split("val")[0][0][:, 3, 5].tolist() == [255] * 3


def test_predict_keeps_the_scale_of_training_for_a_dark_file(new_run, tiny):
    root = with_16_bits(tiny["face"], Path("deep"), 4095)
    run = new_run("face").fit(f"--data.root={root}")
    Path("in").mkdir()
    cv2.imwrite("in/8.png", PICTURE // 8)
    cv2.imwrite("in/16.png", (PICTURE // 8).astype(np.uint16) * 16)
    cv2.imwrite("in/too bright.png", np.full((8, 8), 60_000, np.uint16))
    assert inference.predict(run.path(), "in", "out").unreadable == 1
    assert np.array_equal(*np.load("out/embeddings.npy"))
    assert "white is 4095" in Path("out/unreadable.csv").read_text()


def test_a_12_bit_file_is_not_taken_for_a_black_one():
    cv2.imwrite("a.png", PICTURE.astype(np.uint16) * 16)
    with pytest.raises(InputError, match=r"data\.white_level"):
        read_image(Path("a.png"))


def test_a_good_file_of_another_kind_is_called_what_it_is(new_run, capsys):
    run = new_run("classification").fit()
    main(["export", f"--ckpt_path={run.path()}", "--output=model.onnx"])
    Path("clip.mp4").write_bytes(b"\0\0\0 ftypisom")
    Path("a.csv").write_text("a,b\n")
    cv2.imwrite("floats.tif", PICTURE.astype(np.float32))
    for option, kind in {
        "--input=clip.mp4": "is a video",
        "--input=a.csv": "is a table",
        "--input=floats.tif": "floating-point",
        "--input=model.onnx": "is an ONNX model",
        "--ckpt_path=a.csv": "is a table",
    }.items():
        command = ["predict", f"--ckpt_path={run.path()}", "--input=.", "--output=out", option]
        message = refusal(command, capsys)
        assert kind in message
        assert "damaged" not in message
