import shutil

import pytest

from lit_tasks.core import InputError
from lit_tasks.face import FaceDataModule
from lit_tasks.face.formats.layout import read_any_pair_list


@pytest.fixture
def pair_list(tmp_path):
    (tmp_path / "a").mkdir()
    for name in ("a/1.jpg", "a/2.JPG", "a/my, 3.png"):
        (tmp_path / name).touch()
    return tmp_path / "pairs.txt"


@pytest.mark.parametrize(
    "text",
    [
        'a/1.jpg a/2.JPG 1\na/1.jpg "a/my, 3.png" 0\n',
        '\ufeffa/1.jpg  a/2.JPG 1 \r\n\r\n# note\r\na/1.jpg "a/my, 3.png" 0',
        "a\\1.jpg\ta\\2.JPG\tTrue\na\\1.jpg\ta\\my, 3.png\tFALSE\n",
        'Pairs\nfirst,second,same\n"a/1.jpg","a/2.JPG","1"\n,,\na/1.jpg, "a/my, 3.png", 0\n',
        "a/1.jpg;a/2.JPG;1;\na/1.jpg;a/my, 3.png;0;\n",
    ],
)
def test_pair_lists_as_people_save_them(text, pair_list):
    pair_list.write_bytes(text.encode())
    paths, pairs = read_any_pair_list(pair_list)
    assert [paths[index].name for index in range(len(paths))] == ["1.jpg", "2.JPG", "my, 3.png"]
    assert pairs.tolist() == [[0, 1, 1], [0, 2, 0]]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("a/1.jpg a/9.jpg 0", "line 2: there is no image .*9.jpg"),
        ("a/1.jpg a/2.JPG", "line 2: expected two paths"),
        ("a/1.jpg a/2.JPG 2", "line 2: expected two paths"),
        ("a/1 a/7 0", "line 2: there is no image"),
        ("", "both kinds"),
    ],
)
def test_a_bad_line_is_named(line, message, pair_list):
    pair_list.write_text(f"a/1.jpg a/2.JPG 1\n{line}\n")
    with pytest.raises(InputError, match=message):
        read_any_pair_list(pair_list)


def test_without_a_pair_list_pairs_come_from_the_val_folder(tiny):
    shutil.copytree(tiny["face"], "data", ignore=shutil.ignore_patterns("pairs.txt"))
    faces = FaceDataModule("data").split("val")
    assert len(faces.pairs["val"].rows) > 100
    paths = faces.sets["val"].images.paths
    for first, second, same in faces.pairs["val"].rows:
        assert (paths[first].parent == paths[second].parent) == same


def test_a_person_who_is_named_like_a_split_is_pointed_out(tiny, tmp_path):
    shutil.copytree(tiny["face"] / "train", "people")
    shutil.move("people/train-000", "people/val")
    with pytest.raises(InputError, match="if val is a person, rename"):
        FaceDataModule("people").split("train")


def test_identity_folders_alone_train_without_scores(new_run, tiny):
    run = new_run("face", f"--data.root={tiny['face'] / 'train'}").fit()
    assert "no validation split" in run.log
    assert run.checkpoint()["global_step"] == run.metrics["step"] == 4
