"""Lists of labels in the layouts of public data sets give each image its own label and split."""

import io
import json
import tarfile
from pathlib import Path

import numpy as np
import pytest

from lit_tasks.classification import ClassificationDataModule
from lit_tasks.core import InputError
from lit_tasks.core.io.images import encode_image, write_image
from lit_tasks.face import FaceDataModule
from lit_tasks.face.alignment import TEMPLATE
from lit_tasks.face.formats.landmarks import read_landmarks
from lit_tasks.face.formats.layout import read_any_pair_list

ROOT = Path("data")
KINDS = ["ash", "birch", "oak"]
SPLITS = {"train": range(12), "val": range(12, 18), "test": range(18, 24)}


def fill(text, n):
    split = next(name for name, own in SPLITS.items() if n in own)
    hot = ",".join(str(int(n % 3 == k)) for k in range(3))
    return text.format(n=n, kind=KINDS[n % 3], k=n % 3, split=split, hot=hot, few=n % 6, two=n % 2)


def images(pattern, *splits):
    """An image's shade is its number."""
    for n in (n for split in splits or ["train"] for n in SPLITS[split]):
        write_image(ROOT / fill(pattern, n), np.full((4, 4, 3), n, np.uint8))


def table(name, head, row, *splits):
    rows = [fill(row, n) for split in splits or ["train"] for n in SPLITS[split]]
    (ROOT / name).parent.mkdir(parents=True, exist_ok=True)
    (ROOT / name).write_text("\n".join([*filter(None, [head]), *rows]) + "\n")


def read(**settings):
    """Each split's labels by the shade of their images."""
    data = ClassificationDataModule(ROOT, image_size=4, val_share=0, **settings)
    found = {}
    for split in SPLITS:
        if (samples := data.split(split)) and not (split == "val" and data.validates_on_test):
            found[split] = {
                int(x.max()): data.names[y]
                for x, y in map(samples.__getitem__, range(len(samples)))
            }
    return found


def truth(*splits, label="{kind}"):
    return {split: {n: fill(label, n) for n in SPLITS[split]} for split in splits}


def kaggle():
    images("train_images/id{n}.png"), images("test_images/id{n}.png", "test")
    table("train.csv", "id_code,diagnosis", "id{n},{kind}")
    table("test.csv", "id_code,site", "id{n},s{two}", "test")
    table("sample_submission.csv", "id_code,diagnosis", "id{n},ash", "test")
    return ["train"]


def numbered_alike_in_each_split():
    images("train/{n}.png"), images("test/{few}.png", "test")
    table("trainLabels.csv", "id,label", "{n},{kind}")
    return ["train"]


def lists_in_the_splits():
    images("{split}/{few}_{n}.png", *SPLITS)
    for split in SPLITS:
        table(f"{split}/_classes.csv", "filename, ash, birch, oak", "{few}_{n}.png,{hot}", split)
    return SPLITS


def json_lines():
    images("{split}/{n}.png", "train", "test")
    for split in ("train", "test"):
        row = '{{"file_name": "{n}.png", "label": "{kind}", "note": "a, b"}}'
        table(f"{split}/metadata.jsonl", "", row, split)
    return ["train", "test"]


def one_json_object():
    images("photos/{n}.png")
    (ROOT / "labels.json").write_text(json.dumps({f"{n}.png": KINDS[n % 3] for n in range(12)}))
    return ["train"]


def paths_of_another_machine():
    images("pics/{two}/{n}.png")
    table("annotations/all.tsv", "", "C:\\Users\\me\\trees\\pics\\{two}\\{n}.PNG\t{kind}")
    return ["train"], {"labels": "annotations/all.tsv"}


def images_in_parts():
    images("images_part_{two}/ISIC_{n:07}.png")
    table("ISIC_GroundTruth.csv", "image,ash,birch,oak", "ISIC_{n:07},{hot}")
    return ["train"]


