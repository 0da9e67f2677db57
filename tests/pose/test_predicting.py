"""People found and followed, and the files of predicted poses."""

import csv
import json
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
from torch import nn
from torchvision import models

from lit_tasks import inference
from lit_tasks.core import InputError
from lit_tasks.core.frames import Frame
from lit_tasks.core.io.decoding import read_image
from lit_tasks.core.io.images import write_image
from lit_tasks.pose import Pose, PoseEstimation, overlays, results
from lit_tasks.pose.formats import mpii
from lit_tasks.pose.pictures import DISTINCT_MARKS
from lit_tasks.pose.skeleton import COCO_SIGMAS, is_human
from lit_tasks.pose.smoothing import smoothed
from tests.answers import table
from tests.videos import images_of, write_video

NAMES = ["shoulder", "elbow", "wrist"]
EXACT = {"precision": "32-true", "accelerator": "cpu"}


def spotter(whole_frames=False, categories=("person",)):
    """A model whose keypoints are the reddest, greenest and bluest spots, with peaks above 1."""
    net = nn.Sequential(nn.AvgPool2d(5, 1, 2), nn.Conv2d(3, 3, 1, bias=False))
    net[1].weight.data = 3 * torch.eye(3)[..., None, None]
    module = PoseEstimation(net, 3, normalize=False)
    module.names = NAMES
    module.preprocessing = {"size": (32, 32), "category_names": list(categories)}
    module.preprocessing |= {"whole_frames": whole_frames, "smallest_subject": 0.3}
    return module


def scene(*lefts):
    """Grey figures of 30 x 60, each with three spots down its middle."""
    image = np.zeros((100, 320, 3), np.uint8)
    for left in lefts:
        image[20:80, left : left + 30] = 60
        for top, colour in zip((30, 50, 70), np.eye(3) * 255, strict=True):
            cv2.circle(image, (left + 15, top), 4, colour.tolist(), cv2.FILLED)
    return image


@pytest.fixture
def detections(monkeypatch):
    """In place of torchvision's detectors, one that boxes what is bright. It counts its calls."""
    calls = []

    class Bright(nn.Module):
        def forward(self, images):
            calls.append(1)
            stats = cv2.connectedComponentsWithStats((images[0].amax(0) > 0.15).byte().numpy())[2]
            boxes = torch.tensor(stats[1:][stats[1:, 4] > 500, :4]).float()
            boxes[:, 2:] += boxes[:, :2]
            ones = torch.ones(len(boxes))
            return [{"boxes": boxes, "labels": ones, "scores": ones}]

    monkeypatch.setattr(models, "get_model", lambda *_, **__: Bright())
    return calls


def deeplabcut_rows(name):
    with Path("out/deeplabcut_csv", name).open() as file:
        return list(csv.reader(file))


@pytest.mark.parametrize(
    ("names", "categories", "expected"),
    [
        (COCO_SIGMAS, ["person"], True),
        (COCO_SIGMAS, ["Tennis-Player"], True),
        (mpii.NAMES, [], True),
        (COCO_SIGMAS, ["macaque"], False),
        (COCO_SIGMAS, ["manatee"], False),
        (["shoulder", "elbow", "hip", "knee", "tail_base"], [], False),
        (["wrist", "thumb1", "thumb2"], ["person"], False),
    ],
)
def test_people_are_told_by_keypoints_and_categories(names, categories, expected):
    assert is_human(list(names), categories) == expected


def test_a_checkpoint_records_its_categories(new_run, tiny):
    labels = json.loads((tiny["pose"] / "annotations/train.json").read_text())
    recorded = inference.load(new_run("pose").fit().path()).preprocessing["category_names"]
    assert recorded == [labels["categories"][0]["name"]]


