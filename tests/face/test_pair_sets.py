import hashlib
import json
import pickle
import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch

from lit_tasks.cli import main
from lit_tasks.core import InputError
from lit_tasks.core.io.images import encode_image, write_image
from lit_tasks.face import FaceDataModule, PairVerification, align_face
from lit_tasks.face.formats.ijb import read_ijb
from lit_tasks.face.formats.layout import read_any_pair_list
from lit_tasks.face.formats.pair_bin import read_pair_bin
from tests.face.inputs import photo_and_landmarks, template_inputs
from tests.references import assert_digest, numbers
from tests.support import refusal

SHADES = [0, 1, 0, 2]
PNGS = [encode_image(np.full((4, 4, 3), shade, np.uint8), ".png") for shade in SHADES]


@pytest.mark.parametrize("protocol", [2, 4, 5])
@pytest.mark.parametrize("flags", [[True, False], np.array([True, False]), [np.True_, np.False_]])
@pytest.mark.parametrize(
    "wrap",
    [
        bytes,
        bytearray,
        lambda b: np.frombuffer(b, "u1"),
        lambda b: np.array(list(b), "u1")[:, None],
    ],
)
def test_a_bin_in_each_pickled_form(wrap, flags, protocol):
    Path("a.bin").write_bytes(pickle.dumps(([wrap(png) for png in PNGS], flags), protocol))
    found = read_pair_bin(Path("a.bin"))
    assert found.pairs.rows.tolist() == [[0, 1, 1], [0, 2, 0]]
    assert [found.images.read(index).max() for index in range(len(found.images))] == [0, 1, 2]


class Touches:
    def __reduce__(self):
        return Path.touch, (Path("touched"),)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (pickle.dumps(Touches()), "is not run"),
        (pickle.dumps((np.array(PNGS, object), [1, 0])), "type object"),
        (pickle.dumps((PNGS, [1, 0]))[:-20], "damaged"),
        (pickle.dumps((PNGS, [1, 0, 1])), "2N encoded images"),
        (pickle.dumps((np.zeros((4, 8, 8, 3), "u1"), [1, 0])), "2N encoded images"),
        (pickle.dumps((PNGS, [1, 1])), "both kinds"),
        (pickle.dumps(([*PNGS[:3], b"junk"], [1, 0])), "image 3, is damaged"),
    ],
    ids=range(7),
)
def test_a_bad_bin_is_named_and_never_run(data, message):
    Path("a.bin").write_bytes(data)
    with pytest.raises(InputError, match=rf"a\.bin.*{message}"):
        read_pair_bin(Path("a.bin")).images.read(2)
    assert not Path("touched").exists()


@pytest.mark.realdata
def test_bins_that_python_2_and_3_wrote(real_data):
    expected = json.loads((real_data / "face/bin/expected.json").read_text())
    for name in expected["globals"]:
        found = read_pair_bin(real_data / "face/bin" / name)
        files = np.split(found.images.data, found.images.bounds[1:-1])
        digests = [hashlib.sha256(files[i]).hexdigest() for i in found.pairs.rows[:, :2].ravel()]
        assert digests == expected["jpeg_sha256"]
        assert found.pairs.rows[:, 2].tolist() == expected["issame"]


@pytest.mark.parametrize("folder", [".", "lfw"])
@pytest.mark.parametrize(
    "text",
    [
        "1\t1\nAl_B\t1\t12\nAl_B\t1\tCy\t2\n",
        "\ufeff1 1\r\nAl_B 1 12\r\n\r\nAl_B  1  Cy 2",
        "name,imagenum1,imagenum2,\nAl_B,1,12,\nAl_B,1,Cy,2\n",
    ],
)
def test_lfws_pair_list(text, folder):
    names = ["Al_B/Al_B_0001.jpg", "Al_B/Al_B_0012.jpg", "Cy/Cy_0002.png"]
    for name in names:
        write_image(Path(folder, name), np.zeros((2, 2, 3), np.uint8))
    Path("pairs.txt").write_bytes(text.encode())
    paths, rows = read_any_pair_list(Path("pairs.txt"))
    assert [paths[index] for index in range(3)] == [Path(folder, name) for name in names]
    assert rows.tolist() == [[0, 1, 1], [0, 2, 0]]
    paths[2].unlink()
    with pytest.raises(InputError, match=r"line \d: there is no image .*Cy_0002"):
        read_any_pair_list(Path("pairs.txt"))


@pytest.mark.realdata
def test_the_real_lfw_list(real_data):
    paths, rows = read_any_pair_list(real_data / "face/lfw_pairs.txt", missing_ok=True)
    assert len(paths) == 7701
    assert rows[:, 2].tolist() == ([1] * 300 + [0] * 300) * 10


