"""predict on videos, and on images in memory."""

import errno
import json
import shutil
import threading
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import torch
from lightning import Fabric
from PIL import Image

from lit_tasks import inference
from lit_tasks.classification.predictor import ClassPredictor
from lit_tasks.cli import main
from lit_tasks.core import InputError, RunError, frames
from lit_tasks.core.io.decoding import read_image
from lit_tasks.core.io.drawing import colour_of
from lit_tasks.core.io.images import resize, write_image
from lit_tasks.core.io.results import ResultFolder
from lit_tasks.core.io.video import Video
from lit_tasks.face.predictor import FacePredictor
from lit_tasks.inference import load_predictor
from tests.answers import table
from tests.support import Run, refusal
from tests.videos import counting, cut_off, images_of, write_video

EXACT = {"precision": "32-true", "accelerator": "cpu"}


@pytest.fixture(scope="module")
def models(tiny, tmp_path_factory):
    class Models(dict):
        def __missing__(self, task):
            run = Run(task, tiny[task], tmp_path_factory.mktemp("run")).fit()
            self[task] = run.path()
            return self[task]

    return Models()


@pytest.fixture
def clip(tiny):
    photos = sorted(tiny["classification"].glob("val/*/*"))
    return write_video("in/Clip.AVI", (resize(read_image(path), (48, 64)) for path in photos))


def test_a_frame_gets_the_row_that_it_would_get_as_a_photo(models, clip):
    write_image(Path("in/still.png"), images_of(clip)[6])
    main(["predict", f"--ckpt_path={models['classification']}", "--input=in", "--output=out",
          "--stride=3", "--precision=32-true"])  # fmt: skip
    rows = table(Path("out"))
    assert [list(row.values())[:3] for row in rows] == [
        *(["Clip.AVI", str(n), str(n / 10)] for n in range(0, 16, 3)),
        ["still.png", "", ""],
    ]
    chances = [float(row["probability_1"]) for row in rows]
    assert chances[2] == pytest.approx(chances[-1], abs=2e-6)
    assert len(set(chances)) > 3
    (labelled,) = Path("out/overlays").glob("[!.]*")
    assert Video(labelled).fps == pytest.approx(10 / 3, rel=1e-3)
    names = inference.load(models["classification"]).names
    for picture, row in zip(images_of(labelled), rows[:-1], strict=True):
        np.testing.assert_allclose(picture[1, 8], colour_of(names.index(row["class_1"])), atol=50)
        source = resize(images_of(clip)[int(row["frame"])], picture.shape[:2])
        assert np.abs(picture[30:-30] - source[30:-30].astype(int)).mean() < 6


def test_poses_of_a_video_carry_their_frame_and_time(models, clip):
    inference.predict(models["pose"], clip, "out", stride=8)
    poses = json.loads(Path("out/results.json").read_text())
    assert [(pose["frame"], pose["time"]) for pose in poses] == [(0, 0), (8, 0.8)]
    assert len(images_of("out/overlays/Clip.AVI.mp4")) == 2


def test_a_cut_off_video_keeps_its_rows_and_is_listed(models, clip, caplog):
    cut_off(clip)
    Path("in/empty.mp4").touch()
    done = inference.predict(models["face"], "in", "out")
    assert (done.inputs, done.unreadable) == (1, 2)
    count = len(table(Path("out")))
    assert 5 < count < 16
    assert (
        len(np.load("out/embeddings.npy")) == len(images_of("out/overlays/Clip.AVI.mp4")) == count
    )
    assert [row["path"] for row in table(Path("out"), "unreadable.csv")] == [clip.name, "empty.mp4"]
    assert "cut off after" in caplog.text
    seen = []
    with pytest.raises(InputError, match="cut off after"):
        seen.extend(load_predictor(models["face"]).stream(clip))
    assert len(seen) == count


def test_labelled_videos_are_no_input_and_replace_no_file_of_the_users(models, clip, capsys):
    for _ in range(2):
        assert inference.predict(models["classification"], "in", "in").inputs == 1
    mine = write_video("out/overlays/Clip.AVI.mp4", counting(2))
    command = ["predict", f"--ckpt_path={models['classification']}", "--input=in", "--output=out"]
    assert "files of yours" in refusal(command, capsys)
    assert "stride is 0" in refusal([*command, "--stride=0"], capsys)
    main([*command, "--overlays=false"])
    assert len(images_of(mine)) == 2


