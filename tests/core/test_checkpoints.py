import json
import pickle
import resource
import shutil
import signal
import sys
from functools import partial
from pathlib import Path

import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from lit_tasks.classification import ConvNet, ImageClassification
from lit_tasks.cli import main
from lit_tasks.core import Cosine, InputError, Rebuildable
from lit_tasks.core.checkpoint.format import FORMAT_VERSION
from lit_tasks.face import FaceRecognition
from lit_tasks.gait import GaitRecognition
from lit_tasks.pose import PoseEstimation
from tests.support import REPO, OwnNet, assert_identical, refusal, stock_trainer

MODULES = {
    "classification": ImageClassification,
    "face": FaceRecognition,
    "gait": GaitRecognition,
    "pose": PoseEstimation,
}
IMAGES = torch.arange(8 * 3 * 32 * 32).view(8, 3, 32, 32).byte()


class RebuildableNet(Rebuildable, OwnNet):
    def __init__(self, width=4):
        super().__init__(width)


def trained(module):
    trainer = stock_trainer(max_steps=1, enable_checkpointing=False)
    trainer.fit(module, DataLoader(TensorDataset(IMAGES, torch.arange(8) % 2), batch_size=8))
    trainer.save_checkpoint("saved.ckpt")
    return module.eval()


@pytest.mark.parametrize("task", MODULES)
def test_a_checkpoint_of_the_command_describes_itself(task, new_run):
    run = new_run(task).fit()
    module = MODULES[task].load_from_checkpoint(run.path())
    assert_identical(module.state_dict(), run.checkpoint()["state_dict"])
    description = json.loads(json.dumps(run.checkpoint()["lit_tasks"]))
    assert description["format"] == 2
    assert description["model"]["class_path"] == f"lit_tasks.{task}.{MODULES[task].__name__}"
    first = {"classification": "disc", "face": "train-000", "gait": "001", "pose": "hip"}[task]
    assert module.names[0] == first
    assert module.preprocessing
    assert module.make_optimizer(module.parameters(), 1).defaults["weight_decay"] == 0.05


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
@pytest.mark.parametrize("task", MODULES)
def test_a_released_format_still_opens_and_gives_its_outputs(task, version):
    # Tiny nets after a few steps, saved by the release of that format.
    released = REPO / "tests/released/checkpoints"
    pixels = (torch.arange(2 * 3 * 32 * 32) * 7 % 251).view(2, 3, 32, 32).byte()
    module = MODULES[task].load_from_checkpoint(released / f"format{version}-{task}.ckpt").eval()
    expected = torch.load(released / f"format{version}-outputs.pt")[task]
    torch.testing.assert_close(module(pixels), expected, atol=1e-4, rtol=1e-3)


def test_a_module_built_in_python_comes_back_with_its_settings():
    optimizer = partial(torch.optim.SGD, momentum=0.8)
    net = ConvNet(widths=(4,), depths=(1,))
    module = ImageClassification(net, 2, optimizer=optimizer, schedule=Cosine("1 steps"), std=[1.0])
    trained(module)
    loaded = ImageClassification.load_from_checkpoint("saved.ckpt", lr=0.3)
    assert_identical(loaded.eval()(IMAGES), module(IMAGES))
    assert (loaded.lr, loaded.init_args["schedule"]["init_args"]["warmup"]) == (0.3, "1 steps")
    assert loaded.make_optimizer(loaded.parameters(), 1).defaults["momentum"] == 0.8


@pytest.mark.slow
def test_a_compiled_run_saves_plain_names(new_run):
    run = new_run("face", "--model.compile=true", "--model.net.checkpoint_activations=true").fit()
    module = FaceRecognition.load_from_checkpoint(run.path(), compile=False)
    assert_identical(module.state_dict(), run.checkpoint()["state_dict"])


def test_a_foreign_net_is_passed_in_again():
    module = trained(ImageClassification(OwnNet(), 2))
    with pytest.raises(InputError, match=r"OwnNet.*net=\.\.\."):
        ImageClassification.load_from_checkpoint("saved.ckpt")
    loaded = ImageClassification.load_from_checkpoint("saved.ckpt", net=OwnNet())
    assert_identical(loaded(IMAGES), module(IMAGES))


def test_a_users_net_is_rebuilt_only_when_trusted(new_run):
    module = trained(ImageClassification(RebuildableNet(width=5), 2))
    loaded = ImageClassification.load_from_checkpoint("saved.ckpt", trust=[RebuildableNet])
    assert_identical(loaded(IMAGES), module(IMAGES))

    run = new_run("classification", "--model.net=tests.support.OwnNet", "--model.net.width=3").fit()
    with pytest.raises(InputError, match=r"trust=\[OwnNet\]"):
        ImageClassification.load_from_checkpoint(run.path())
    loaded = ImageClassification.load_from_checkpoint(run.path(), trust=[OwnNet])
    assert (loaded.net.conv.out_channels, loaded.net.out.out_features) == (3, 8)


