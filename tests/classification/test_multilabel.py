"""Images with any number of classes: reading, scoring, thresholds, predict and export."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from sklearn.metrics import average_precision_score, f1_score
from torch.utils.data import DataLoader, TensorDataset

from lit_tasks.classification import (
    ClassificationDataModule,
    ConvNet,
    ImageClassification,
    TagScores,
)
from lit_tasks.classification.multilabel import best_thresholds
from lit_tasks.cli import main
from lit_tasks.core import InputError
from lit_tasks.core.io.images import write_image
from lit_tasks.inference import load
from tests.answers import table
from tests.support import stock_trainer

NAMES = ["blue", "green", "red"]


def painted(folder, count, seed=0):
    """Flags of which colours each image has, often faintly."""
    rng = np.random.default_rng(seed)
    flags = rng.random((count, 3)) < [0.5, 0.3, 0.2]
    for n, own in enumerate(flags):
        colour = 60 + own[::-1] * rng.uniform(0, 150, 3) + rng.normal(0, 15, 3)
        write_image(Path(folder, f"{n}.png"), np.full((8, 8, 3), colour.clip(0, 255), np.uint8))
    return flags


def tags(own):
    return [name for name, flag in zip(NAMES, own, strict=True) if flag]


def one_hot(flags):
    rows = (f"{n}.png,{','.join(map(str, own * 1))}\n" for n, own in enumerate(flags))
    return f"file,{','.join(NAMES)}\n{''.join(rows)}"


def column(separator):
    return lambda flags: "".join(
        f'{n}.png,"{separator.join(tags(f))}"\n' for n, f in enumerate(flags)
    )


FORMS = {
    "one-hot": ("csv", one_hot, {}),
    "spaces": ("csv", column(" "), {"multilabel": True}),
    "commas": ("csv", column(", "), {"multilabel": True}),
    "plus": ("csv", column("+"), {"tag_separator": "+"}),
    "pandas": (
        "csv",
        lambda flags: "".join(f'{n}.png,"{tags(own)}"\n' for n, own in enumerate(flags)),
        {"multilabel": True},
    ),
    "a row a tag": (
        "csv",
        lambda flags: "".join(
            f"{n}.png,{t}\n" for n, f in enumerate(flags) for t in tags(f) or [""]
        ),
        {"multilabel": True},
    ),
    "arrays": (
        "jsonl",
        lambda flags: "\n".join(
            json.dumps({"id": n, "tags": tags(f)}) for n, f in enumerate(flags)
        ),
        {},
    ),
}


@pytest.mark.parametrize("form", FORMS)
def test_tags_in_any_form_give_their_flags(form):
    flags, (suffix, text, settings) = painted("data", 20), FORMS[form]
    Path(f"data/labels.{suffix}").write_text(text(flags))
    data = ClassificationDataModule("data", val_share=0, **settings)
    assert (data.names, data.split("train").labels.tolist()) == (NAMES, flags.tolist())


@pytest.mark.parametrize("separator", [" ", "|"])
def test_labels_made_of_other_labels_need_a_setting(separator):
    flags = [own for own in painted("data", 20) if own.any()]
    Path("data/labels.csv").write_text(column(separator)(flags))
    with pytest.raises(InputError, match=r"consists of other labels.*data\.multilabel"):
        ClassificationDataModule("data").setup("fit")
    assert f"blue{separator}green" in ClassificationDataModule("data", multilabel=False).names


def test_a_name_of_two_words_is_one_class():
    painted("data", 4)
    names = ["flat retriever", "golden retriever", "golden tabby", "tabby"]
    Path("data/labels.csv").write_text("".join(f"{n}.png,{x}\n" for n, x in enumerate(names)))
    assert ClassificationDataModule("data").names == names


@pytest.mark.parametrize("seed", range(5))
def test_scores_equal_scikit_learns_and_no_threshold_has_a_better_f1(seed):
    rng = np.random.default_rng(seed)
    targets = rng.random((60, 4)) < 0.3
    logits = torch.tensor((rng.normal(size=(60, 4)) + targets).round(1), dtype=torch.float32)
    thresholds = best_thresholds(logits, torch.tensor(targets))
    scores = TagScores(thresholds.tolist())(logits, torch.tensor(targets).float())
    given = logits.sigmoid() >= thresholds
    assert scores["map"] == pytest.approx(average_precision_score(targets, logits))
    assert scores["f1"] == pytest.approx(f1_score(targets, given, average="macro"))
    assert scores["micro_f1"] == pytest.approx(f1_score(targets, given, average="micro"))
    cuts = [f1_score(targets, logits >= cut, average=None) for cut in logits.unique()]
    assert scores["f1"] == pytest.approx(np.max(cuts, 0).mean())


def test_validation_is_not_flattered_by_its_own_thresholds():
    torch.manual_seed(0)
    logits, targets = torch.randn(50, 200), (torch.rand(50, 200) < 0.1).float()
    metric = TagScores()
    metric.update(logits, targets)
    shown = metric.compute()["f1"]
    own, unseen = (TagScores(metric.thresholds)(x, targets)["f1"] for x in (logits, logits.flip(0)))
    assert shown == pytest.approx(float(unseen), abs=0.04)
    assert own > shown + 0.1


def test_from_a_one_hot_list_to_answers(new_run):
    flags = {split: painted(f"data/{split}", 120, n) for n, split in enumerate(["train", "test"])}
    for split, own in flags.items():
        Path(f"data/{split}/_classes.csv").write_text(one_hot(own))
    options = "--data.root=data", "--data.image_size=8", "--data.mixup=0.1", "--data.balanced=true"
    run = new_run(
        "classification", *options, "--data.val_share=0.4", "--trainer.max_steps=72"
    ).fit()
    validated = run.metrics
    assert validated["val/map"] > 0.7
    main(run.command(subcommand="validate"))
    assert run.metrics["val/f1"] == pytest.approx(validated["val/f1"])
    main(run.command(subcommand="test"))
    thresholds = load(run.path()).thresholds
    listed = [float(row["threshold"]) for row in table(run.folder, "val_classes.csv")]
    assert listed == pytest.approx(thresholds, abs=1e-4) != [0.5] * 3
    main(["export", f"--ckpt_path={run.path()}", "--output=tags.safetensors"])
    main(["predict", "--ckpt_path=tags.safetensors", "--input=data/test", "--output=out"])
    given = [[name in row["classes"].split("|") for name in NAMES] for row in table(Path("out"))]
    assert f1_score(flags["test"], given, average="macro") == pytest.approx(
        run.metrics["test/f1"], abs=0.02
    )


def test_a_plain_loader_may_give_flags():
    torch.manual_seed(0)
    flags = (torch.rand(32, 3) < 0.5).float()
    loader = DataLoader(
        TensorDataset(flags[..., None, None].expand(-1, -1, 8, 8), flags), batch_size=16
    )
    module = ImageClassification(ConvNet(), 3, multilabel=True, lr=0.01)
    trainer = stock_trainer(max_epochs=15, enable_checkpointing=False)
    trainer.fit(module, loader, loader)
    assert module.scores["val/map"] > 0.95
    probabilities = torch.cat(trainer.predict(module, loader))
    assert ((probabilities >= torch.tensor(module.thresholds)) == flags).float().mean() > 0.9
