import json
import math
import shutil

import cv2
import pytest
import yaml
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from lit_tasks.cli import main
from tests.support import HEADLINES, LIT_TASKS, REPO, TASKS, callbacks_arg, finish, refusal, start

OWN_CONFIGS = {"demo", "finetune", "orl", "lspet", "casia_a", "fashion_mnist", "fashion_mnist_fast"}
TERMS = {
    "classification": ["cross_entropy"],
    "face": ["margin_softmax"],
    "gait": ["triplet", "cross_entropy"],
    "pose": ["heatmap_mse"],
}


@pytest.mark.parametrize("task", TASKS)
def test_fit_fills_the_run_folder_and_validate_and_test_repeat_its_score(task, new_run, capsys):
    run = new_run(task).fit("--trainer.log_every_n_steps=2")
    key = f"val/{HEADLINES[task]}"
    fitted = run.metrics
    summary = capsys.readouterr().out
    assert fitted["step"] == run.checkpoint()["global_step"] == 4
    assert f"{fitted[key]:.4f}" in summary
    assert str(run.path("best")) in summary
    assert all(word in run.log for word in ("torch", "cpu", "parameters", key))
    assert cv2.imread(str(run.folder / "pictures/train_batch.png")).std() > 10
    logged = EventAccumulator(str(run.folder)).Reload().Tags()["scalars"]
    terms = ["loss", "accuracy", "samples_per_second", *TERMS[task]]
    assert {"lr", key, *(f"train/{term}" for term in terms)} <= set(logged)

    (run.folder / "metrics.json").unlink()
    scoring = ["--config", str(run.folder / "config.yaml"), "--ckpt_path", str(run.path())]
    main(["validate", *scoring])
    assert run.metrics == fitted
    main(["test", *scoring])
    assert run.metrics[f"test/{HEADLINES[task]}"] == run.metrics[key] == fitted[key]
    assert "no test split" in capsys.readouterr().err


@pytest.mark.parametrize(
    "config",
    # The published recipes have tests of their own.
    [path for path in sorted(REPO.glob("configs/*/*.yaml")) if path.stem in OWN_CONFIGS],
    ids=lambda path: f"{path.parent.name}-{path.stem}",
)
def test_our_own_configs_train_on_generated_files(config, tiny, tmp_path):
    task = config.parent.name
    adjustments = {
        "classification": ["--model.net.pretrained=false", "--effort=0.001"]
        * (config.stem == "finetune"),
        "face": ["--model.net.pretrained=false"] * (config.stem != "demo"),
        "gait": ["--data.val_subjects=3", "--data.gallery_types=[nm-01]"],
        "pose": ["--model.net.pretrained=false"],
    }
    args = [f"--config={config}", f"--data.root={tiny[task]}", "--trainer.max_steps=1"]
    main(["fit", *args, *adjustments.get(task, [])])
    metrics = json.loads((tmp_path / "runs" / task / config.stem / "metrics.json").read_text())
    assert metrics["step"] == 1
    scored = {"classification": 16, "face": 24, "gait": 18, "pose": 7}
    assert metrics["val/samples"] == scored[task]
    assert 0 < metrics["val/loss"] < math.inf


@pytest.mark.parametrize(
    ("args", "steps"),
    [
        (["--trainer.max_steps=20", "--trainer.val_check_interval=9"], [9, 18, 20]),
        (["--trainer.max_steps=10"], [8, 10]),
        (["--trainer.val_check_interval=3", "--trainer.check_val_every_n_epoch=5"], [3, 4]),
        (
            [
                "--trainer.max_steps=-1",
                "--trainer.max_epochs=3",
                "--trainer.check_val_every_n_epoch=2",
            ],
            [16, 24],
        ),
    ],
)
def test_validation_falls_every_n_steps_or_epochs_and_at_the_end(args, steps, new_run):
    lines = new_run("face", *args).fit().log.splitlines()
    assert [int(line.split()[3]) for line in lines if "val/accuracy_std 0" in line] == steps


def test_a_users_callback_and_logger_keep_ours(new_run):
    logger = {"class_path": "CSVLogger", "init_args": {"save_dir": "csv"}}
    stopping = callbacks_arg(
        "lightning.pytorch.callbacks.EarlyStopping", monitor="val/accuracy", patience=1, min_delta=1
    )
    run = new_run(
        "face", "--trainer.max_steps=80", stopping, f"--trainer.logger={json.dumps(logger)}"
    )
    run.fit()
    assert run.metrics["step"] == 16
    assert run.path("best").exists()
    assert "val/accuracy" in next(run.folder.parent.glob("csv/*/*/metrics.csv")).read_text()
    assert not list(run.folder.glob("events.*"))
    assert run.fit().metrics["step"] == 16


def test_the_saved_config_repeats_the_run_and_follows_a_moved_folder(new_run, tmp_path):
    run = new_run().fit()
    main(["fit", f"--config={run.folder}/config.yaml", "--trainer.default_root_dir=again"])
    assert json.loads((tmp_path / "again/metrics.json").read_text()) == run.metrics
    shutil.move(run.folder, "moved")
    main(["fit", "--config=moved/config.yaml", "--trainer.max_steps=6"])
    assert "Resuming from step 4" in (tmp_path / "moved/train.log").read_text()
    assert not run.folder.exists()


