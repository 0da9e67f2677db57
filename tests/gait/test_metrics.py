import csv
import json
import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch

from lit_tasks.cli import main
from lit_tasks.core import InputError
from lit_tasks.gait import GaitRetrieval, Reranking
from lit_tasks.gait.evaluation import distances
from lit_tasks.gait.evaluation.protocols import arrange, read_protocol
from lit_tasks.gait.evaluation.reports import write_submission, write_view_table
from tests.gait.inputs import LAYOUTS, scored_set
from tests.references import assert_digest, numbers
from tests.support import repaint

EXPECTED = numbers("gait", "OpenGait")


@pytest.fixture(autouse=True)
def several_chunks(monkeypatch):
    monkeypatch.setattr(distances, "MAX_DISTANCES_AT_ONCE", 2000)


def scored(protocol, keys, embeddings, listed=None, **arguments):
    probe_gallery, used = arrange(read_protocol(protocol), keys, listed)
    metric, labels = (
        GaitRetrieval(probe_gallery, **arguments),
        torch.tensor(keys[used, 0].astype(int)),
    )
    for rows in torch.arange(len(used)).split(50):
        metric.update(embeddings[used][rows], labels[rows], rows)
    return {name: value.item() for name, value in metric.compute().items()}, metric


@pytest.mark.parametrize("case", EXPECTED["protocols"])
def test_each_protocols_figures_equal_opengaits(case):
    name, _, distance = case.partition(" ")
    data = scored_set(next(layout for layout in LAYOUTS if name.startswith(layout)))
    scores, _ = scored(name, *data, distance=distance or "euclidean")
    # OpenGait rounds each cell to 0.01%.
    expected = EXPECTED["protocols"][case]
    assert {key: scores[key] for key in expected} == pytest.approx(expected, abs=6e-5)


def test_the_headline_is_the_mean_of_the_conditions_or_the_one_named():
    casia, sustech = (scored(name, *scored_set(name))[0] for name in ("casia_b", "sustech1k"))
    assert casia["rank1"] == pytest.approx(
        np.mean([casia[f"{c}/rank1"] for c in ("nm", "bg", "cl")])
    )
    assert sustech["rank5"] == sustech["overall/rank5"] > sustech["rank1"]


def test_reranking_equals_opengaits():
    keys, embeddings, listed = scored_set("gait3d")
    probes = torch.tensor(np.isin(["-".join(key) for key in keys], listed))
    rows = (mask.nonzero()[:, 0] for mask in (probes, ~probes))
    reranked = torch.cat(list(Reranking().distance_rows(embeddings, *rows, "euclidean")))
    # OpenGait holds its weights in half precision.
    assert_digest(reranked, EXPECTED["reranked"], tolerance=1e-3)
    plain, _ = scored("gait3d", keys, embeddings, listed)
    assert (
        scored("gait3d", keys, embeddings, listed, reranking=Reranking())[0]["map"] != plain["map"]
    )


def test_grews_submission_equals_opengaits():
    keys, embeddings, _ = scored_set("grew")
    keys[::5, 1], keys[:, 2] = "03", [f"v{n}" for n in range(len(keys))]
    scores, metric = scored("grew_submission", keys, embeddings)
    write_submission(Path("grew.csv"), metric.submission, metric.split.keys)
    header, *rows = Path("grew.csv").read_text().splitlines()
    assert header == "videoId," + ",".join(f"rank{k}" for k in range(1, 21))
    assert (rows[:2], scores) == (EXPECTED["submission"], {})


@pytest.mark.parametrize(("skip", "rank1"), [("false", 0.25), ("true", 1)])
def test_probes_with_no_mate_are_counted(skip, rank1):
    Path("own.yaml").write_text(
        f"skip_mateless: {skip}\nconditions:\n  all: {{probes: [00], gallery: [01]}}"
    )
    keys = np.array([key.split() for key in ("1 00 a", "1 01 b", "2 00 a", "3 00 b", "4 01 a")])
    scores, _ = scored("own.yaml", keys, torch.tensor([1.0, 1, 2, 3, 4]).view(5, 1, 1))
    assert (scores["rank1"], scores["mateless_probes"], scores["mateless_share"]) == (
        rank1,
        2,
        0.75,
    )


