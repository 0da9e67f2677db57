import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest

from lit_tasks.cli import main
from lit_tasks.face import FaceDataModule
from lit_tasks.face.formats.layout import open_identities
from lit_tasks.face.formats.recordio import read_record
from tests.support import refusal


def test_a_pack_has_insightfaces_header_and_trains_as_its_folders_do(tiny, new_run):
    main(["prepare", "pack", f"--input={tiny['face']}", "--output=pack", "--image_size=48"])
    main(
        [
            "prepare",
            "bin",
            f"--input={tiny['face']}/pairs.txt",
            "--output=pack/val.bin",
            "--image_size=48",
        ]
    )
    offsets = dict(np.loadtxt("pack/train.idx", int).tolist())
    with Path("pack/train.rec").open("rb") as file:
        for key, labels in {0: (49, 55), 49: (1, 9), 54: (41, 49), 48: (5,)}.items():
            file.seek(offsets[key])
            assert read_record(file).labels == labels
    assert Path("pack/property").read_text() == "6,48,48\n"
    packed, loose = new_run("face", "--data.root=pack", name="packed").fit(), new_run().fit()
    assert packed.metrics == loose.metrics
    assert packed.checkpoint()["lit_tasks"]["names"] == loose.checkpoint()["lit_tasks"]["names"]


def test_packing_resizes_and_can_hold_out_identities(tiny):
    main(["prepare", "pack", f"--input={tiny['face']}", "--output=pack", "--val_identities=2"])
    assert open_identities(Path("pack")).images.read(0).shape == (112, 112, 3)
    images, same = pickle.loads(Path("pack/val.bin").read_bytes())
    assert len(images) == 2 * len(same)
    assert len(set(images)) == 16
    assert not any(image in Path("pack/train.rec").read_bytes() for image in set(images))


def test_a_pair_list_reads_back_whatever_the_names(tiny):
    shutil.copytree(tiny["face"] / "val", "data/my people, é")
    main(["prepare", "pairs", "--input=data/my people, é", "--output=data/lists/p.txt"])
    (found,) = FaceDataModule("data", "lists/p.txt").split("val").sets.values()
    paths = found.images.paths
    assert len(found.pairs.rows) > 100
    assert all((paths[a].parent == paths[b].parent) == same for a, b, same in found.pairs.rows)


@pytest.mark.parametrize("conversion", ["pack", "bin"])
def test_a_damaged_image_is_named_and_leaves_no_output(conversion, tiny, capsys):
    shutil.copytree(tiny["face"] / "val", "data")
    Path("data/val-002/3.png").write_text("junk")
    command = ["prepare", conversion, "--input=data", "--output=out/x"]
    assert "val-002/3.png is damaged" in refusal(command, capsys)
    assert not [path for path in Path("out").rglob("*") if path.is_file()]


@pytest.mark.parametrize("conversion", ["pack", "pairs", "bin"])
def test_nothing_is_overwritten(conversion, tiny, capsys):
    command = ["prepare", conversion, f"--input={tiny['face']}", "--output=out"]
    main(command)
    assert "exists" in refusal(command, capsys)


def test_splits_are_not_taken_for_identities(tiny, capsys):
    for split in ("train", "test"):
        shutil.copytree(tiny["face"] / "val", f"data/{split}")
    assert "no val/" in refusal(["prepare", "pairs", "--input=data", "--output=p.txt"], capsys)
