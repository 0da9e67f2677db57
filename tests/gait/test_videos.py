"""Gait from videos, stores and arrays."""

import gc
import tracemalloc
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
from torchvision import models

from lit_tasks import inference
from lit_tasks.cli import main
from lit_tasks.core import InputError
from lit_tasks.core.io.drawing import colour_of
from lit_tasks.core.io.video import Video
from lit_tasks.gait import Reranking, pack_silhouettes
from lit_tasks.gait.formats.store import open_store
from lit_tasks.gait.preprocessing import align_silhouette
from lit_tasks.gait.video import walks
from lit_tasks.gait.video.background import Background
from lit_tasks.gait.video.segmenters import instance_figures
from lit_tasks.inference import load_predictor
from tests.answers import table
from tests.gait.scenes import COLUMNS, ROWS, STEPS, STOUT, STREET, THIN, film, filmed, walk
from tests.support import Run, refusal
from tests.videos import cut_off, images_of, write_video

EXACT = {"precision": "32-true", "accelerator": "cpu"}


@pytest.fixture(scope="module")
def checkpoint(tiny, tmp_path_factory):
    return Run("gait", tiny["gait"], tmp_path_factory.mktemp("run")).fit().path()


def walks_in(path):
    return list(walks.Walks(path, None, 64, 10).of(Video(path).frames()))


def overlaps(found, masks):
    """The intersection over union of each silhouette with the true one."""
    true = np.array([align_silhouette(masks[n] * np.uint8(255)) for n in found.frames]) > 127
    ours = found.silhouettes > 127
    return (ours & true).sum((1, 2)) / (ours | true).sum((1, 2))


def test_a_walker_is_cut_out_from_the_first_frame_without_shadow_or_light():
    (found,) = walks_in(film("a.mp4", masks := walk(STOUT)))
    assert found.track[:5] == (1, 0, 0, STEPS - 1, 1.75)
    assert found.frames[0] == 0
    assert len(found.frames) > 30
    assert overlaps(found, masks).mean() > 0.85


def test_an_outline_is_true_to_the_pixel_in_dark_and_pale_clothes_with_a_narrow_gap():
    scene, mask = STREET[:, :COLUMNS] // 4 + 120, np.zeros((ROWS, COLUMNS), bool)
    mask[10:80, 90:110], mask[50:80, 99:101] = True, False
    clothes = np.where(np.arange(ROWS)[:, None, None] < 30, (205, 150, 120), (20, 20, 60))
    alpha = cv2.GaussianBlur(mask.astype(np.float32), (0, 0), 0.7)[..., None]
    image = (scene + alpha * (clothes - scene)).astype(np.uint8)
    (figure,) = Background([scene] * 3).figures(image)
    assert figure.box == (90, 10, 20, 70)
    assert (figure.mask != mask[figure.place]).sum() < 10


def test_a_walker_who_comes_straight_on_does_not_become_background():
    sizes = np.linspace(50, 76, STEPS)
    masks = np.array([walk(STOUT, 100, 100, size, n + 1)[n] for n, size in enumerate(sizes)])
    (found,) = walks_in(film("a.mp4", np.concatenate([masks, np.zeros_like(masks[:10])])))
    assert overlaps(found, masks).mean() > 0.8


def test_walkers_who_cross_keep_their_tracks_without_the_shared_frames():
    pair = walk(THIN), walk(STOUT)[..., ::-1]
    found = sorted(walks_in(film("a.mp4", *pair)), key=lambda one: one.track.box)
    touching = np.flatnonzero((pair[0] & pair[1]).any((1, 2)))
    assert len(touching)
    for one, masks in zip(found, pair, strict=True):
        assert (one.track.first_frame, one.track.last_frame) == (0, STEPS - 1)
        assert not np.isin(touching, one.frames).any()
        assert overlaps(one, masks).min() > 0.6


def test_walkers_who_come_in_together_count_only_once_apart():
    pair = walk(THIN, 90, 25), walk(THIN, 99, 180)
    found = sorted(walks_in(film("a.mp4", *pair)), key=lambda one: one.track.box)
    for one, masks in zip(found, pair, strict=True):
        assert overlaps(one, masks).min() > 0.6


