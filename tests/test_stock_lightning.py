"""What a Lightning user expects of any module, under a stock Trainer and a stock LightningCLI."""

import json
from functools import partial
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
import torch.nn.functional as F
import yaml
from lightning import Callback
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.cli import LightningCLI
from lightning.pytorch.loggers import CSVLogger, MLFlowLogger, TensorBoardLogger
from torch.optim import lr_scheduler
from torch.utils.data import DataLoader, TensorDataset
from torchvision.transforms import v2

from lit_tasks import inference
from lit_tasks.classification import ClassScores, ConvNet, ImageClassification
from lit_tasks.classification.nets.timm_net import TimmNet
from lit_tasks.cli import main
from lit_tasks.core import InputError, RandomAffine, RandomErase, RandomLighting, RandomShift
from lit_tasks.face import FaceRecognition
from lit_tasks.gait import GaitRecognition, batch_all_triplet
from lit_tasks.pose import PoseDataModule, PoseEstimation
from lit_tasks.runs.parser import ShortHelpParser
from tests.support import HEADLINES, REPO, TASKS, assert_identical, refusal, stock_trainer
from tests.test_batch_contract import plain_data, small_module
from tests.test_reuse import on_own_backbone, small_data

pytestmark = pytest.mark.filterwarnings("ignore:LightningCLI's args")
every_task = pytest.mark.parametrize("task", TASKS)


def plain_loader(task, size=8):
    return DataLoader(TensorDataset(*plain_data(task)), batch_size=size)


class Linked(LightningCLI):
    count = "num_classes"

    def add_arguments_to_parser(self, parser):
        parser.link_arguments(
            f"data.{self.count}", f"model.init_args.{self.count}", apply_on="instantiate"
        )


class LinkedPose(Linked):
    count = "num_keypoints"


def stock_cli(task, root, *args, command="fit", **model):
    """The task's demo config for one epoch, where None removes one of the module's settings."""
    config = yaml.safe_load((REPO / f"configs/{task}/demo.yaml").read_text())
    config["data"]["init_args"] |= {"root": str(root), "batch_size": 6}
    config["data"]["init_args"] |= {"val_subjects": 3} if task == "gait" else {}
    settings = config["model"]["init_args"] | model
    config["model"]["init_args"] = {k: v for k, v in settings.items() if v is not None}
    config["trainer"] = {"max_epochs": 1, "accelerator": "cpu", "log_every_n_steps": 4}
    Path("stock.yaml").write_text(yaml.safe_dump(config))
    kind = LinkedPose if task == "pose" else Linked
    return kind(args=[command, "--config=stock.yaml", *args], seed_everything_default=0)


class Rates(Callback):
    def __init__(self):
        self.seen, self.bar = [], []

    def on_train_batch_start(self, trainer, *_):
        self.seen.append(trainer.optimizers[0].param_groups[0]["lr"])

    def on_train_batch_end(self, trainer, module, outputs, *_):
        self.bar.append((trainer.progress_bar_metrics.get("loss"), float(outputs["loss"])))


@every_task
def test_the_bar_shows_the_score_and_a_loss_that_is_read_every_n_steps(task, tiny, capsys):
    cli = stock_cli(task, tiny[task], "--trainer.callbacks+=tests.test_stock_lightning.Rates")
    shown, losses = zip(*cli.trainer.callbacks[0].bar, strict=True)
    assert shown == tuple(losses[step] for step in (0, 0, 0, 3, 3, 3, 3, 7))
    assert cli.trainer.progress_bar_metrics.keys() == {"loss", f"val/{HEADLINES[task]}"}
    assert f"val/{HEADLINES[task]}" in capsys.readouterr().out


@every_task
def test_loggers_get_the_settings_as_hparams(task, tiny, monkeypatch):
    monkeypatch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")
    loggers = [
        CSVLogger("csv"),
        TensorBoardLogger("board"),
        MLFlowLogger(save_dir=str(Path("flow").resolve())),
    ]
    module = small_module(task, lr=0.02)
    stock_trainer(max_steps=1, logger=loggers).fit(module, plain_loader(task))
    for logger in loggers[:2]:
        logged = yaml.safe_load(Path(logger.log_dir, "hparams.yaml").read_text())
        assert logged["lr"] == module.hparams.lr == 0.02
        assert logged["net"]["class_path"].startswith(f"lit_tasks.{task}.")
    assert loggers[2].experiment.get_run(loggers[2].run_id).data.params["lr"] == "0.02"
    trainer = stock_cli(task, tiny[task], lr=0.003).trainer
    logged = yaml.safe_load(Path(trainer.log_dir, "hparams.yaml").read_text())
    assert (logged["lr"], logged["data"]["batch_size"]) == (0.003, 6)