def extra_columns():
    images("img/{n}.png", *SPLITS)
    head = ",url,file,width,species,score,fold,set"
    table("info.csv", head, "{n},http://a/{n}.jpg,{n}.jpg,64,{kind},0.{n}7,{two},{split}", *SPLITS)
    return SPLITS


def number_and_name():
    images("{split}/{kind}/{few}_{n}.png", *SPLITS)
    head = "class id,filepaths,labels,data set,latin"
    row = "{k},{split}/{kind}/{few}_{n}.png,{kind},{split},x{k}"
    table("birds.csv", head, row, *SPLITS)
    return SPLITS


def boxes_beside_the_class():
    images("train/{kind}/images/{n}.png"), images("val/images/{n}.png", "val")
    table("val/val_annotations.txt", "", "{n}.png\t{kind}\t0\t{n}\t60\t62", "val")
    table("words.txt", "", "{kind}\ta tree")
    return ["train", "val"]


def splits_that_only_name_images():
    images("images/{kind}/{n}.png", "train", "test")
    for split in ("train", "test"):
        table(f"meta/{split}.txt", "", "{kind}/{n}", split)
    return ["train", "test"]


def labels_and_splits_apart():
    images("images/{n}.png", *SPLITS)
    table("labels.csv", "", "{n}.png,{kind}", *SPLITS)
    table("splits.csv", "file,split", "{n}.png,{split}", *SPLITS)
    return SPLITS


def one_list_over_the_split_folders():
    images("{split}/{n}.png", *SPLITS)
    table("labels.csv", "name,class", "{n},{kind}", *SPLITS)
    return SPLITS


def namesakes_in_class_folders():
    for n in range(12):
        write_image(ROOT / KINDS[n % 3] / f"{n // 3}.png", np.full((4, 4, 3), n, np.uint8))
    rows = (f"{n // 3}.png,{KINDS[n % 3]}\n" for n in range(12))
    (ROOT / "labels.csv").write_text("".join(rows))
    return ["train"]


def a_list_in_each_batch():
    images("batch{two}/{n}.png")
    for batch in (0, 1):
        rows = (f"{n}.png;{KINDS[n % 3]}\n" for n in range(batch, 12, 2))
        (ROOT / f"batch{batch}/labels.csv").write_text("".join(rows))
    return ["train"]


def a_list_that_corrects_the_folders():
    images("folder{two}/{n}.png")
    table("cleaned.csv", "path,label", "folder{two}/{n}.png,{kind}")
    return ["train"]


def tables_that_are_no_labels():
    images("{kind}/{n}.png")
    table("LICENSE.txt", "All are CC-BY:", "{kind}/{n}.png by someone")
    table("captions.csv", "file,text", "{kind}/{n}.png,picture {n}")
    table("sizes.csv", "file,width,height", "{kind}/{n}.png,4,4")
    table("meta.csv", "file,tree,site", "{kind}/{n}.png,{k},{two}")
    (ROOT / "classes.csv").write_text("id,name\n0,ash\n1,birch\n2,oak\n")
    (ROOT / "notes.txt").write_bytes(b"caf\xe9")
    (ROOT / "download.tar.gz").write_bytes(b"\x1f\x8b")
    return ["train"]


def explicit_columns():
    images("a/{n}.png"), images("b/{n}.png", "val"), images("b/{few}.png", "test")
    table("x.csv", "", "{two},{n},{kind},{few}")
    return ["train"], {"labels": "x.csv", "image_folder": "a", "image_column": 2, "label_column": 3}


def a_list_or_a_folder_for_each_split():
    images("deep/t/{kind}/{n}.png"), images("deep/v/{n}.png", "val")
    table("answers.csv", "ImageId,PredictionString", "{n},{kind} 1 2 30 40 {kind} 5 6 7 8 ", "val")
    return ["train", "val"], {"labels": {"train": "deep/t", "val": "answers.csv"}}


def a_test_list_of_other_facts():
    images("images/{n}.png", "train", "test")
    table("train.csv", "id,site,label", "{n},{two},{kind}")
    table("test.csv", "id,neighbour", "{n},{kind}", "test")
    return ["train"]