def test_each_track_gets_a_row_and_a_label_from_a_gallery_of_videos(checkpoint):
    passer_by = walk(THIN, 180, 120, 44) & (np.arange(STEPS) < 12)[:, None, None]
    film("people/stout/hall.mp4", walk(STOUT), passer_by)
    film("people/thin.avi", walk(THIN)[..., ::-1])
    film("in/two.mp4", walk(STOUT), walk(THIN)[..., ::-1])
    Path("in/poster.png").write_bytes(cv2.imencode(".png", STREET)[1].tobytes())
    main(["predict", f"--ckpt_path={checkpoint}", "--input=in", "--output=out",
          "--gallery=people", "--threshold=1e9", "--precision=32-true"])  # fmt: skip
    rows = table(Path("out"))
    assert list(rows[0])[:8] == [
        *("path", "frame", "time", "track", "last_frame", "last_time", "silhouettes", "identity")
    ]
    assert [(row["identity"], row["frame"], row["last_time"]) for row in rows] == [
        ("stout", "0", "1.75"),
        ("thin", "0", "1.75"),
    ]
    assert len(np.load("out/embeddings.npy")) == 2
    first, *others = images_of("out/overlays/two.mp4.mp4")
    assert len(others) == STEPS - 1
    colour = colour_of(int(rows[0]["track"]))
    assert (abs(first[:, :100].astype(int) - colour).max(2) < 40).sum() > 100
    model = load_predictor(checkpoint, gallery="people", threshold=0.0, **EXACT)
    assert len(model._known.names) == 2
    ((*_, walkers),) = model("in/two.mp4")
    assert [one.identity for one in walkers] == ["unknown"] * 2


def test_a_cut_off_video_keeps_its_track_and_an_empty_one_is_no_gallery(checkpoint):
    done = inference.predict(checkpoint, cut_off(film("a.avi", walk())), "out", overlays=False)
    assert done.unreadable == 1
    assert 20 < int(table(Path("out"))[0]["last_frame"]) < 30
    with pytest.raises(InputError, match="shows nobody who walks"):
        load_predictor(checkpoint, gallery=film("b.mp4", walk() & False))


def test_a_moving_camera_needs_a_segmenter(checkpoint, capsys, monkeypatch):
    film("in/ann/1.mp4", walk(), pan=2)
    args = ["predict", f"--ckpt_path={checkpoint}", "--input=in", "--output=out"]
    assert "moves between 0.0 and 1.7 s" in refusal(args, capsys)
    assert "--segmenter" in refusal(["prepare", "silhouettes", *args[2:3], "--output=s"], capsys)
    assert "maskrcnn_resnet50_fpn_v2" in refusal([*args, "--segmenter=yolo"], capsys)

    class RedPeople(torch.nn.Module):
        """Answers as Mask R-CNN does, with a car beside the person."""

        def __init__(self):
            super().__init__()
            self.roi_heads = torch.nn.Linear(1, 1)

        def forward(self, images):
            red = images[0][0] > 2 * images[0][1]
            masks = torch.stack([red, red.flip(1)])[:, None].float()
            return [{"masks": masks, "labels": torch.tensor([1, 3])}]

    monkeypatch.setattr(models, "get_model", lambda *_, **__: RedPeople())
    torch.save(RedPeople().state_dict(), "net.pth")
    main([*args, "--segmenter=maskrcnn_resnet50_fpn", "--segmenter_weights=net.pth"])
    (row,) = table(Path("out"))
    assert int(row["silhouettes"]) > 30


def test_people_whose_masks_touch_give_no_silhouettes():
    masks = [walk(start=x)[0] for x in (40, 48, 150)]
    assert [one.hidden for one in instance_figures(masks)] == [True, True, False]