def test_a_checkpoint_does_not_overrule_a_stock_command(tiny):
    path = stock_cli("face", tiny["face"]).trainer.checkpoint_callback.best_model_path
    cli = stock_cli("face", tiny["face"], f"--ckpt_path={path}", command="validate", flip="none")
    assert cli.model.flip == "none"


def expected_loss(task, module, pixels, *labels):
    if task == "classification":
        return F.cross_entropy(module(pixels), *labels)
    if task == "gait":
        return batch_all_triplet(module(pixels), *labels)
    return module.losses((pixels, *labels)).terms["heatmap_mse"]


@pytest.mark.parametrize("task", ["classification", "gait", "pose"])
def test_val_loss_is_that_of_the_whole_split(task):
    module, loader = small_module(task).eval(), plain_loader(task, size=5)
    (scores,) = stock_trainer().validate(module, loader, verbose=False)
    expected = expected_loss(task, module, *loader.dataset.tensors)
    assert scores["val/loss"] == pytest.approx(expected.item(), rel=1e-4)


def test_the_val_loss_of_faces_picks_each_true_pair_from_among_the_false():
    pixels, ids = plain_data("face")[0][:4], torch.arange(4)
    dataset = TensorDataset(pixels, ids)
    dataset.pairs = np.array([[0, 1, 1], [0, 2, 0], [1, 3, 0]])
    module = small_module("face").eval()
    (scores,) = stock_trainer().validate(module, DataLoader(dataset, batch_size=4), verbose=False)
    unit = module.predict_step(pixels)
    logits = 64 * (unit[[0, 0, 1]] * unit[[1, 2, 3]]).sum(1)
    assert scores["val/loss"] == pytest.approx(-logits.log_softmax(0)[0].item(), rel=1e-3)


@every_task
def test_val_loss_can_be_monitored(task, tiny):
    data, saver = small_data(task, tiny[task]), ModelCheckpoint(monitor="val/loss")
    trainer = stock_trainer(max_epochs=1, callbacks=[saver])
    trainer.fit(on_own_backbone(task, data), data)
    assert saver.best_model_score == trainer.callback_metrics["val/loss"] > 0


def torchs_own_rates(make, steps):
    optimizer = torch.optim.AdamW([torch.zeros(1, requires_grad=True)], 1e-3)
    scheduler, rates = make(optimizer), []
    for _ in range(steps):
        rates.append(optimizer.param_groups[0]["lr"])
        optimizer.step()
        scheduler.step()
    return rates


@every_task
def test_torchs_schedulers_from_python(task):
    def rates(schedule, **more):
        seen, loader = Rates(), plain_loader(task)
        trainer = stock_trainer(max_epochs=4, callbacks=[seen])
        trainer.fit(small_module(task, schedule=schedule, **more), loader, loader)
        type(trainer.lightning_module).load_from_checkpoint(
            trainer.checkpoint_callback.best_model_path
        )
        return seen.seen

    cycle = partial(lr_scheduler.OneCycleLR, max_lr=0.01)
    assert rates(cycle) == torchs_own_rates(partial(cycle, total_steps=8), 8)

    def halving(optimizer):
        return lr_scheduler.ExponentialLR(optimizer, 0.5)

    assert rates(halving) == np.repeat(torchs_own_rates(halving, 4), 2).tolist()
    assert rates(halving, lr_scheduler_config={"interval": "step"}) == torchs_own_rates(halving, 8)


NEVER_BETTER = {"factor": 0.5, "patience": 0, "threshold": 1e9, "threshold_mode": "abs"}


@every_task
def test_a_plateau_is_judged_once_for_each_validation(task, new_run):
    schedule = {
        "class_path": "torch.optim.lr_scheduler.ReduceLROnPlateau",
        "init_args": NEVER_BETTER,
    }
    args = [f"--model.schedule={json.dumps(schedule)}", "--model.lr=0.008"]
    args += ["--trainer.val_check_interval=3", "--trainer.max_steps=12"]
    run = new_run(task, *args).fit('--trainer.max_time={"microseconds": 1}').fit()
    # The first of four scores only sets the mark, and the validation at the pause does not count.
    assert run.checkpoint()["optimizer_states"][0]["param_groups"][0]["lr"] == 0.001
    assert inference.load(run.path()).task == task