def a_test_list_with_more_flags():
    images("images/{n}.png", "train", "test")
    table("train.csv", "id,ash,birch,oak", "{n},{hot}")
    table("test.csv", "id,ash,birch,oak,weight", "{n},{hot},{two}", "test")
    return ["train", "test"]


def a_flag_for_validation():
    images("images/{n}.png", "train", "val")
    rows = (f"{n}.png,{KINDS[n % 3]},{n > 11}\n" for n in range(18))
    (ROOT / "labels.csv").write_text(f"fname,tree,is_valid\n{''.join(rows)}")
    return ["train", "val"]


def one_list_over_deeper_split_folders():
    images("trees/{split}/{kind}/{n}.png", *SPLITS)
    table("labels.csv", "path,label", "trees/{split}/{kind}/{n}.png,{kind}", *SPLITS)
    return SPLITS


def captions_beside_class_folders():
    images("train/{kind}/{n}.png")
    table("train/metadata.jsonl", "", '{{"file_name": "{kind}/{n}.png", "text": "a photo of {n}"}}')
    return ["train"]


def a_log_and_boxes_beside_numbered_images():
    images("train/{kind}/{n}.png")
    table("train_history.csv", "epoch,loss,lr", "{n},0.{n}1,0.001")
    table("train/ash/ash_boxes.txt", "", "{n}.png 0 {two} 63 63")
    table("out/val_classes.csv", "class,samples,accuracy", "{kind},{n},0.5")
    table("train/oak/2.txt", "", "{k} 0.5 0.5 0.2 0.2")
    return ["train"]


def a_training_list_that_numbers_the_folders():
    images("{split}/{kind}/{n}.png", "train", "val")
    table("train.txt", "", "train/{kind}/{n}.png {k}")
    return ["train", "val"]


def a_column_that_only_one_table_has():
    images("images/{n}.png", "train", "test")
    table("entries.csv", "file,finding,site", "{n}.png,{kind},s{two}", "train", "test")
    table("readers.csv", "file,reader", "{n}.png,r{two}")
    table("test_list.txt", "", "{n}.png", "test")
    return ["train", "test"], {"label_column": "finding"}


def named_flags_with_empty_cells():
    images("images/{n}.png")
    table("train.csv", "id,ash,birch,oak,site", "{n},{hot},s{two}")
    (ROOT / "train.csv").write_text((ROOT / "train.csv").read_text().replace(",0,", ",,", 3))
    return ["train"], {"label_column": KINDS}


def shards_by_name():
    return shards()[:1], {"labels": {"train": "trees-train-0000.tar"}}


def shards():
    ROOT.mkdir()
    for split, word in (("train", "train"), ("val", "validation")):
        with tarfile.open(ROOT / f"trees-{word}-0000.tar", "w") as tar:
            for n in SPLITS[split]:
                png = encode_image(np.full((4, 4, 3), n, np.uint8), ".png")
                for name, data in ((f"{n}.png", png), (f"{n}.cls", str(n % 3).encode())):
                    member = tarfile.TarInfo(name)
                    member.size = len(data)
                    tar.addfile(member, io.BytesIO(data))
    (ROOT / "classnames.txt").write_text("\n".join(KINDS))
    return ["train", "val"]


LAYOUTS = [
    kaggle,
    numbered_alike_in_each_split,
    lists_in_the_splits,
    json_lines,
    one_json_object,
    paths_of_another_machine,
    images_in_parts,
    extra_columns,
    number_and_name,
    boxes_beside_the_class,
    splits_that_only_name_images,
    labels_and_splits_apart,
    one_list_over_the_split_folders,
    namesakes_in_class_folders,
    a_list_in_each_batch,
    a_list_that_corrects_the_folders,
    tables_that_are_no_labels,
    explicit_columns,
    a_list_or_a_folder_for_each_split,
    a_test_list_of_other_facts,
    a_test_list_with_more_flags,
    a_flag_for_validation,
    one_list_over_deeper_split_folders,
    captions_beside_class_folders,
    a_log_and_boxes_beside_numbered_images,
    a_training_list_that_numbers_the_folders,
    a_column_that_only_one_table_has,
    named_flags_with_empty_cells,
    shards,
    shards_by_name,
]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_image_gets_its_own_label_and_split(layout):
    made = layout()
    splits, settings = made if isinstance(made, tuple) else (made, {})
    assert read(**settings) == truth(*splits)