def write_ijb(root, templates, media, scores, pairs):
    (root / "meta").mkdir(parents=True)
    (root / "loose_crop").mkdir()
    points = " ".join(map(str, photo_and_landmarks()[1].ravel()))
    lists = {
        "face_tid_mid": (f"{i}.png {t} {media[i]}" for i, t in enumerate(templates)),
        "name_5pts_score": (f"{i}.png {points} {score}" for i, score in enumerate(scores)),
        "template_pair_label": (f"{a} {b} {same}" for a, b, same in np.asarray(pairs).tolist()),
    }
    for name, lines in lists.items():
        (root / f"meta/ijbc_{name}.txt").write_text("\n".join(lines))


def test_ijb_figures_equal_arcface_torchs(tmp_path):
    embeddings, *lists = template_inputs()
    write_ijb(tmp_path, *lists)
    metric = PairVerification({"ijbc": read_ijb(tmp_path).pairs})
    metric.update(embeddings, torch.arange(len(embeddings)))
    scores = metric.compute()
    expected = numbers("face", "arcface_torch")["templates"]
    # It also gives rates that so few pairs cannot show.
    strangers = (np.array(lists[-1])[:, 2] == 0).sum()
    shown = {name: tar for name, tar in expected.items() if float(name[-4:]) * strangers >= 1}
    assert len(shown) >= 3
    assert {k: v for k, v in scores.items() if "tar" in k} == pytest.approx(shown)


def test_alignment_equals_arcface_torchs():
    aligned = torch.from_numpy(align_face(*photo_and_landmarks()))
    assert_digest(aligned, numbers("face", "arcface_torch")["aligned"], tolerance=2e-3)


def test_an_unknown_template_is_named(tmp_path):
    write_ijb(tmp_path, [1, 2], [1, 1], [1, 1], [[1, 2, 1], [1, 5, 0]])
    with pytest.raises(InputError, match=r"pair_label\.txt, pair 2: .* no template 5"):
        read_ijb(tmp_path)


def test_several_sets_are_scored_apart_and_the_best_checkpoint_follows_their_mean(new_run, tiny):
    shutil.copytree(tiny["face"], "data")
    main(["prepare", "bin", "--input=data/train", "--output=data/seen.bin", "--image_size=48"])
    write_ijb(
        Path("data/IJBC"), [1, 1, 2, 3], [1, 2, 3, 4], [1] * 4, [[1, 2, 1]] + [[1, 3, 0]] * 10
    )
    for index in range(4):
        write_image(
            Path(f"data/IJBC/loose_crop/{index}.png"), photo_and_landmarks()[0] >> index // 3
        )
    sets = ("--data.root=data", "--data.val_pairs=[seen.bin, pairs.txt]", "--data.test_pairs=IJBC")
    run = new_run("face", *sets).fit()
    scores = run.metrics
    mean = (scores["val/seen/accuracy"] + scores["val/pairs/accuracy"]) / 2
    assert scores["val/seen/accuracy"] != scores["val/pairs/accuracy"]
    assert run.checkpoint("best")["callbacks"]["Checkpoints"]["best_score"] == pytest.approx(mean)
    main(run.command("--data.val_pairs=pairs.txt", subcommand="validate"))
    assert run.other_scores["val/accuracy"] == scores["val/pairs/accuracy"]
    main(run.command(subcommand="test"))
    assert run.metrics["test/tar_at_far_1e-1"] == 1
    for split in ("val", "test"):
        assert cv2.imread(str(run.folder / f"pictures/{split}_roc.png")).std() > 10


@pytest.mark.parametrize("key", ["val_pairs", "test_pairs"])
def test_a_missing_set_is_named_before_the_first_step(key, new_run, capsys):
    run = new_run("face", f"--data.{key}=[pairs.txt, cfp_fp.bin]")
    assert "cfp_fp.bin" in refusal(run.command(), capsys)
    assert not run.path().exists()


def test_held_out_identities_are_not_trained_on(tiny):
    data = FaceDataModule(tiny["face"] / "train", val_identities=0.3)
    train, (val,) = data.split("train"), data.split("val").sets.values()
    people = [
        [i.images.paths[row].parent.name for row in i.rows] for i in (train.images, val.images)
    ]
    assert [data.names[label] for label in train.labels] == people[0]
    assert [len(set(names)) for names in people] == [4, 2]
    assert not set(people[0]) & set(people[1])
    assert all((people[1][a] == people[1][b]) == same for a, b, same in val.pairs.rows)
    assert FaceDataModule(tiny["face"], val_identities=0.3).num_classes == 6
    with pytest.raises(InputError, match="val_identities is 5"):
        FaceDataModule(tiny["face"] / "train", val_identities=5).setup("fit")