def test_one_cycle_keeps_the_layers_own_rates():
    def last_rates(**more):
        module = ImageClassification(
            TimmNet("test_vit", options={"img_size": 32}), 4, layer_decay=0.5, **more
        )
        trainer = stock_trainer(max_steps=2)
        trainer.fit(module, plain_loader("classification"))
        return np.array([group["lr"] for group in trainer.optimizers[0].param_groups])

    usual = last_rates(schedule=lambda optimizer: lr_scheduler.ConstantLR(optimizer, 1))
    cycled = last_rates(schedule=partial(lr_scheduler.OneCycleLR, max_lr=0.01, total_steps=20))
    assert usual.min() < usual.max() / 2
    assert cycled / cycled.max() == pytest.approx(usual / usual.max())


def test_a_one_cycle_run_cannot_be_made_longer(new_run, capsys):
    cycle = {"class_path": "torch.optim.lr_scheduler.OneCycleLR", "init_args": {"max_lr": 0.01}}
    run = new_run("face", f"--model.schedule={json.dumps(cycle)}").fit()
    assert "OneCycleLR" in refusal(run.command("--trainer.max_steps=8"), capsys)


@every_task
def test_torchs_schedulers_from_a_stock_config(task, tiny):
    cycle = {"class_path": "torch.optim.lr_scheduler.OneCycleLR", "init_args": {"max_lr": 0.01}}
    watched = "--trainer.callbacks+=tests.test_stock_lightning.Rates"
    cli = stock_cli(task, tiny[task], watched, schedule=cycle)
    expected = partial(lr_scheduler.OneCycleLR, max_lr=0.01, total_steps=8)
    assert cli.trainer.callbacks[0].seen == torchs_own_rates(expected, 8)


def test_another_optimiser_has_its_own_weight_decay_under_a_stock_cli(tiny):
    for optimizer, decay in (({"class_path": "torch.optim.SGD"}, 0), (None, 0.01)):
        cli = stock_cli("face", tiny["face"], optimizer=optimizer)
        assert cli.trainer.optimizers[0].defaults["weight_decay"] == decay


@every_task
def test_trainer_predict_gives_the_answers_that_validation_scored(task, tiny):
    data = small_data(task, tiny[task])
    module, trainer = on_own_backbone(task, data), stock_trainer(max_epochs=2)
    module.flip_test = True
    trainer.fit(module, data)
    answers, samples = torch.cat(trainer.predict(module, datamodule=data)), data.split("val")
    pixels = samples.batch(range(len(samples)))[0]
    with torch.no_grad():
        plain, mirrored = module.eval()(pixels), module(pixels.flip(-1))
    if task == "pose":
        labels = json.loads((tiny[task] / "annotations/val.json").read_text())["annotations"]
        truth = torch.tensor([label["keypoints"] for label in labels]).view(7, -1, 3)
        errors = (answers - truth)[..., :2].norm(dim=2)
        assert errors.mean() == pytest.approx(module.scores["val/pixel_error"], rel=1e-4)
    else:
        expected = {
            "classification": ((plain + mirrored) / 2 / getattr(module, "temperature", 1)).softmax(
                1
            ),
            "face": F.normalize(plain + mirrored),
            "gait": plain,
        }
        torch.testing.assert_close(answers, expected[task])


@every_task
def test_to_onnx_gives_forward_for_any_batch(task):
    module = small_module(task)
    stock_trainer(max_steps=1).fit(module, plain_loader(task))
    module.to_onnx("model.onnx")
    assert module.training
    session, pixels = onnxruntime.InferenceSession("model.onnx"), module.example_pixels(3)
    (found,) = session.run(None, {session.get_inputs()[0].name: pixels.numpy()})
    torch.testing.assert_close(torch.from_numpy(found), module.eval()(pixels), atol=1e-3, rtol=1e-3)