def test_a_library_net_from_a_config_is_rebuilt(new_run):
    net = "--model.net=torchvision.models.SqueezeNet"
    run = new_run("classification", net, "--model.net.dropout=0.1").fit()
    assert ImageClassification.load_from_checkpoint(run.path())(IMAGES).shape == (8, 8)


@pytest.mark.parametrize(
    "path",
    ["planted.Net", "pathlib.Path", "torch.nn.init.zeros_", "lit_tasks.cli.main", "torch.nn.x.Y"],
)
def test_a_named_class_is_not_imported_or_called(path, tmp_path, monkeypatch):
    (tmp_path / "planted.py").write_text("class Net: pass")
    monkeypatch.syspath_prepend(tmp_path)
    trained(ImageClassification(ConvNet(), 2))
    checkpoint = torch.load("saved.ckpt")
    net = checkpoint["lit_tasks"]["model"]["init_args"]["net"]
    net["init_args"]["widths"] = [{"class_path": path}]
    torch.save(checkpoint, "saved.ckpt")
    with pytest.raises(InputError, match="consent"):
        ImageClassification.load_from_checkpoint("saved.ckpt")
    assert "planted" not in sys.modules


def test_the_command_ignores_hyperparameters_in_a_checkpoint(new_run, tmp_path, monkeypatch):
    (tmp_path / "planted.py").write_text("class Net: pass")
    monkeypatch.syspath_prepend(tmp_path)
    run = new_run().fit()
    torch.save(run.checkpoint() | {"hyper_parameters": {"_class_path": "planted.Net"}}, run.path())
    run.fit(f"--ckpt_path={run.path()}", "--trainer.max_steps=5")
    assert run.metrics["step"] == 5
    assert "planted" not in sys.modules


class Payload:
    def __reduce__(self):
        return Path.touch, (Path("ran"),)


@pytest.mark.filterwarnings("ignore:Detected pickle protocol")
def test_bad_files_are_named_and_never_run(new_run, tmp_path, capsys):
    run = new_run().fit()
    torch.save({"state_dict": Payload()}, "code.ckpt")
    (tmp_path / "pickle.ckpt").write_bytes(pickle.dumps(Payload()))
    (tmp_path / "short.ckpt").write_bytes(run.path().read_bytes()[:5000])
    (tmp_path / "text.ckpt").write_text("hello")
    (tmp_path / "empty.ckpt").touch()
    torch.save(nn.Linear(1, 1).state_dict(), "bare.ckpt")
    torch.save({"lit_tasks": {"format": 99}}, "future.ckpt")
    for name in ("code", "pickle", "short", "text", "empty", "bare", "future", "absent"):
        command = run.command(f"--ckpt_path={name}.ckpt", subcommand="validate")
        assert f"{name}.ckpt" in refusal(command, capsys)
    assert not (tmp_path / "ran").exists()


def test_weights_are_not_scored_with_the_wrong_settings(new_run, capsys):
    run = new_run("classification").fit()
    scoring = partial(run.command, subcommand="validate")
    assert "normalised" in refusal(scoring("--model.mean=[0.1]"), capsys)
    assert "does not fit" in refusal(scoring("--model.net.name=test_efficientnet_gn"), capsys)
    face = new_run("face", name="face").command(f"--ckpt_path={run.path()}", subcommand="validate")
    assert "is for classification" in refusal(face, capsys)


def test_scoring_with_other_preprocessing_says_so(new_run, capsys):
    main(new_run("pose").fit().command("--data.padding=2", subcommand="validate"))
    assert "trained with padding 1.25, not 2" in capsys.readouterr().err


def test_a_face_checkpoint_scores_data_that_has_no_training_split(new_run, tiny):
    run = new_run().fit()
    fitted = run.metrics
    shutil.copytree(tiny["face"], "pairs_only", ignore=shutil.ignore_patterns("train"))
    main(run.command("--data.root=pairs_only", subcommand="test"))
    assert run.metrics["test/accuracy"] == fitted["val/accuracy"]


def test_a_classifier_is_not_scored_on_other_classes(new_run, tiny, capsys):
    run = new_run("classification").fit()
    shutil.copytree(tiny["classification"] / "val/disc", "more/ring")
    assert "lacks: ring" in refusal(run.command("--data.root=more", subcommand="test"), capsys)


def test_a_failed_write_leaves_the_previous_file_whole(new_run, capsys):
    run = new_run().fit()
    before = run.path().read_bytes()
    # A limit on file size fails a write part-way, as a full disk does.
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    handler = signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (len(before) // 2, limits[1]))
    try:
        message = refusal(run.command("--trainer.max_steps=6"), capsys)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    assert "last.ckpt" in message
    assert "previous file is whole" in message
    assert run.path().read_bytes() == before
    assert sorted(path.name for path in run.path().parent.iterdir()) == ["best.ckpt", "last.ckpt"]
    assert run.fit("--trainer.max_steps=6").checkpoint()["global_step"] == 6
