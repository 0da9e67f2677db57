"""Ordinary photos and videos, from training to names."""

import csv
import json
import pickle
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from benchmarks import group_photos
from lit_tasks import inference
from lit_tasks.cli import main
from lit_tasks.core import gallery as galleries
from lit_tasks.core.errors import InputError
from lit_tasks.core.io.decoding import decode_image, read_image
from lit_tasks.core.io.images import resize, write_image
from lit_tasks.face import FaceDataModule, detector, make_pair_bin, pack_faces
from lit_tasks.face.alignment import TEMPLATE, cut_face
from lit_tasks.face.formats.layout import open_identities
from tests.face.photos import face_of, find_drawn_faces, photo_of, write_people
from tests.support import Run, assert_identical, refusal
from tests.videos import images_of, write_video

EXACT = {"accelerator": "cpu", "precision": "32-true"}
OPEN = "--data.align=null", "--data.val_identities=2", "--model.schedule=null"


def use_drawn_faces(patch, folder):
    """Gives a list that grows with each pass of the detector."""
    (folder / Path(detector.YUNET).name).write_text("drawn")
    patch.setenv("LIT_TASKS_MODELS", str(folder))
    passes = []
    patch.setattr(detector, "run_yunet", lambda *a: passes.append(1) or find_drawn_faces(*a))
    return passes


@pytest.fixture
def passes(monkeypatch, tmp_path):
    return use_drawn_faces(monkeypatch, tmp_path)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("photos")
    write_people(folder / "people")
    with pytest.MonkeyPatch.context() as patch:
        use_drawn_faces(patch, folder)
        return Run("face", folder / "people", folder / "run", OPEN).fit()


@pytest.fixture
def named(trained, passes):
    return {"gallery": trained.root, "threshold": 0.9, **EXACT}


def shows(face, person):
    return np.abs(np.asarray(face, float) - face_of(person)).mean() < 15


def pixels_of(samples):
    return [samples[row][0].permute(1, 2, 0) for row in range(len(samples))]


def table(folder="out"):
    with Path(folder, "predictions.csv").open() as file:
        return list(csv.DictReader(file))


@pytest.mark.parametrize("turns", range(4))
def test_faces_of_any_size_are_found_any_way_up(turns, passes):
    photo = np.rot90(photo_of((1, 50, 900, 40), (2, 700, 100, 1300), size=(1500, 2400)), turns)
    photo = np.ascontiguousarray(photo)
    small, large = sorted(detector.FaceDetector()(photo), key=lambda face: face.box[2])
    assert shows(cut_face(photo, small.landmarks, 112), 1)
    assert shows(cut_face(photo, large.landmarks, 112), 2)
    left, top, width, height = small.box.round().astype(int)
    assert shows(np.rot90(resize(photo[top:, left:][:height, :width], (112, 112)), -turns), 1)


def test_a_large_face_is_shrunk_without_aliasing():
    grain = np.random.default_rng(0).integers(256, size=(900, 1000, 3), dtype=np.uint8)
    assert cut_face(grain, TEMPLATE * 8, 112).std() < 15


def test_training_takes_the_main_face_and_leaves_out_photos_without_one(passes, caplog):
    write_people("people")
    write_image(Path("people/p1/2.png"), photo_of())
    data = FaceDataModule("people")
    train = data.split("train")
    assert data.preprocessing["align"] is True
    assert np.bincount(train.labels).tolist() == [4, 3, 4, 4, 4, 4]
    assert all(map(shows, pixels_of(train), train.labels))
    assert "No face was found in 1 of 24 photos" in caplog.text
    assert "p1/2.png" in caplog.text
    assert_identical(pickle.loads(pickle.dumps(train))[9], train[9])


def test_a_damaged_photo_is_unreadable_as_any_other(passes):
    write_people("people", 2)
    Path("people/p0/1.png").write_text("junk")
    train = FaceDataModule("people").split("train")
    assert [row for row in range(8) if train.fault_of(row)] == [1]
    assert "p0/1.png is damaged" in train.fault_of(1)


def test_each_photo_is_aligned_once_until_it_changes(passes):
    write_people("people", 2)

    def start(_=None):
        return FaceDataModule("people", align=True).split("train")

    with ThreadPoolExecutor(2) as ranks:
        list(ranks.map(start, range(2)))
    by_two_ranks = len(passes)
    pixels_of(start())
    assert len(passes) == by_two_ranks
    shutil.copy("people/p1/0.png", "people/p0/0.png")
    assert shows(pixels_of(start())[0], 1)
    assert len(passes) == by_two_ranks * 9 / 8