def test_a_human_model_finds_its_own_boxes_and_an_animals_does_not(detections):
    (photo,) = inference.load_predictor(spotter())(scene(20, 200))
    poses = sorted(photo.answers, key=lambda pose: pose.box[0])
    assert [(pose.box[0], pose.track) for pose in poses] == [(20, None), (200, None)]
    np.testing.assert_allclose(poses[1].keypoints[:, :2], [[215, 30], [215, 50], [215, 70]], atol=2)
    assert (poses[0].names, poses[0].confidences.tolist()) == (tuple(NAMES), [1, 1, 1])
    with pytest.raises(InputError, match="needs their boxes"):
        inference.load_predictor(spotter(categories=["macaque"]))


def test_people_in_a_video_keep_their_track_and_their_columns(detections):
    frames = [scene()] * 2 + [scene(10 + 2 * n, *[280 - n] * (n < 20)) for n in range(48)]
    write_video("in/walk.avi", frames, fps=25)
    write_image(Path("in/7.png"), scene(50))
    inference.predict(spotter(), "in", "out")
    assert len(detections) < 12

    rows = [row for row in table(Path("out"), "poses.csv") if row["frame"]]
    walker = [row for row in rows if float(row["elbow_x"]) < 200]
    assert len({row["track"] for row in walker}) == 1 < len({row["track"] for row in rows}) == 2
    assert len(walker) > 42
    for row in walker:
        assert float(row["elbow_x"]) == pytest.approx(21 + 2 * int(row["frame"]), abs=2.5)
        assert float(row["elbow_confidence"]) == float(row["score"]) == 1

    found = json.loads(Path("out/results.json").read_text())
    images = {(pose["image_id"], pose["file_name"], pose["frame"]) for pose in found}
    assert (7, "7.png", None) in images
    assert len(images) == len({image[0] for image in images}) == len(walker) + 1

    scorer, individuals, parts, coords, *body = deeplabcut_rows("walk.avi.csv")
    assert scorer == ["scorer", *["lit_tasks"] * 18]
    assert individuals == ["individuals", *["individual1"] * 9, *["individual2"] * 9]
    assert (parts[0], parts[1::3]) == ("bodyparts", NAMES * 2)
    assert coords == ["coords", *["x", "y", "likelihood"] * 6]
    assert [row[0] for row in body] == list(map(str, range(50)))
    assert body[0][1:] == ["", "", "0"] * 6
    assert body[-1][9 * int(walker[-1]["track"]) - 5] == walker[-1]["elbow_x"]
    assert len(images_of("out/overlays/walk.avi.mp4")) == 50


def test_one_animal_has_three_header_rows_and_a_row_for_each_frame_and_photo():
    write_video("in/a/b.avi", [scene(9 * n) for n in range(7)])
    for name in ("a/a.png", "a/c.png", "d.png"):
        write_image(Path("in", name), scene(50))
    inference.predict(spotter(whole_frames=True), "in", "out", stride=3)
    header = ["scorer", "bodyparts", "coords"]
    assert [row[0] for row in deeplabcut_rows("a/photos.csv")] == [*header, "a.png", "c.png"]
    assert [row[0] for row in deeplabcut_rows("photos.csv")] == [*header, "d.png"]
    rows = deeplabcut_rows("a/b.avi.csv")[3:]
    assert [(row[0], bool(row[1])) for row in rows] == [(str(n), n % 3 == 0) for n in range(7)]


def test_a_whole_frame_video_gives_the_poses_of_its_frames_as_photos():
    clip = write_video("clip.avi", [scene(40 * n) for n in range(6)])
    model = inference.load_predictor(spotter(whole_frames=True), **EXACT)
    video, photos = (
        [frame.answers[0].keypoints for frame in model(one)] for one in (clip, images_of(clip))
    )
    np.testing.assert_array_equal(video, photos)
    np.testing.assert_allclose(np.array(video)[:, 1, 0], 15 + 40 * np.arange(6), atol=3)