@every_task
def test_several_validation_loaders_are_scored_apart(task):
    module, loaders = small_module(task), [plain_loader(task), plain_loader(task)]
    trainer = stock_trainer(max_epochs=1)
    trainer.fit(module, loaders[0], loaders)
    together = dict(module.scores)
    for number, loader in enumerate(loaders):
        (alone,) = trainer.validate(module, loader, verbose=False)
        # Outside fit, a plain loader is scored with the kept temperature.
        alone.pop("val/ece", None)
        assert {key: together[key.replace("/", f"/{number}/")] for key in alone} == alone
    assert together["val/loss"] == together["val/0/loss"] != alone["val/loss"]


@every_task
def test_extra_items_in_a_batch_change_nothing(task):
    samples, results = list(zip(*plain_data(task), strict=True)), []
    for extra in ((), ("photo.jpg", {"camera": 1})):
        torch.manual_seed(0)
        loader = DataLoader([(*sample, *extra) for sample in samples], batch_size=8)
        module, trainer = small_module(task), stock_trainer(max_epochs=1)
        trainer.fit(module, loader, loader)
        results.append((module.scores, trainer.predict(module, loader)))
    assert_identical(*results)


@every_task
@pytest.mark.parametrize("change", [lambda s: {"image": s[0]}, lambda s: s[::-1], lambda s: s[:1]])
def test_a_batch_that_cannot_be_understood_is_shown_the_form(task, change):
    loader = DataLoader([change(s) for s in zip(*plain_data(task), strict=True)], batch_size=8)
    with pytest.raises(InputError, match=r"\w+ \[B, \w, H, W\], \w+ \[B"):
        stock_trainer(max_epochs=1).fit(small_module(task), loader)


class OwnClassification(ImageClassification):
    def __init__(self, *args, penalty: float = 0.0, **kwargs):
        super().__init__(*args, **kwargs)
        self.penalty = penalty


class OwnFace(FaceRecognition):
    def __init__(self, penalty: float = 0.0, **kwargs):
        super().__init__(**kwargs)
        self.penalty = penalty


class OwnGait(GaitRecognition):
    def __init__(self, *args, **kwargs):
        self.penalty = kwargs.pop("penalty", 0.0)
        super().__init__(*args, **kwargs)


class OwnPose(PoseEstimation):
    def __init__(self, net: torch.nn.Module, *args, penalty: float = 0.0, **kwargs):
        super().__init__(net, *args, **kwargs)
        self.penalty = penalty


class OnlyPositions(ImageClassification):
    def __init__(self, *args):
        super().__init__(*args)


SUBCLASSES = {
    "classification": OwnClassification,
    "face": OwnFace,
    "gait": OwnGait,
    "pose": OwnPose,
}


@every_task
def test_a_subclass_with_args_and_kwargs_trains_from_a_config_and_loads(task, new_run, tiny):
    cls = SUBCLASSES[task]
    args = f"--model={cls.__module__}.{cls.__name__}", "--model.penalty=0.5"
    stock = stock_cli(task, tiny[task], *args).trainer.checkpoint_callback.best_model_path
    for path in (stock, new_run(task).fit(*args).path()):
        loaded = cls.load_from_checkpoint(path)
        assert loaded.penalty == inference.load(path, trust=[cls]).penalty == 0.5
        assert_identical(loaded.state_dict(), torch.load(path)["state_dict"])


@pytest.mark.parametrize("cls", [OwnClassification, OnlyPositions, OwnPose])
def test_a_subclass_that_was_called_by_position_loads(cls):
    task, trainer = cls.task, stock_trainer(max_epochs=1)
    module = cls(small_module(task).net, 3 if task == "pose" else 4)
    trainer.fit(module, plain_loader(task))
    loaded = cls.load_from_checkpoint(trainer.checkpoint_callback.best_model_path)
    assert_identical(loaded.state_dict(), module.state_dict())


class WithItsOwnNet(ImageClassification):
    def __init__(self, *args, **kwargs):
        super().__init__(ConvNet(widths=[8], depths=[1]), *args, **kwargs)


def test_a_subclass_that_supplies_an_argument_itself_loads():
    module, trainer = WithItsOwnNet(4, lr=0.02), stock_trainer(max_epochs=1)
    trainer.fit(module, plain_loader("classification"))
    loaded = WithItsOwnNet.load_from_checkpoint(trainer.checkpoint_callback.best_model_path)
    assert (loaded.num_classes, loaded.lr) == (4, 0.02)
    assert_identical(loaded.state_dict(), module.state_dict())