@pytest.mark.parametrize("layout", [lists_in_the_splits, extra_columns, kaggle, shards])
def test_faces_take_their_identities_from_lists_too(layout):
    splits = layout()
    data = FaceDataModule(ROOT, test_pairs=[], image_size=4)
    train = data.split("train")
    assert {int(train[n][0].max()): data.names[train[n][1]] for n in range(12)} == truth("train")[
        "train"
    ]
    assert len(data.split("val") or ()) == 6 * ("val" in splits)


def test_the_list_of_identities_is_told_from_the_others():
    images("img_align/{n:06}.png")
    table("identity_set.txt", "", "{n:06}.jpg {k}")
    table("list_eval_partition.txt", "", "{n:06}.jpg {two}")
    table("list_attr.txt", "12\nBald Young", "{n:06}.jpg -1 1")
    assert FaceDataModule(ROOT).names == ["0", "1", "2"]


def test_a_list_of_some_class_folders_is_refused_until_it_is_chosen():
    images("{kind}/{n}.png")
    rows = (f"{KINDS[n % 3]}/{n}.png,{KINDS[n % 3]}\n" for n in range(12) if n % 3)
    (ROOT / "labels.csv").write_text("".join(rows))
    with pytest.raises(InputError, match=r"labels.csv leaves out .* ash. Set data.labels"):
        read()
    assert len(read(labels="labels.csv")["train"]) == 8
    assert read(labels=".") == truth("train")


@pytest.mark.parametrize(
    ("folders", "name", "head", "row", "problem"),
    [
        (
            ["a/{n}.png", "b/{n}.png"],
            "train.csv",
            "",
            "{n},{kind}",
            r"a/0.png or b/0.png.*image_folder",
        ),
        (["a/{n}.png"], "meta.csv", "id,dx,sex", "{n},{kind},s{two}", r"dx, sex.*label_column"),
        (["f{two}/{n}.png"], "who.csv", "file,by", "{n}.png,{kind}", r"who.csv.*label_column"),
        (["train_x/{n}.png", "test_x/{n}.png"], "train.xlsx", "", "", r"train.xlsx.*data.labels"),
        (["{n}.png"], "train.csv", "id,label", "x{n},{kind}", r"train.csv; 12 loose.*data.labels"),
        (["images/{n}.jpg", "anno/masks/{n}.png"], "anno/train.txt", "", "{n} {k}", "image_folder"),
        (["{kind}/{n}.png"], "results.csv", "file,class", "{n}.png,ash", "line 3 .*unlike its"),
        (["{n}.png"], "train.csv", "id,a,b,c\n-,-,-,-", "{n}.png,{hot}", "each class its own"),
        (["{n}.png"], "train.csv", "", '{n}.png,"{kind}', r"line 1.*quotes"),
        (["{n}.png"], "train.jsonl", "", '{{"file": "{n}.png", "label": [{hot}]}}', "row of flags"),
    ],
)
def test_what_could_be_misread_is_refused(folders, name, head, row, problem):
    for pattern in folders:
        images(pattern)
    table(name, head, row)
    with pytest.raises(InputError, match=problem):
        read()


def test_a_test_list_of_zeros_has_no_labels():
    images("{n}.png", "train", "test")
    table("train.txt", "", "{n}.png {k}"), table("test.txt", "", "{n}.png 0", "test")
    assert read() == truth("train", label="{k}")


def test_a_lists_numbers_match_folders_with_leading_zeros():
    images("train/00{k}/{n}.png"), images("val/{n}.png", "val")
    table("val.csv", "file,label", "{n}.png,{k}", "val")
    assert read() == truth("train", "val", label="00{k}")