def test_a_table_of_very_many_tracks_keeps_the_longest(monkeypatch, caplog):
    monkeypatch.setattr(results, "MAX_INDIVIDUALS", 2)
    frames = [
        {"path": "v.mp4", "frame": n, "poses": [{"track": track, "keypoints": [n, 0, 1]}]}
        for n, track in enumerate([1, 1, 2, 3, 3])
    ]
    results.write_deeplabcut(Path("out/deeplabcut_csv"), frames, ["nose"])
    assert deeplabcut_rows("v.mp4.csv")[1][1::3] == ["individual1", "individual3"]
    assert "2 most often seen of 3" in caplog.text


def test_a_failed_run_leaves_the_earlier_files_as_they_were(monkeypatch):
    def files():
        return {path: path.read_bytes() for path in Path("out").rglob("*") if path.is_file()}

    write_image(Path("in/a.png"), scene(50))
    inference.predict(spotter(whole_frames=True), "in", "out")
    before = files()
    write_image(Path("in/a.png"), scene(150))
    monkeypatch.setattr(results, "write_coco", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        inference.predict(spotter(whole_frames=True), "in", "out")
    assert files() == before


def test_a_users_folder_of_tables_is_left_alone():
    write_image(Path("deeplabcut_csv/a.png"), scene(50))
    with pytest.raises(InputError, match="files of yours"):
        inference.predict(spotter(whole_frames=True), "deeplabcut_csv", ".")


def test_smoothing_lowers_each_tracks_error_and_holds_few_frames():
    rng, times = np.random.default_rng(0), np.arange(300) / 30
    truth = np.stack([80 * np.sin(3 * times), 40 * times], 1)[:, None, None] + [[[0]], [[500]]]
    peaks = np.where(rng.random((300, 2, 1, 1)) < 0.05, 0.1, 0.9)
    noisy = truth + rng.normal(size=truth.shape) * np.where(peaks < 0.5, 30, 2)
    taken = []

    def frames():
        for n, both in enumerate(np.concatenate([noisy, peaks], -1)):
            taken.append(n)
            poses = [Pose(points, 1, None, 1, track) for track, points in enumerate(both, 1)]
            yield Frame(None, None, n, times[n], answers=poses)

    found = []
    for frame in smoothed(frames(), 9):
        assert taken[-1] <= frame.number + 4
        found.append([pose.keypoints[:, :2] for pose in frame.answers])
    before, after = (np.linalg.norm(one - truth, axis=-1).mean() for one in (noisy, found))
    assert after < 0.4 * before


@pytest.mark.parametrize("count", [1, 3, 8])
def test_smoothing_keeps_every_frame_of_a_short_video_and_leaves_photos(count):
    inputs = write_video("clip.avi", [scene(9 * n) for n in range(count)]), scene(50)
    raw, smooth = (
        [
            frame.answers[0].keypoints
            for frame in inference.load_predictor(spotter(True), smooth=n)(inputs)
        ]
        for n in (None, 9)
    )
    np.testing.assert_allclose(smooth, raw, atol=3)
    assert np.array_equal(smooth[-1], raw[-1])
    assert np.array_equal(smooth, raw) == (count <= 3)


@pytest.mark.parametrize(
    "option", [{"smooth": 4}, {"detect_every": -1}, {"detector_threshold": 50}]
)
def test_an_option_out_of_range_is_refused(option):
    with pytest.raises(InputError, match=next(iter(option))):
        inference.load_predictor(spotter(), **option)


def test_the_legend_has_a_mark_for_each_keypoint_and_covers_nothing():
    line, panel = overlays.LEGEND_LINE, overlays.legend(("name",) * 133, 1000)
    marks = {panel[line * n : line * (n + 1), :line].tobytes() for n in range(DISTINCT_MARKS)}
    assert len(marks) == DISTINCT_MARKS
    write_image(Path("a.png"), scene(50))
    inference.predict(spotter(whole_frames=True), "a.png", "out")
    picture = read_image(Path("out/overlays/a.png.jpg"))
    assert picture.shape == (100, 320 + overlays.LEGEND_WIDTH, 3)
    assert picture[:, 320:].max() > 200
