import json
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest

from lit_tasks.cli import main
from lit_tasks.core import InputError
from lit_tasks.core.io.decoding import read_image
from lit_tasks.core.io.images import write_image
from lit_tasks.gait import GaitDataModule, pack_silhouettes
from lit_tasks.gait.formats import pickles, silhouettes
from lit_tasks.gait.formats.layout import open_sequences
from tests.support import refusal


def content(root, size=64, modality=None):
    found = open_sequences(Path(root), size, modality)
    frames = (found.read(row, np.arange(length)) for row, length in enumerate(found.lengths))
    return dict(zip(map(tuple, found.keys.tolist()), frames, strict=True))


def assert_same(first, second):
    assert list(first) == list(second)
    assert all(np.array_equal(first[key], second[key]) for key in first)


def write_pickles(sequences, change=lambda frames: frames, protocol=4, name=None):
    for key, frames in sequences.items():
        Path("pkl", *key).mkdir(parents=True, exist_ok=True)
        Path("pkl", *key, name or f"{key[2]}.pkl").write_bytes(
            pickle.dumps(change(frames), protocol)
        )


@pytest.fixture(scope="module")
def aligned(tiny):
    return content(tiny["gait"])


@pytest.mark.parametrize(
    ("change", "protocol", "in_place"),
    [
        (np.array, 4, True),
        (np.array, 5, True),
        (np.array, 2, False),
        (np.asfortranarray, 5, False),
        (lambda frames: frames.astype(np.float32), 4, False),
        (list, 4, False),
        (lambda frames: frames // 255, 4, False),
        (lambda frames: frames > 0, 4, False),
    ],
)
def test_pickles_in_each_form_give_their_frames(change, protocol, in_place, aligned):
    binary = {key: (frames > 127) * np.uint8(255) for key, frames in list(aligned.items())[:4]}
    write_pickles(binary, change, protocol)
    assert_same(content("pkl"), binary)
    assert (open_sequences(Path("pkl"), 64).layouts[:, 3] > 0).all() == in_place


def test_a_tree_is_indexed_once_until_a_file_changes(aligned, monkeypatch):
    monkeypatch.setattr(pickles, "MIN_CACHED_SEQUENCES", 2)
    write_pickles(aligned)
    content("pkl")
    with monkeypatch.context() as patch:
        patch.delattr(pickles, "read_pickle")
        assert_same(content("pkl"), aligned)
    shorter = {key: frames[:2] for key, frames in list(aligned.items())[-1:]}
    write_pickles(shorter)
    assert_same(content("pkl"), aligned | shorter)


def test_modalities_sizes_and_code_in_a_pickle_are_named(aligned):
    few = dict(list(aligned.items())[:2])
    write_pickles(few, name="1-sils.pkl")
    with pytest.raises(InputError, match=r"1-sils\.pkl has frames 64 rows high"):
        content("pkl", size=32)
    write_pickles(few, lambda frames: Path("x"), name="0-pose.pkl")
    assert_same(content("pkl", modality=1), few)
    with pytest.raises(InputError, match=r"0-pose\.pkl, 1-sils\.pkl\. Set modality"):
        content("pkl")
    with pytest.raises(InputError, match=r"0-pose\.pkl .* is not run"):
        content("pkl", modality=0)


def test_prepare_stores_images_and_pickles_alike(tiny, aligned):
    main(["prepare", "silhouettes", f"--input={tiny['gait']}", "--output=store"])
    assert_same(content("store"), aligned)
    write_pickles(aligned)
    main(["prepare", "silhouettes", "--input=pkl", "--output=again", "--align=false"])
    assert_same(content("again"), aligned)


def test_a_stopped_prepare_goes_on_where_it_was(tiny, aligned, monkeypatch, capsys):
    frames_of, done = silhouettes.Conversion.frames_of, []

    def until_subject_five(self, folder):
        if folder.parts[-3] == "005" and "stopped" not in done:
            raise KeyboardInterrupt
        done.append(folder.parts[-3])
        return frames_of(self, folder)

    monkeypatch.setattr(silhouettes.Conversion, "frames_of", until_subject_five)
    with pytest.raises(KeyboardInterrupt):
        pack_silhouettes(tiny["gait"], Path("store"))
    with pytest.raises(InputError, match="unfinished"):
        content("store")
    with pytest.raises(InputError, match="other data"):
        pack_silhouettes(tiny["gait"], Path("store"), frame_size=32)
    # As a kill would leave them: the last line cut short, and frames that did not reach the disk.
    for name, lost in {"unfinished.jsonl": 9, "frames.u8": 7 * 64 * 64}.items():
        Path("store", name).write_bytes(Path("store", name).read_bytes()[:-lost])
    done[:] = ["stopped"]
    pack_silhouettes(tiny["gait"], Path("store"))
    assert len(done[1:]) == len(aligned) - 22
    assert_same(content("store"), aligned)
    pack_silhouettes(tiny["gait"], Path("store"))
    command = [
        "prepare",
        "silhouettes",
        f"--input={tiny['gait']}",
        "--output=store",
        "--frame_size=32",
    ]
    assert "holds other data" in refusal(command, capsys)
    assert_same(content("store"), aligned)


def test_prepare_refuses_a_store_with_more_than_the_input_or_inside_it(aligned):
    write_pickles(dict(list(aligned.items())[:8]))
    pack_silhouettes(Path("pkl"), Path("store"))
    shutil.rmtree("pkl/002")
    with pytest.raises(InputError, match="other data"):
        pack_silhouettes(Path("pkl"), Path("store"))
    with pytest.raises(InputError, match="own folder"):
        pack_silhouettes(Path("pkl"), Path("pkl"))


def test_a_store_of_format_1_opens_and_a_cut_one_is_named():
    Path("store").mkdir()
    Path("store/sequences.jsonl").write_text(
        '{"format": 1, "size": 2}\n["a", "b", "c", 1, ""]\n["a", "b", "d", 2, ""]\n'
    )
    Path("store/frames.u8").write_bytes(bytes(range(12)))
    assert content("store", 2)["a", "b", "d"].tolist() == [[[4, 5], [6, 7]], [[8, 9], [10, 11]]]
    Path("store/frames.u8").write_bytes(bytes(11))
    with pytest.raises(InputError, match=r"frames\.u8 does not have"):
        content("store", 2)


def test_unpadded_frame_numbers_keep_their_order(tiny, aligned):
    folder = shutil.copytree(tiny["gait"] / "001/nm-01/020", Path("raw/001/nm-01/020"))
    for number, path in zip((2, 9, 10, 11, 100), sorted(folder.iterdir()), strict=True):
        path.rename(folder / f"{number}.png")
    assert_same(content("raw"), dict(list(aligned.items())[:1]))


def rewritten(root, change):
    for path in shutil.copytree(root, Path("raw")).rglob("*.png"):
        write_image(path, change(read_image(path)))
    return "raw"


def test_masks_in_one_colour_give_the_same_frames(tiny):
    red = content(rewritten(tiny["gait"], lambda mask: (mask > 127) * np.uint8([128, 0, 0])))
    shutil.rmtree("raw")
    assert_same(red, content(rewritten(tiny["gait"], lambda mask: (mask > 127) * np.uint8(255))))


def test_figures_on_white_are_refused(tiny):
    with pytest.raises(InputError, match="white background"):
        content(rewritten(tiny["gait"], np.invert))


def test_frames_at_another_depth_are_named_and_join_no_sequence(tiny, aligned, caplog):
    root = shutil.copytree(tiny["gait"], Path("sets/train"))
    frame = min(root.rglob("*.png"))
    for folder in (frame.parent / "thumbs", root / "001/walk"):
        write_image(folder / "1.png", read_image(frame))
    assert_same(content(root), aligned)
    assert "001/walk" in caplog.text
    shutil.rmtree(root / "001/walk")
    with pytest.raises(InputError, match="too deep"):
        content("sets")


def test_a_partition_splits_the_subjects(tiny, caplog):
    def split(**document):
        Path("split.json").write_text(json.dumps(document))
        return GaitDataModule(tiny["gait"], partition="split.json")

    data = split(TRAIN_SET=["009", "002", "777"], TEST_SET=["001", "005"])
    assert data.names == ["002", "009"]
    assert "does not name: 003, 004" in caplog.text
    assert set(data.split("val").probe_gallery.keys[:, 0]) == {"001", "005"}
    with pytest.raises(InputError, match="002 in both"):
        split(TRAIN_SET=["001", "002"], TEST_SET=["002"]).setup("fit")
    with pytest.raises(InputError, match="in quotes"):
        split(TRAIN_SET=[1, 2], TEST_SET=[3]).setup("fit")
