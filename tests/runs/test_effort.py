"""A config with an effort sizes its run once, and leaves alone what the user sets."""

import json
from pathlib import Path

import pytest
import yaml

from lit_tasks.cli import main
from lit_tasks.inference import load
from lit_tasks.runs import sizing
from lit_tasks.runs.sizing import RULES, Job
from tests.support import refusal

SMALL_VIT = ["--model.net.pretrained=false", '--model.net.options={"depth": 1}']


def command(task, tiny, *args, subcommand="fit"):
    net = SMALL_VIT if task == "classification" else ["--model.net.pretrained=false"]
    config = [f"--config=configs/{task}/finetune.yaml", f"--data.root={tiny[task]}"]
    return [subcommand, *config, *net, "--trainer.default_root_dir=run", *args]


def recorded():
    return yaml.safe_load(Path("run/config.yaml").read_text())


def test_choices_are_told_recorded_and_kept_whatever_the_rule_says_later(tiny, monkeypatch, capsys):
    monkeypatch.setattr(sizing, "PROBE_STEPS", 4)
    fit = command("classification", tiny, "--effort=0.001", "--data.batch_size=24")
    main(fit)
    assert "For 48 samples on cpu at effort 0.001: trainer.max_epochs 4" in capsys.readouterr().out
    config, scores = recorded(), json.loads(Path("run/metrics.json").read_text())
    data, net = config["data"]["init_args"], config["model"]["init_args"]["net"]["init_args"]
    assert (data["batch_size"], data["image_size"], net["options"]["img_size"]) == (
        24,
        112,
        [112] * 2,
    )
    monkeypatch.setattr(sizing, "CLASSIFICATION_FLOPS", 1e20)
    main(fit)
    assert "This run is finished" in capsys.readouterr().out
    main(["validate", *fit[1:]])
    main(["fit", "--config=run/config.yaml", "--trainer.default_root_dir=again"])
    for folder in ("run", "again"):
        assert json.loads(Path(folder, "metrics.json").read_text()) == pytest.approx(scores)
    assert "effort: 0.001 -> 2" in refusal([*fit, "--effort=2"], capsys)


def test_a_length_in_epochs_takes_the_place_of_the_chosen_steps(tiny):
    main(command("face", tiny, "--trainer.max_epochs=1", "--data.image_size=32"))
    assert (recorded()["trainer"]["max_steps"], recorded()["data"]["init_args"]["batch_size"]) == (
        -1,
        32,
    )


def test_many_faces_are_learnt_at_the_smaller_size_that_is_chosen(tiny, monkeypatch):
    monkeypatch.setattr(sizing, "MANY_FACES", 10)
    main(command("face", tiny, "--trainer.max_steps=1", "--data.batch_size=4"))
    assert load("run/checkpoints/last.ckpt").preprocessing["size"] == (80, 80)


@pytest.mark.parametrize(
    ("task", "shape"),
    [("classification", "--data.image_size=28"), ("face", "--model.net.stage=-4")],
)
def test_a_net_keeps_the_shape_of_the_weights_that_it_starts_from(task, shape, tiny):
    main(command(task, tiny, shape, "--trainer.max_steps=1", "--trainer.default_root_dir=first"))
    weights = "--fine_tune.weights=first/checkpoints/last.ckpt"
    for args in (
        ["fit", weights],
        ["fit", weights],
        ["validate", weights, "--trainer.default_root_dir=v"],
    ):
        main(command(task, tiny, "--trainer.max_steps=1", *args[1:], subcommand=args[0]))
    first, scored = (json.loads(Path(f, "metrics.json").read_text()) for f in ("first", "v"))
    assert "Loaded" in Path("run/train.log").read_text()
    assert scored["val/loss"] == pytest.approx(first["val/loss"])


@pytest.mark.parametrize("task", RULES)
@pytest.mark.parametrize("devices", [1, 7, 8])
def test_more_effort_never_buys_less_and_batches_fit_the_devices(task, devices):
    def work(choices, samples):
        batch, size = (choices.get(f"data.init_args.{k}", 1) for k in ("batch_size", "image_size"))
        assert batch % devices == 0
        if choices.get("fine_tune.freeze_backbone_epochs"):
            return samples * size**2
        seen = (
            choices.get("trainer.max_epochs", 0) * samples or choices["trainer.max_steps"] * batch
        )
        return 3 * seen * size**2

    for samples in (10, 3000, 10**6):
        jobs = (Job(samples, effort, devices > 1, devices) for effort in (0.1, 1, 4, 30))
        works = [work(RULES[task](job), samples) for job in jobs]
        assert works == sorted(works)