@pytest.mark.parametrize("task", TASKS)
def test_a_missing_or_empty_folder_is_named(task, new_run, tmp_path, capsys):
    run = new_run(task)
    assert "no folder nowhere" in refusal(run.command("--data.root=nowhere"), capsys)
    (tmp_path / "blank/train/someone").mkdir(parents=True)
    assert "blank" in refusal(run.command("--data.root=blank"), capsys)
    assert not run.folder.exists()


@pytest.mark.parametrize(
    "keys",
    [
        ["trainer", "max_epocs"],
        ["data", "init_args", "batch_sise"],
        ["model", "init_args", "learning_rate"],
        ["model", "init_args", "net", "init_args", "widht"],
        ["model", "init_args", "schedule", "init_args", "warm_up"],
        ["model", "init_args", "optimizer", "init_args", "lr"],
        ["model", "init_args", "num_classes"],
        ["trainr"],
    ],
    ids=lambda keys: keys[-1],
)
def test_a_misspelt_key_is_named(keys, tmp_path, capsys):
    place = config = yaml.safe_load((REPO / "configs/face/demo.yaml").read_text())
    for key in keys[:-1]:
        place = place[key]
    place[keys[-1]] = 1
    (tmp_path / "typo.yaml").write_text(yaml.safe_dump(config))
    assert keys[-1] in refusal(["fit", "--config=typo.yaml"], capsys)


@pytest.mark.parametrize(
    ("args", "named"),
    [
        (["--trainer.accelerator=gpuu"], "gpuu"),
        (["--data.eval_batch_size=0"], "eval_batch_size"),
        (["--model.mean=[0.5, 0.5]"], "mean"),
        (["--model.net.name=vit_tiny_patch16_224"], "img_size"),
        (["--model.net=ConvNet", "--model.net.in_channels=1"], "data.channels"),
    ],
)
def test_a_bad_value_is_named(args, named, new_run, capsys):
    assert named in refusal(new_run("classification").command(*args), capsys)


def test_a_net_can_be_named_by_its_function(new_run):
    run = new_run("classification").fit("--model.net=torchvision.models.resnet18")
    assert run.checkpoint()["state_dict"]["net.fc.weight"].shape == (8, 512)


def test_a_missing_root_or_config_is_named(capsys):
    assert "root" in refusal(["fit", "--config=configs/face/orl.yaml"], capsys)
    assert "absent.yaml" in refusal(["fit", "--config=absent.yaml"], capsys)


@pytest.mark.parametrize("workers", [0, 1])
def test_a_damaged_validation_image_is_named_and_not_counted(workers, new_run, tiny, tmp_path):
    shutil.copytree(tiny["face"], "data")
    (tmp_path / "data/val/val-000/0.png").write_text("not an image")
    run = new_run().fit("--data.root=data", f"--data.num_workers={workers}")
    assert "val-000/0.png is damaged" in (run.folder / "unreadable.txt").read_text()
    assert run.metrics["val/samples"] == 23


def test_configs_lists_and_prints_the_shipped_files(capsys):
    main(["configs"])
    listed = [line.split()[0] for line in capsys.readouterr().out.splitlines()]
    assert [REPO / name for name in listed] == sorted(REPO.glob("configs/*/*.yaml"))
    main(["configs", listed[0]])
    assert capsys.readouterr().out == (REPO / listed[0]).read_text()


def test_help_does_not_import_torch():
    output = finish(start([*LIT_TASKS, "--help"], PYTHONPROFILEIMPORTTIME="1"))
    assert "validate" in output
    assert "torch" not in output


def test_a_default_run_prints_no_warning(new_run):
    output = finish(new_run("pose").start())
    assert "Finished" in output
    assert "warn" not in output.lower()
    assert "site-packages" not in output


@pytest.mark.parametrize(
    ("optimizer", "decay"),
    [
        ({"class_path": "torch.optim.Adam"}, 0),
        ({"class_path": "torch.optim.SGD", "init_args": {"momentum": 0.9}}, 0),
        ({"init_args": {"weight_decay": 0.2}}, 0.2),
        (None, 0.01),
    ],
)
def test_an_optimiser_has_its_own_defaults_and_not_adamws(optimizer, decay, new_run, tmp_path):
    config = yaml.safe_load((REPO / "configs/face/demo.yaml").read_text())
    del config["model"]["init_args"]["optimizer"]
    config["model"]["init_args"] |= {"optimizer": optimizer} if optimizer else {}
    (tmp_path / "mine.yaml").write_text(yaml.safe_dump(config))
    run = new_run()
    main(["fit", "--config=mine.yaml", *run.command("--trainer.max_steps=1")[2:]])
    assert run.checkpoint()["optimizer_states"][0]["param_groups"][0]["weight_decay"] == decay
