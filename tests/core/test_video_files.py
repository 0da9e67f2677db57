"""Reading and writing videos, drawing on them, and finding pretrained files."""

import os
import resource
import signal
import struct
from pathlib import Path

import huggingface_hub
import numpy as np
import pytest

from lit_tasks.core import InputError, RunError
from lit_tasks.core.io.drawing import PALETTE, colour_of, draw_box, draw_caption
from lit_tasks.core.io.hub import pretrained_file
from lit_tasks.core.io.video import Video, video_writer
from tests.videos import counting, cut_off, images_of, patch_box, write_video


@pytest.mark.parametrize("name", ["a.mp4", "B.AVI", "concat:é %03d.mkv", os.fsdecode(b"\xff.mp4")])
def test_frames_come_in_rgb_with_their_numbers_and_times(name):
    frames = list(Video(write_video(name, counting(20))).frames(stride=3))
    assert [frame[:2] for frame in frames] == [(n, n / 10) for n in range(0, 20, 3)]
    for number, _, image in frames:
        np.testing.assert_allclose(image[8, 8], (255, 8 * number, 0), atol=9)


def test_the_rotation_tag_is_obeyed():
    path = write_video("a.mp4", counting(2))
    # The track's matrix, for a quarter turn clockwise.
    patch_box(path, b"tkhd", 40, 0, 2**16, 0, -(2**16), 0)
    image = images_of(path)[0]
    assert image.shape == (64, 48, 3)
    assert image[8, -8, 0] > 200 > 50 > image[8, 8, 0]


def test_dropped_frames_leave_gaps_in_time_and_are_no_fault():
    path = write_video("a.avi", counting(8))
    data = bytearray(path.read_bytes())
    # A recorder writes an empty chunk for each frame that it drops.
    starts = [
        n for n in range(data.index(b"movi"), data.index(b"idx1")) if data[n : n + 4] == b"00dc"
    ]
    for start in starts[2:5]:
        (size,) = struct.unpack_from("<I", data, start + 4)
        struct.pack_into("<I4sI", data, start + 4, 0, b"JUNK", size - 8)
    path.write_bytes(data.replace(b"idx1", b"JUNK"))
    assert [frame.time for frame in Video(path).frames()] == [0, 0.1, 0.5, 0.6, 0.7]


def test_a_trimmed_video_is_not_taken_for_a_cut_off_one():
    path = write_video("a.mp4", counting(30))
    patch_box(path, b"elst", 8, 1000)
    assert len(images_of(path)) < Video(path).length


@pytest.mark.parametrize("fill", [b"", b"\0"])
@pytest.mark.parametrize("name", ["a.avi", "a.mkv"])
def test_a_cut_off_video_gives_its_start_and_then_says_so(name, fill, capfd):
    noise = np.random.default_rng(0).integers(256, size=(40, 48, 64, 3), dtype=np.uint8)
    frames = []
    with pytest.raises(InputError, match="cut off after"):
        frames.extend(Video(cut_off(write_video(name, noise), fill)).frames())
    assert 20 < len(frames) < 40
    assert capfd.readouterr().err == ""


def test_a_video_without_its_index_is_refused_quietly(capfd):
    path = write_video("a.mp4", counting(9))
    path.write_bytes(path.read_bytes().partition(b"moov")[0])
    with pytest.raises(InputError, match="no frame can be decoded"):
        Video(path)
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize("fps", [29.97 / 7, 200 / 3, 0.25])
def test_a_written_video_has_its_rate_and_an_even_size(fps):
    with video_writer(Path("new/a%d.mp4"), fps) as write:
        for image in counting(4, (33, 51)):
            write(image)
    assert Video(Path("new/a%d.mp4")).fps == pytest.approx(fps, rel=1e-3)
    assert np.shape(images_of("new/a%d.mp4")) == (4, 34, 52, 3)


def test_a_video_that_does_not_fit_on_the_disk_is_an_error():
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    handler = signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, limits[1]))
    try:
        with pytest.raises(RunError, match="Free some"), video_writer(Path("a.mp4"), 10) as write:
            for image in np.random.default_rng(0).integers(256, size=(60, 128, 128, 3)):
                write(image.astype(np.uint8))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)


def test_labels_stay_in_the_picture_and_keep_their_letters():
    pictures = np.zeros((3, 60, 90, 3), np.uint8)
    for picture, name in zip(pictures, ("Юля", "Ива", "long " * 50), strict=True):
        draw_box(picture, (80, -20, 30, 60), colour_of(1), name)
        assert (picture[0, 75] == colour_of(1)).all()
        assert (picture[30, 80] == colour_of(1)).all()
    assert (pictures[0] != pictures[1]).any()
    draw_caption(pictures[0], os.fsdecode(b"\xff") + "\n李")
    gaps = np.linalg.norm(np.array(PALETTE)[:, None] - PALETTE, axis=2)
    assert np.sort(gaps)[:, 1].min() > 75


def test_a_pretrained_file_is_a_path_or_in_the_models_folder_or_downloaded(monkeypatch):
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", lambda *names: "|".join(names))
    monkeypatch.setenv("LIT_TASKS_MODELS", "models")
    assert pretrained_file("owner/repo/onnx/a.onnx") == Path("owner/repo|onnx/a.onnx")
    Path("models").mkdir()
    Path("models/a.onnx").touch()
    for source in ("owner/repo/onnx/a.onnx", "models/a.onnx"):
        assert pretrained_file(source) == Path("models/a.onnx")
    with pytest.raises(InputError, match="no file models/b"):
        pretrained_file("models/b.onnx")


def test_a_failed_download_names_the_way_round_it(monkeypatch):
    def offline(*_):
        raise ConnectionError

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", offline)
    with pytest.raises(InputError, match=r"could not be downloaded.*LIT_TASKS_MODELS"):
        pretrained_file("owner/repo/absent.onnx")
