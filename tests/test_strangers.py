"""A gallery names no more strangers than was asked for."""

import shutil
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F

from lit_tasks import inference
from lit_tasks.core import InputError
from lit_tasks.core.gallery import Gallery
from lit_tasks.core.open_set import impostor_scores, summarize
from tests.answers import table


def cosines(first, second):
    return first @ second.T


def samples_of(people, each):
    return F.normalize(
        (torch.randn(people, 1, 32) + 0.7 * torch.randn(people, each, 32)).flatten(0, 1)
    )


@pytest.mark.parametrize(("people", "each"), [(1, 1), (10, 1), (10, 5), (100, 2)])
@pytest.mark.parametrize("rate", [0.01, 0.1])
def test_the_share_of_strangers_named_is_near_the_rate_for_any_gallery(people, each, rate):
    validated = samples_of(100, 4)
    scores = impostor_scores(cosines(validated, validated), torch.arange(100).repeat_interleave(4))
    names, named = [f"{n // each}/{n}.png" for n in range(people * each)], []
    for _ in range(20):
        gallery = Gallery(names, samples_of(people, each), cosines)
        threshold = gallery.threshold(rate, summarize(scores))
        named += [match.similarity > threshold for (match,) in gallery.search(samples_of(500, 1))]
    assert rate / 5 < sum(named) / len(named) < 1.5 * rate


def test_people_whom_training_pushed_apart_do_not_lower_the_threshold():
    # Trained people are at right angles to each other, and strangers lie anywhere between them.
    trained = F.normalize(torch.eye(32)[:27, None] + 0.05 * torch.randn(27, 8, 32), dim=2)
    held_out, people = samples_of(5, 8), torch.arange(5).repeat_interleave(8)
    validated = summarize(impostor_scores(cosines(held_out, held_out), people))
    names = [f"{n // 8}/{n}.png" for n in range(32 * 8)]
    gallery = Gallery(names, torch.cat([trained.flatten(0, 1), held_out]), cosines)
    nearest = cosines(samples_of(4000, 1), gallery.embeddings).amax(1)
    aware, unaware = (
        (nearest > gallery.threshold(0.01, validated, map(str, range(count)))).float().mean()
        for count in (27, 0)
    )
    assert aware < 0.02 < unaware


def test_a_large_gallery_supports_the_rate_alone_and_a_small_one_does_not():
    names = [f"{n}.png" for n in range(100)]
    gallery = Gallery(names, samples_of(100, 1), cosines)
    nearest = cosines(samples_of(2000, 1), gallery.embeddings).amax(1)
    assert (nearest > gallery.threshold(0.01, None)).float().mean() < 0.02
    with pytest.raises(InputError, match="give --threshold"):
        Gallery(names[:5], samples_of(5, 1), cosines).threshold(0.01, None)


def test_walkers_are_ranked_by_identity_and_a_stranger_is_unknown(new_run, tiny):
    run = new_run("gait").fit()
    for subject in ("001", "002", "003"):
        shutil.copytree(tiny["gait"] / subject, Path("gallery", subject))
    for subject in ("002", "009"):
        shutil.copytree(tiny["gait"] / subject / "nm-01/020", Path("walks", subject))
    inference.predict(
        run.path(), "walks", "out", gallery="gallery", threshold=1e-3, precision="32-true"
    )
    known, stranger = table(Path("out"))
    assert (known["identity"], stranger["identity"]) == ("002", "unknown")
    assert {known[f"identity_{rank}"] for rank in (1, 2, 3)} == {"001", "002", "003"}
    assert "identity_4" not in known


@pytest.mark.parametrize("task", ["face", "gait"])
def test_the_threshold_follows_the_rate_and_travels_with_the_weights(task, new_run, tiny, caplog):
    run = new_run(task).fit()
    known = tiny[task] / ("train/train-000" if task == "face" else "001")
    shutil.copytree(known, "gallery/one")
    inference.export(run.path(), "net.safetensors")
    caplog.set_level("INFO", "lit_tasks")
    for weights, rate in ((run.path(), 0.1), ("net.safetensors", 0.1), (run.path(), 0.5)):
        inference.predict(weights, known, "out", gallery="gallery", stranger_rate=rate)
    strict, exported, lax = (
        float(m.split()[-1][:-1]) for m in caplog.messages if "is unknown" in m
    )
    assert strict == exported
    assert strict > lax if task == "face" else strict < lax