def test_silhouettes_give_one_answer_as_a_video_an_array_or_files(checkpoint):
    model, masks = load_predictor(checkpoint, **EXACT), walk(STOUT, 100, 100)
    Path("frames").mkdir()
    for number, mask in enumerate(grey := masks * np.uint8(255)):
        cv2.imwrite(f"frames/{number}.png", mask)
    aligned = np.array([align_silhouette(mask, 32) for mask in grey])
    video = write_video("a.mp4", grey[..., None].repeat(3, 3))
    inputs = ["frames", masks, grey, masks.astype(float), aligned, walk(THIN)]
    files, *same, other = (one.answers[0].embedding for one in model(inputs))
    np.testing.assert_allclose(same, [files] * 4, atol=1e-5)
    assert abs(other - files).max() > 0.01
    (found,) = walks_in(video)
    assert len(found.frames) == STEPS
    assert np.median(overlaps(found, masks)) > 0.95
    with pytest.raises(InputError, match=r"Give an array of silhouettes \[T, H, W\]"):
        model(STREET)


def test_prepare_makes_a_store_of_what_predict_sees(checkpoint, new_run, caplog):
    for name, build in (("a", THIN), ("b", STOUT)):
        film(f"videos/{name}/1.mp4", walk(build))
        film(f"videos/{name}/2.mp4", walk(build)[..., ::-1])
    film("videos/b/empty.mp4", walk() & False)
    main(["prepare", "silhouettes", "--input=videos", "--output=store", "--frame_size=32"])
    keys = open_store(Path("store")).keys.tolist()
    assert keys == [[name, take, "default"] for name in "ab" for take in "12"]
    assert "empty.mp4 shows nobody" in caplog.text
    model = load_predictor(checkpoint, **EXACT)
    stored, direct = ([p.answers[0].embedding for p in model(x)] for x in ("store", "videos"))
    np.testing.assert_allclose(stored, direct, atol=1e-5)
    run = new_run("gait", "--data.root=store", "--data.val_subjects=0", "--trainer.max_steps=1")
    assert inference.load(run.fit().path()).names == ["a", "b"]
    film("videos/a/1.avi", walk())
    with pytest.raises(InputError, match="would both be a/1/default"):
        pack_silhouettes(Path("videos"), Path("other"))


def test_stores_are_reranked_as_in_validation_with_plain_thresholds(checkpoint, tiny):
    for role, kind in (("gallery", "nm-01"), ("probes", "nm-02")):
        for folder in tiny["gait"].glob(f"*/{kind}"):
            Path("raw", role, folder.parent.name).mkdir(parents=True)
            Path("raw", role, folder.parent.name, kind).symlink_to(folder)
        pack_silhouettes(Path("raw", role), Path(role), 32)
    module, options = inference.load(checkpoint), {"gallery": "gallery", "top_k": 99, **EXACT}
    plain = [one.answers[0] for one in load_predictor(module, threshold=0.0, **options)("probes")]
    threshold = float(np.median([one.nearest[0].distance for one in plain]))
    module.reranking = Reranking()
    model = load_predictor(module, threshold=threshold, **options)
    walkers = [one.answers[0] for one in model("probes")]
    both = torch.cat([model._known.embeddings, torch.tensor(np.array([w[0] for w in walkers]))])
    known, probes = torch.arange(len(both)).chunk(2)
    distances = torch.cat([*module.reranking.distance_rows(both, probes, known, module.distance)])
    firsts = [one.nearest[0] for one in walkers]
    assert [one.match for one in firsts] == [model._known.names[n] for n in distances.argmin(1)]
    assert [one.match for one in firsts] != [one.nearest[0].match for one in plain]
    for walker, first, before in zip(walkers, firsts, plain, strict=True):
        assert first.distance >= before.nearest[0].distance - 1e-3
        assert walker.identity == (first.identity if first.distance < threshold else "unknown")
    assert 0 < sum(one.identity == "unknown" for one in walkers) < len(walkers)


@pytest.mark.slow
def test_memory_is_flat_over_a_long_video(checkpoint):
    model, peaks = load_predictor(checkpoint, **EXACT), []
    for laps in (12, 120):
        lap = [*filmed(np.concatenate([walk(), walk() & False]))]
        path = write_video("a.mp4", lap * laps, fps=20)
        gc.collect()
        tracemalloc.start()
        assert sum(len(one.answers) for one in model.stream(path)) == laps
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.2 * peaks[0]
