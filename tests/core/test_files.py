import os
import pickle
import shutil

import numpy as np

from lit_tasks.core.data import label_folders
from lit_tasks.core.data.label_folders import read_label_folders
from lit_tasks.core.io.decoding import read_image
from lit_tasks.core.io.images import write_image

RED = np.full((4, 6, 3), (255, 0, 0), np.uint8)


def test_label_folders_hold_only_visible_images_in_natural_order(tmp_path):
    wanted = ["s2/1.PNG", "s2/2.jpg", "s2/10.png", "s2/old/é 1.bmp", "s10/1.png"]
    strays = ["s2/._1.png", ".ipynb_checkpoints/1.png", "__MACOSX/s2/1.png", "loose.png"]
    for name in wanted + strays:
        write_image(tmp_path / name, RED)
    (tmp_path / "notes").mkdir()
    (tmp_path / "notes/readme.txt").touch()
    found = pickle.loads(pickle.dumps(read_label_folders(tmp_path)))
    assert found.names == ["s2", "s10"]
    assert found.labels.tolist() == [0, 0, 0, 0, 1]
    assert [found.images.paths[index] for index in range(5)] == [tmp_path / name for name in wanted]


def test_images_are_rgb(tmp_path):
    (tmp_path / "red.ppm").write_bytes(b"P6 6 4 255\n" + RED.tobytes())
    assert np.array_equal(read_image(tmp_path / "red.ppm"), RED)
    write_image(tmp_path / "copy.png", RED)
    assert np.array_equal(read_image(tmp_path / "copy.png"), RED)


def test_a_large_listing_is_cached_until_a_folder_changes(tmp_path, monkeypatch):
    monkeypatch.setattr(label_folders, "MIN_CACHED_IMAGES", 2)
    for name in ("a/1.png", "b/deep/1.png"):
        write_image(tmp_path / name, RED)
    read_label_folders(tmp_path)
    with monkeypatch.context() as patch:
        patch.delattr(label_folders, "image_names")
        assert read_label_folders(tmp_path).images.paths[1] == tmp_path / "b/deep/1.png"
    write_image(tmp_path / "b/deep/2.png", RED)
    os.utime(tmp_path / "b/deep", (0, 0))
    assert read_label_folders(tmp_path).labels.tolist() == [0, 1, 1]
    shutil.rmtree(tmp_path / "a")
    assert read_label_folders(tmp_path).names == ["b"]