@pytest.mark.parametrize("name", ["casia_b", "gait3d"])
@pytest.mark.parametrize("value", [1, torch.nan])
def test_a_collapsed_embedding_is_no_hit(name, value):
    keys, embeddings, listed = scored_set(name)
    scores, _ = scored(name, keys, torch.full_like(embeddings, value), listed)
    assert scores["rank1"] == 0
    assert scores.get("map", 0) < 0.05


def test_without_a_gallery_each_sequence_is_matched_against_the_others():
    metric = GaitRetrieval()
    metric.update(torch.tensor([0, 1, 5, 9, 10.0]).view(5, 1, 1), torch.tensor([0, 0, 1, 2, 3]))
    assert [
        metric.compute()[key].item() for key in ("rank1", "map", "mateless_probes")
    ] == pytest.approx([0.4, 1, 3])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "conditions: {all: {probes: [zz]}}",
            r"finds no probes \(\['zz'\]\) among the types 01, 02",
        ),
        ("conditions: {all: {probes: [01]}}\nrank: [1]", "own.yaml is no protocol.*rank"),
        ("conditions: {all: {probes: [01]}", "own.yaml is no protocol"),
        ("", "own.yaml is no protocol"),
    ],
)
def test_a_bad_protocol_is_named(text, message):
    Path("own.yaml").write_text(text)
    with pytest.raises(InputError, match=message):
        scored("own.yaml", *scored_set("grew"))


def test_a_run_writes_its_view_matrix_and_tests_on_another_data_set(new_run, tiny):
    Path("own.yaml").write_text("gallery: one\nconditions:\n  all: {probes: ['*/nm-02/020']}")
    Path("split.json").write_text(json.dumps({"TRAIN_SET": [], "TEST_SET": ["71", "72", "99"]}))
    for subject in "123":
        shutil.copytree(tiny["gait"] / f"00{subject}", f"other/7{subject}")
    repaint(Path("other"))
    run = new_run("gait").fit()
    header, *rows = csv.reader((run.folder / "val_views.csv").read_text().splitlines())
    matrix = np.array([row[2:] for row in rows], float)
    assert header[2:] == [row[1] for row in rows] == ["020", "055", "090"]
    assert matrix[~np.eye(3, dtype=bool)].mean() == pytest.approx(
        run.metrics["val/rank1"], abs=1e-4
    )
    assert cv2.imread(str(run.folder / "pictures/val_views.png")).std() > 10
    args = (
        "--data.test_root=other",
        "--data.test_partition=split.json",
        "--data.test_protocol=own.yaml",
    )
    main(run.command(*args, subcommand="test"))
    assert run.other_scores["test/rank1"] in (0, 0.5, 1)
    assert 0 < run.other_scores["test/map"] <= 1


def test_a_trial_that_cannot_mean_much_is_warned_of(caplog):
    keys, _, listed = scored_set("gait3d")
    arrange(read_protocol("gait3d"), keys, [*listed, "absent"])
    keys, _, _ = scored_set("oumvlp")
    arrange(read_protocol("oumvlp"), keys[keys[:, 0] == "001"], None)
    keys[:, 2] = np.arange(len(keys))
    arrange(read_protocol("oumvlp"), keys, None)
    assert [message[:12] for message in caplog.messages][1:] == ["The gallery ", "Subjects har"]
    assert f"{len(listed)} of the partition's {len(listed) + 1}" in caplog.messages[0]


def test_a_name_like_a_formula_stays_text():
    write_view_table(Path("views.csv"), {"=1+1": np.ones((1, 1))}, ["-A1"])
    assert Path("views.csv").read_text().splitlines()[1] == "'=1+1,'-A1,1.0000"
