"""What counts as a silhouette, and what the cache does when files change."""

import os
import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest

from lit_tasks import inference
from lit_tasks.core import InputError
from lit_tasks.gait import GaitDataModule
from lit_tasks.gait.formats.silhouettes import Conversion
from tests.released.inputs import RELEASED

MASK = np.zeros((160, 120), np.uint8)
MASK[80:150, 50:70] = MASK[90:110, 30:90] = 255


def frame_from(picture, suffix=".png"):
    for subject in "ab":
        Path(f"data/{subject}/nm/0").mkdir(parents=True, exist_ok=True)
        cv2.imwrite(f"data/{subject}/nm/0/1{suffix}", picture)
    clip = GaitDataModule("data", 0).split("train")[0][0][0].numpy()
    shutil.rmtree("data")
    return clip


def with_a_speck():
    speckled = MASK.copy()
    speckled[5, 60] = 255
    return speckled


@pytest.mark.parametrize(
    ("picture", "suffix"),
    [
        (MASK.clip(16, 235), ".png"),
        (MASK.clip(16, 235), ".jpg"),
        (
            MASK.clip(16, 235) + np.random.default_rng(0).integers(6, size=MASK.shape, dtype="u1"),
            ".png",
        ),
        (with_a_speck(), ".png"),
        (np.maximum(MASK // 2, with_a_speck() - MASK), ".png"),
        ((MASK > 0).astype(np.uint16), ".png"),
        (np.dstack([MASK * 0] * 3 + [MASK]), ".png"),
    ],
    ids=["video levels", "as JPEG", "with noise", "speck", "brighter speck", "16 bits", "cut-out"],
)
def test_a_mask_as_tools_write_it_gives_the_clean_ones_frame(picture, suffix):
    assert ((frame_from(picture, suffix) > 127) != (frame_from(MASK) > 127)).mean() < 0.04


def test_a_soft_edge_is_kept_as_it_is():
    soft = cv2.GaussianBlur(MASK, (3, 3), 0)
    cv2.imwrite("1.png", soft)
    assert np.array_equal(Conversion(160, align=False).frames_of(Path())[0][0, :, 20:140], soft)


@pytest.mark.parametrize("masked", [False, True])
def test_photos_are_no_silhouettes(masked, tiny):
    photo = cv2.resize(cv2.imread(str(tiny["face"] / "val/val-000/0.png")), MASK.shape[::-1])
    with pytest.raises(InputError, match="photos, not silhouettes"):
        frame_from(photo * (MASK[..., None] > 0) if masked else photo)


def test_a_single_frame_gets_no_answer(new_run, tiny):
    walk = shutil.copytree(tiny["gait"] / "001/nm-01/020", Path("in/whole"))
    Path("in/single").mkdir()
    shutil.copy(min(walk.iterdir()), "in/single")
    assert inference.predict(new_run("gait").fit().path(), "in", "out").inputs == 1
    assert "too few to show a walk. Give 5" in Path("out/unreadable.csv").read_text()


def test_only_a_changed_sequence_is_aligned_again_and_the_cache_stays_bounded(tiny, monkeypatch):
    monkeypatch.setenv("LIT_TASKS_CACHE", str(Path("cache").absolute()))
    frames = sorted(shutil.copytree(tiny["gait"], Path("data")).glob("*/*/*/001.png"))

    def clips_and_bytes():
        train = GaitDataModule("data", 3).split("train")
        (stored,) = Path("cache").rglob("frames.u8")
        return train.batch(range(len(train)))[0], stored.stat().st_size

    expected, size = clips_and_bytes()
    os.utime(frames[3], (1, 1))
    clips, grown = clips_and_bytes()
    assert clips.equal(expected)
    assert grown == size + 5 * 64**2
    for path in frames:
        os.utime(path, (2, 2))
    assert clips_and_bytes()[1] == size


def test_a_damaged_frame_costs_only_itself(tiny, caplog):
    root = shutil.copytree(tiny["gait"], Path("data"))
    (root / "001/nm-01/020/002.png").write_text("damaged")
    for _ in range(2):
        caplog.clear()
        train = GaitDataModule(root, 3).split("train")
        assert "002.png is damaged" in caplog.text
    assert [len(train[n][0]) for n in range(2)] == [4, 5]


def test_a_store_is_read_with_the_settings_that_it_records():
    settings = GaitDataModule(RELEASED / "gait_store").preprocessing
    assert (settings["frame_size"], settings["remove_specks"]) == (16, True)