def test_crops_stay_as_they_are_and_small_ones_need_no_detector(tiny, passes):
    assert FaceDataModule(tiny["face"]).split("val").preprocessing["align"] is None
    assert not passes
    for person in range(2):
        write_image(Path(f"tight/{person}/0.png"), photo_of((person, 9, 9, 180), size=(220, 200)))
        write_image(Path(f"cattle/{person}/0.png"), photo_of())
    for root, record in (("tight", None), ("cattle", False)):
        data = FaceDataModule(root)
        assert data.preprocessing["align"] is record
        assert pixels_of(data.split("train"))[0][0, 0].tolist() == [90] * 3
    with pytest.raises(InputError, match="No face was found in 2 of 2"):
        FaceDataModule("cattle", align=True).split("train")


def test_photos_to_score_are_aligned_beside_crops_and_keep_their_pairs(tiny, passes):
    shutil.copytree(tiny["face"] / "train", "data/train")
    write_people("data/val", 3)
    write_image(Path("data/val/p2/3.png"), photo_of())
    aligned, plain = (FaceDataModule("data", align=align).split("val") for align in (None, False))
    assert np.array_equal(aligned.pairs["val"].rows, plain.pairs["val"].rows)
    assert [*map(shows, pixels_of(aligned), np.arange(12) // 4)] == [True] * 11 + [False]
    assert not shows(pixels_of(plain)[0], 0)


def test_a_run_resumes_exactly_even_without_its_cache(trained, passes, monkeypatch):
    run = Run("face", trained.root, Path("run"), OPEN).fit("--trainer.max_steps=2")
    monkeypatch.setenv("LIT_TASKS_CACHE", "empty")
    assert_identical(run.fit().checkpoint()["state_dict"], trained.checkpoint()["state_dict"])
    assert run.checkpoint()["lit_tasks"]["preprocessing"]["align"] is True


def test_a_run_from_before_alignment_resumes_and_predicts_without_it(trained, passes):
    run = Run("face", trained.root, Path("run"), OPEN)
    checkpoint = run.fit("--trainer.max_steps=2", "--data.align=false").checkpoint()
    del checkpoint["lit_tasks"]["preprocessing"]["align"]
    del checkpoint["callbacks"]["Report"]["config"]["data"]["init_args"]["align"]
    torch.save(checkpoint, run.path())
    inference.predict(run.path(), trained.root / "p0", "out")
    assert table() == [{"path": f"{number}.png"} for number in range(4)]
    assert run.fit().checkpoint()["global_step"] == 4
    assert not passes


def test_copies_of_training_photos_are_not_scored(trained, passes, capsys):
    shutil.copytree(trained.root, "other/val")
    command = trained.command("--data.root=other", subcommand="validate")
    assert "copies of training files" in refusal(command, capsys)


def test_prepare_aligns_photos(passes):
    write_people("people")
    for name in ("p0/0", "p1/0", "p2/0", "p3/0", "p4/0", "p5/0"):
        write_image(Path(f"people/{name}.png"), photo_of())
    pack_faces(Path("people"), Path("pack"), val_identities=2)
    pack = open_identities(Path("pack"))
    people = [int(pack.names[label][1]) for label in pack.labels]
    assert len(people) == 12
    assert all(shows(pack.images.read(row), person) for row, person in enumerate(people))
    make_pair_bin(Path("people"), Path("all.bin"))
    for name, inside in (("pack/val.bin", {*range(6)} - {*people}), ("all.bin", {*range(6)})):
        faces = [decode_image(one, name) for one in set(pickle.loads(Path(name).read_bytes())[0])]
        assert {p for p in range(6) for face in faces if shows(face, p)} == inside


def test_every_face_gets_a_row_and_so_does_a_photo_without_one(trained, named):
    write_image(Path("in/empty.png"), photo_of())
    group = photo_of((4, 100, 50, 90), (2, 500, 300, 200), size=(600, 800))
    write_image(Path("in/group.png"), group)
    sideways = Image.fromarray(np.rot90(group))
    sideways.getexif()[0x0112] = 6
    sideways.save("in/phone.png", exif=sideways.getexif())
    inference.predict(trained.path(), "in", "out", **named)
    empty, *rows = table()
    assert empty == dict.fromkeys(rows[0], "") | {"path": "empty.png"}
    assert [row["identity"] for row in rows] == ["p4", "p2"] * 2
    boxes = [[float(row[key]) for key in ("left", "top", "width", "height")] for row in rows]
    np.testing.assert_allclose(boxes, [[100, 50, 90, 90], [500, 300, 200, 200]] * 2, atol=4)
    norms = np.linalg.norm(np.load("out/embeddings.npy"), axis=1)
    np.testing.assert_allclose(norms, [0, 1, 1, 1, 1], atol=1e-5)
    assert np.abs(read_image(Path("out/overlays/group.png.jpg")) - group.astype(int)).max() > 100


def test_a_gallery_takes_each_photos_main_face(trained, passes, caplog):
    write_people("people", 2, 1)
    write_image(Path("people/nobody.png"), photo_of())
    model = inference.load_predictor(trained.path(), gallery="people", threshold=0.9999, **EXACT)
    assert "Leaving them out: nobody.png" in caplog.text
    assert [face.identity for face in model("people/p1")[0].answers] == ["unknown", "p1", "unknown"]
    assert model(photo_of())[0].answers == []


def test_faces_keep_their_tracks_in_a_video(trained, named):
    moving = [photo_of((1, 10 + 8 * n, 10, 90), (3, 220 - 8 * n, 130, 90)) for n in range(20)]
    write_video("clip.mp4", [*moving, photo_of()])
    inference.predict(trained.path(), "clip.mp4", "out", **named)
    rows = table()
    assert len(rows) == 40
    assert {(row["track"], row["identity"]) for row in rows} == {("1", "p1"), ("2", "p3")}
    assert len(images_of("out/overlays/clip.mp4.mp4")) == 21


def test_a_model_takes_the_kind_of_image_that_it_was_not_trained_on(trained, passes):
    module, crop = inference.load(trained.path()), face_of(1)
    (expected,) = inference.load_predictor(module, align=False, **EXACT)(crop)[0].answers
    for record in (True, None):
        module.preprocessing["align"] = record
        found = inference.load_predictor(module, **EXACT)([crop, photo_of((1, 30, 50, 112))])
        for (face,) in (prediction.answers for prediction in found):
            np.testing.assert_allclose(face.embedding, expected.embedding, atol=0.02)


def test_a_saved_gallery_serves_its_own_model_alone(trained, named):
    probe, options = trained.root / "p3/0.png", named | {"threshold": None, "stranger_rate": 0.3}
    inference.predict(trained.path(), probe, "first", save_gallery="people.npz", **options)
    options["gallery"] = "people.npz"
    inference.predict(trained.path(), probe, "again", **options)
    assert table("again") == table("first")
    assert table("again")[1]["nearest"] == "p3/0.png"
    other = inference.load(trained.path())
    next(other.net.parameters()).data[0].neg_()
    with pytest.raises(InputError, match="another model"):
        inference.load_predictor(other, **options)
    np.savez("mine.npz", np.ones(3))
    for mistake in ({"gallery": "mine.npz"}, {"save_gallery": "mine.npz"}):
        with pytest.raises(InputError, match="is no gallery"):
            inference.load_predictor(other, **named | mistake)


def test_a_search_compares_only_some_probes_at_once(monkeypatch):
    monkeypatch.setattr(galleries, "MAX_SIMILARITIES", 1000)
    faces, sizes = torch.eye(300), []

    def cosines(first, second):
        sizes.append(len(first) * len(second))
        return first @ second.T

    found = galleries.Gallery([f"{n}.jpg" for n in range(300)], faces, cosines).search(faces)
    assert [match.identity for (match,) in found] == [str(n) for n in range(300)]
    assert max(sizes) == 900


def test_another_file_is_refused_as_a_detector():
    Path("net.onnx").write_text("junk")
    with pytest.raises(InputError, match="is no YuNet"):
        detector.FaceDetector("net.onnx")(photo_of())


@pytest.mark.realdata
def test_yunet_leaves_orl_alone_but_finds_it_in_a_large_photo(real_data, monkeypatch):
    monkeypatch.setenv("LIT_TASKS_MODELS", str(real_data / "face/yunet"))
    assert FaceDataModule(real_data / "face/orl").preprocessing["align"] is None
    face = read_image(min(real_data.glob("face/orl/train/*/*")))
    photo = np.full((3000, 4000, 3), 90, np.uint8)
    photo[200:270, 100:158] = resize(face, (70, 58))
    photo[400:2640, 1500:3340] = resize(face, (2240, 1840))
    for turns in (0, 1):
        widths = sorted(
            one.box[2] for one in detector.FaceDetector()(np.rot90(photo, turns).copy())
        )
        assert widths == [pytest.approx(50, abs=20), pytest.approx(1650, abs=450)]


@pytest.mark.slow
@pytest.mark.realdata
def test_lfw_as_it_lies(real_data, monkeypatch):
    if not (lfw := real_data / "face/lfw").is_dir():
        pytest.skip("needs LFW's folders of people in face/lfw")
    monkeypatch.setenv("LIT_TASKS_MODELS", str(real_data / "face/yunet"))
    pairs = (real_data / "face/lfw_pairs.txt").read_text().splitlines()[-1200:]
    shutil.copytree(lfw, "lfw")
    Path("lfw/pairs.txt").write_text("\n".join(pairs))
    recipe = "--config=configs/face/finetune.yaml", "--effort=0.25"
    main(["fit", *recipe, "--data.root=lfw", "--trainer.default_root_dir=run"])
    assert json.loads(Path("run/metrics.json").read_text())["val/accuracy"] > 0.83
    module = inference.load("run/checkpoints/last.ckpt")
    shares = group_photos.measure(module, Path("lfw"), [150], 384)[150]
    assert shares["found"] >= 0.98
    assert shares["same_name"] >= 0.95