@pytest.mark.parametrize("weights", [{"square": 3}, [1, 1, 1, 3, 1, 1, 1, 1]])
def test_classes_are_weighted_from_a_config(weights, tiny):
    cli = stock_cli("classification", tiny["classification"], class_weights=weights)
    images, labels = cli.datamodule.split("val").batch(range(16))
    expected = torch.tensor([1.0, 1, 1, 3, 1, 1, 1, 1])
    expected = F.cross_entropy(cli.model.eval()(images), labels, expected, label_smoothing=0.1)
    assert_identical(cli.model.losses((images, labels)).terms["cross_entropy"], expected)


def test_a_weight_for_no_class_is_refused():
    module = ImageClassification(ConvNet(), 4, class_weights={"cat": 2})
    with pytest.raises(InputError, match="names cat"):
        stock_trainer(max_epochs=1).fit(module, plain_loader("classification"))


class RandomRGBShift(torch.nn.Module):
    def forward(self, pixels):
        return (pixels + torch.rand(len(pixels), 3, 1, 1) / 5).clamp(0, 1)


class Jiggle(torch.nn.Module):
    def forward(self, pixels):
        return pixels.roll(1, -1) if np.random.random() < 0.1 else pixels


@pytest.mark.parametrize(
    "augmentation",
    [
        RandomRGBShift(),
        RandomErase(1),
        RandomLighting(0.9, 0.9, 0.9),
        v2.ColorJitter(0.5, 0.5, 0.5, 0.5),
        v2.GaussianBlur(7, (0.1, 3)),
        v2.GaussianNoise(),
        v2.Compose([v2.RandomAutocontrast(), v2.RandomEqualize(), v2.RandomErasing()]),
        v2.RandomAdjustSharpness(3),
        v2.RandomSolarize(0.5),
    ],
    ids=lambda augmentation: type(augmentation).__name__,
)
def test_pose_takes_any_augmentation_that_leaves_pixels_in_place(augmentation, tiny):
    state = torch.get_rng_state()
    data = PoseDataModule(tiny["pose"], augmentations=[augmentation])
    assert torch.get_rng_state().equal(state)
    assert data.augment_batch(next(iter(data.train_dataloader()))).crops.is_floating_point()


@pytest.mark.parametrize(
    "augmentation",
    [
        Jiggle(),
        RandomShift(1),
        RandomAffine(5),
        v2.RandomRotation(2),
        v2.RandomAffine(0, scale=(0.97, 1.03)),
        v2.RandomHorizontalFlip(),
        v2.RandAugment(),
        v2.Pad(1),
    ],
    ids=lambda augmentation: type(augmentation).__name__,
)
def test_pose_refuses_any_that_moves_them(augmentation):
    with pytest.raises(InputError, match="would move the pixels"):
        PoseDataModule("anywhere", augmentations=[augmentation])


@every_task
def test_the_help_is_short_and_explains_the_keys(task, capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    config = yaml.safe_load((REPO / f"configs/{task}/demo.yaml").read_text())
    asked = {f"--{key}.help={config[key]['class_path']}": key for key in ("model", "data")}
    for option, key in (asked | {"--help": "data"}).items():
        with pytest.raises(SystemExit):
            main(["fit", option])
        text = capsys.readouterr().out
        assert len(text.splitlines()) <= 150
        assert {"model": "--model.lr", "data": "--data.root"}[key] in text


def test_a_stock_cli_gets_the_short_help_from_the_parser(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    with pytest.raises(SystemExit):
        LightningCLI(
            parser_class=ShortHelpParser,
            args=["fit", "--model.help=lit_tasks.face.FaceRecognition"],
        )
    text = capsys.readouterr().out
    assert len(text.splitlines()) <= 150
    assert "--model.lr" in text


def test_class_scores_start_again_after_a_reset():
    metric, images = ClassScores(), torch.zeros(2, 3, 4, 4)
    metric.update(torch.eye(2), torch.tensor([1, 0]), images)
    metric.reset()
    metric.update(torch.eye(2), torch.tensor([0, 1]), images)
    scores = metric.compute()
    assert scores.pop("ece") < 0.3
    assert scores == {"top1": 1, "top5": 1, "mean_class_accuracy": 1}
    assert len(metric.worst.found[0]) == 0