def test_a_run_that_fails_leaves_no_labelled_video(models, clip, monkeypatch):
    monkeypatch.setattr(ClassPredictor, "write", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        inference.predict(models["classification"], "in", "out")
    assert not list(Path("out").iterdir())


def test_ranks_take_whole_videos_by_their_frames(models, clip):
    for name in "xyz":
        write_video(f"in/{name}.mp4", counting(5))
    model, shares = load_predictor(models["classification"]), []
    for rank in range(2):
        with (folder := ResultFolder(Path("out"), rank, 2)).held():
            model._predict_share(model.listed(Path("in")), folder, None, 1)
            shares.append([row[0] for row in folder.lines("records")])
    assert shares == [[clip.name] * 16, [f"{name}.mp4" for name in "xxxxxyyyyyzzzzz"]]


class Crowd(FacePredictor):
    """Frame n has n % 4 subjects, and all answers wait for the end of their video."""

    def follow(self, frames):
        for frame in frames:
            frame.subjects *= frame.number % 4
            yield frame

    def answer(self, subjects):
        self.sizes.append(len(subjects))
        return super().answer(subjects)

    def refine(self, frames):
        held = list(frames)
        assert len({frame.source for frame in held}) == 1
        assert not any(frame.nbytes for frame in held)
        yield from held


@pytest.mark.parametrize("size", [2, 64])
def test_a_frame_has_any_number_of_subjects_and_batches_cross_videos(size, models, clip):
    shutil.copy(clip, "in/twin.avi")
    crowd = Crowd(inference.load(models["face"]))
    crowd.sizes = []
    crowd.run(Path("in"), Path("out"), Fabric(**EXACT), size)
    numbers = [int(row["frame"]) for row in table(Path("out"))]
    assert numbers == [n for n in range(16) for _ in range(n % 4)] * 2
    assert max(crowd.sizes) == min(size, 48)
    alone = load_predictor(models["face"], **EXACT)(clip)
    expected = [alone[number].answers[0].embedding for number in numbers]
    np.testing.assert_allclose(np.load("out/embeddings.npy"), expected, atol=1e-5)
    assert len(images_of("out/overlays/twin.avi.mp4")) == 16


def test_frames_that_wait_take_bounded_memory(models, monkeypatch):
    one = 480 * 640 * 3
    monkeypatch.setattr(frames, "MAX_WAITING_BYTES", 3 * one)
    write_video("long.mp4", counting(100, (480, 640)))
    model = load_predictor(models["classification"])
    tracemalloc.start()
    try:
        assert sum(1 for _ in model.stream("long.mp4")) == 100
        assert one < tracemalloc.get_traced_memory()[1] < 25 * one
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("task", ["classification", "face", "pose"])
def test_arrays_pil_images_and_paths_get_the_same_answers(task, models, clip):
    image = images_of(clip)[3]
    write_image(Path("a.png"), image)
    turned = Image.fromarray(np.rot90(image))
    turned.getexif()[0x0112] = 6
    turned.save("turned.png", exif=turned.getexif())
    model, before = load_predictor(models[task], **EXACT), set(Path().rglob("*"))
    opaque = Image.fromarray(image).convert("RGBA")
    found = model(["a.png", image, image[None], opaque, Image.open("turned.png")])
    found += [*model(image), model(clip, stride=3)[1]]
    assert [one[:3] for one in found] == [
        (Path("a.png"), None, None),
        *[(None,) * 3] * 5,
        (clip, 3, 0.3),
    ]
    numbers = [one.answers[0][task == "classification"] for one in found]
    np.testing.assert_allclose(numbers, [numbers[0]] * 7, atol=1e-2)
    assert set(Path().rglob("*")) == before


def test_a_loaded_model_names_faces_and_walkers(models, tiny):
    model = load_predictor(models["face"], gallery=tiny["face"] / "val", threshold=0.5, **EXACT)
    for prediction in model.stream(read_image(tiny["face"] / "val/val-001/0.png")):
        assert not torch.is_inference_mode_enabled()
        assert prediction.answers[0][1:4] == (
            "val-001",
            pytest.approx(1, abs=1e-5),
            "val-001/0.png",
        )
    model = load_predictor(models["gait"], gallery=str(tiny["gait"]), threshold=1e9, **EXACT)
    ((*_, (walker,)),) = model(min(tiny["gait"].glob("002/*/*")))
    assert walker.identity == walker.nearest[0].identity == "002"


@pytest.mark.parametrize(
    ("given", "named"),
    [
        (np.zeros((8, 8, 3)), "float64"),
        (np.zeros((3, 8, 8), np.uint8), "Give uint8 RGB"),
        (5, "not int"),
    ],
)
def test_what_is_no_image_is_refused(given, named, models):
    with pytest.raises(InputError, match=named):
        load_predictor(models["classification"])(given)


def test_one_image_starts_no_thread(models, clip, monkeypatch):
    model, image = load_predictor(models["classification"], **EXACT), images_of(clip)[0]
    expected = model([image, image])[0].answers[0]
    monkeypatch.setattr(threading.Thread, "start", lambda _: pytest.fail("A thread was started."))
    assert model(image)[0].answers[0].probabilities == pytest.approx(expected[1], abs=1e-5)
    Path("bad.png").write_text("damaged")
    with pytest.raises(InputError, match=r"bad\.png is damaged"):
        model("bad.png")


def test_the_net_runs_on_while_results_are_written_but_not_far(models, monkeypatch):
    write_video("long.mp4", counting(40, (48, 64)))
    model, batches = load_predictor(models["classification"], batch_size=2), []
    answer, ahead = model.answer, threading.Event()

    def counted(subjects):
        batches.append(len(subjects))
        if len(batches) == 3:
            ahead.set()
        return answer(subjects)

    def failing(*_):
        assert ahead.wait(30)
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(model, "answer", counted)
    monkeypatch.setattr(model, "draw", failing)
    with pytest.raises(RunError, match="No space left"):
        model.run(Path("long.mp4"), Path("out"), model.fabric)
    assert len(batches) < 6
    assert not list(Path("out").iterdir())
