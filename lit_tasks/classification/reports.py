"""Classes and samples as tables, and the confusions and the worst mistakes as pictures."""

import math
from collections.abc import Sequence
from itertools import compress
from pathlib import Path

import numpy as np
from torch import Tensor

from lit_tasks.classification.metrics import Confusions
from lit_tasks.classification.multilabel import TagScores
from lit_tasks.core.io.charts import chart, draw_matrix
from lit_tasks.core.io.pictures import displayable, file_caption, write_grid
from lit_tasks.core.io.sample_table import Columns
from lit_tasks.core.io.tables import write_csv

MAX_CLASSES_DRAWN, MAX_NAME_LENGTH = 20, 20


def write_class_table(path: Path, confusions: Confusions, names: Sequence[str]) -> None:
    by_count = sorted(confusions.counts.tolist(), key=lambda row: row[2])
    rival = {true: names[answer] for true, answer, _ in by_count if true != answer}
    samples, hits = (column.tolist() for column in confusions.by_class(len(names)))
    rows = (
        (name, samples[n], round(hits[n] / samples[n], 4) if samples[n] else "", rival.get(n, ""))
        for n, name in enumerate(names)
    )
    write_csv(path, [("class", "samples", "accuracy", "most often taken for"), *rows])


def write_tag_table(path: Path, scores: TagScores, names: Sequence[str]) -> None:
    columns = zip(names, scores.by_class.tolist(), scores.thresholds, strict=True)
    rows = (
        (name, int(samples), *("" if math.isnan(v) else round(v, 4) for v in (*values, threshold)))
        for name, (samples, *values), threshold in columns
    )
    write_csv(path, [("class", "samples", "ap", "precision", "recall", "f1", "threshold"), *rows])


def named_samples(samples: Columns, names: Sequence[str]) -> Columns:
    """A metric's rows with their places, and with names for their labels or flags."""

    def named(labels: np.ndarray) -> np.ndarray:
        if labels.ndim == 1:
            return np.array(names, object)[labels]
        return np.array(["|".join(compress(names, flags.tolist())) for flags in labels], object)

    places = {"file": np.arange(len(samples["truth"]))}
    return places | samples | {head: named(samples[head]) for head in ("truth", "answer")}


def confusion_matrix(counts: np.ndarray, classes: int) -> tuple[np.ndarray, list[int]]:
    """Each row's shares, and the classes shown: all, or those of the most frequent confusions.

    If some are left out, a last column holds their share.
    """
    wrong = counts[counts[:, 0] != counts[:, 1]]
    confused = wrong[np.argsort(-wrong[:, 2], kind="stable"), :2].ravel().tolist()
    worst_first = dict.fromkeys([*confused, *range(classes)])
    shown = list(range(classes) if classes <= MAX_CLASSES_DRAWN else worst_first)
    shown = shown[:MAX_CLASSES_DRAWN]
    place = np.full(classes, len(shown))
    place[shown] = range(len(shown))
    matrix = np.zeros((len(shown) + 1,) * 2)
    np.add.at(matrix, (place[counts[:, 0]], place[counts[:, 1]]), counts[:, 2])
    shares = matrix / matrix.sum(1, keepdims=True).clip(min=1)
    return shares[:-1, : len(shown) + (len(shown) < classes)], shown


def draw_confusions(path: Path, confusions: Confusions, names: Sequence[str]) -> None:
    shares, shown = confusion_matrix(confusions.counts.numpy(), len(names))
    labels, partial = [names[n][:MAX_NAME_LENGTH] for n in shown], len(shown) < len(names)
    which = f", for the {len(shown)} most confused of {len(names):,}" * partial
    with chart(path, (3 + 0.3 * len(shown),) * 2) as figure:
        axes = figure.subplots()
        draw_matrix(
            axes, np.where(shares, shares, np.nan), labels, labels + ["all others"] * partial
        )
        axes.set(title=f"% of each class{which}", xlabel="predicted", ylabel="true")


def draw_mistakes(path: Path, images: Tensor, rows: Columns) -> None:
    """Each image above its row, in which the file has its name."""
    order = np.argsort(-rows["confidence"], kind="stable")
    columns = (rows[head][order] for head in ("file", "truth", "answer", "confidence"))
    captions = [
        f"is {truth}\n{confidence:.0%} {answer}\n{file_caption(file)}"
        for file, truth, answer, confidence in zip(*columns, strict=True)
    ]
    path.unlink(missing_ok=True)
    if captions:
        write_grid(path, displayable(images[order]), captions=captions)