def test_a_flag_that_is_neither_yes_nor_no_is_named():
    images("{n}.png"), table("train.csv", "id,a,b", "{n},{two},{k}")
    with pytest.raises(InputError, match=r"line 4: '2' is not 0 or 1. Mend the column b"):
        read(label_column=["a", "b"])


def test_several_choices_in_one_cell_are_tags():
    images("{n}.png")
    table("labels.tsv", "image\tchoice", '{n}.png\t{{"choices": ["{kind}", "tree"]}}')
    assert ClassificationDataModule(ROOT, multilabel=True).names == [*KINDS, "tree"]


def test_what_the_given_list_leaves_out_is_told(caplog):
    images("{split}/{kind}/{n}.png", "train", "val")
    table("mine.csv", "", "{n}.png,{kind}")
    assert read(labels="mine.csv") == truth("train")
    assert "Taking no labels or splits from val." in caplog.text


@pytest.mark.parametrize("name", ["val.csv", "lfw_ann.txt"])
def test_pairs_are_no_identities(name):
    images("train/{kind}/{n}.png"), images("others/{n}.png", "val")
    table(name, "", "others/{n}.png,others/12.png,{two}", "val")
    data = FaceDataModule(ROOT)
    assert data.names == KINDS
    assert data.split("val") is None


def test_a_namesake_does_not_stand_in_for_a_missing_image():
    numbered_alike_in_each_split()
    (ROOT / "train/2.png").unlink()
    with pytest.raises(InputError, match="line 4: there is no image '2'"):
        read()


def test_a_scored_list_is_not_read_onto_the_training_images():
    images("train/{n}.png")
    table("train.csv", "id,label", "{n},{kind}")
    table("val.csv", "id,label", "{few},{kind}x", "val")
    with pytest.raises(InputError, match="another label for training"):
        read()


@pytest.mark.parametrize(
    "text",
    [
        "a_1.png 1\na_2.png 1\na_1.png 0\nb_1.png 0\n",
        "a_1 7\r\na_2 7\r\n\r\na_1 0\r\nb_1 0",
        "a_1 a_2 1\na_1 b_1 0\n",
        "1 a_1.jpg a_2.jpg\n0 a_1.jpg b_1.jpg\n",
        "fold,p1,p2,label,score\n1,a_1.png,a_2.png,1,0.7\n1,a_1.png,b_1.png,0,0.1\n",
    ],
)
def test_pairs_may_take_two_lines_and_lack_suffixes_and_folders(text):
    names = [f"set/aligned images/{name}.png" for name in ("a_1", "a_2", "b_1")]
    for name in names:
        write_image(Path(name), np.zeros((2, 2, 3), np.uint8))
    Path("set/pairs.txt").write_bytes(text.encode())
    paths, rows = read_any_pair_list(Path("set/pairs.txt"))
    assert ([paths[n] for n in range(3)], rows.tolist()) == (
        [*map(Path, names)],
        [[0, 1, 1], [0, 2, 0]],
    )
    Path("set/pairs.txt").write_text("a_1.png 1\na_2.png 1\na_1.png 0\nb_1.png 1\n")
    with pytest.raises(InputError, match=r"line 3: .*with one label"):
        read_any_pair_list(Path("set/pairs.txt"))


@pytest.mark.parametrize("name", ["me", "me.png", "/elsewhere/2024/me.jpg"])
def test_landmarks_may_lack_suffixes_and_folders(name):
    write_image(Path("photos/2024/me.png"), np.zeros((2, 2, 3), np.uint8))
    points = ",".join(map(str, TEMPLATE.ravel()))
    Path("points.csv").write_text(f"{name.replace('me', 'you')},{points}\n{name},{points}\n")
    found = read_landmarks(Path("points.csv"), Path("photos"))
    np.testing.assert_allclose(found[Path("photos/2024/me.png").resolve()], TEMPLATE)
