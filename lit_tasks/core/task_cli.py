"""``LightningCLI`` with our defaults, our callbacks and the run folder."""

import inspect
import logging
import pkgutil
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NoReturn

import yaml
from jsonargparse import Namespace
from lightning import Trainer
from lightning.pytorch.cli import LightningArgumentParser, LightningCLI

from lit_tasks.core.blueprints import is_opaque
from lit_tasks.core.callbacks.averaging import AverageWeights
from lit_tasks.core.callbacks.checkpointing import Checkpoints, copy_last
from lit_tasks.core.callbacks.fine_tuning import FineTune
from lit_tasks.core.callbacks.report import Report
from lit_tasks.core.checkpoints import check_weights_fit, description_in, read_checkpoint
from lit_tasks.core.console import command_output, shorten_parser_error
from lit_tasks.core.datamodule import TaskDataModule
from lit_tasks.core.errors import InputError
from lit_tasks.core.files import replacing
from lit_tasks.core.module import TaskModule
from lit_tasks.core.resuming import plan_start
from lit_tasks.core.run_folder import RunFolder
from lit_tasks.core.trainer_settings import TRAINER_DEFAULTS, trainer_changes

log = logging.getLogger(__name__)

COUNT_ARGUMENTS = {"num_classes", "num_keypoints"}


def run(args: list[str]) -> None:
    """Run ``fit``, ``validate`` or ``test``."""
    with command_output():
        TaskCLI(
            TaskModule,
            TaskDataModule,
            subclass_mode_model=True,
            subclass_mode_data=True,
            seed_everything_default=0,
            parser_class=ShortErrorParser,
            parser_kwargs={"prog": "lit-tasks"},
            save_config_callback=None,
            auto_configure_optimizers=False,
            load_from_checkpoint_support=False,
            args=args,
        )


class ShortErrorParser(LightningArgumentParser):
    """Reports a bad argument without pages of usage before it."""

    def error(self, message: str, ex: Exception | None = None) -> NoReturn:
        if not self.exit_on_error:
            super().error(message, ex)
        raise InputError(shorten_parser_error(message))


class TaskCLI(LightningCLI):
    """The command's ``LightningCLI``."""

    model: TaskModule
    datamodule: TaskDataModule

    @staticmethod
    def subcommands() -> dict[str, set[str]]:
        stock = LightningCLI.subcommands()
        # weights_only is no option: a checkpoint is never unpickled in full.
        return {
            name: stock[name] | {"weights_only", "verbose"} for name in ("fit", "validate", "test")
        }

    def add_core_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        parser.add_lightning_class_args(Trainer, "trainer")
        parser.set_defaults({f"trainer.{key}": value for key, value in TRAINER_DEFAULTS.items()})
        # The counts are filled in later. link_arguments would break a net named by its function.
        settings: dict[str, Any] = {"required": True, "fail_untyped": False}
        parser.add_subclass_arguments(TaskModule, "model", skip=COUNT_ARGUMENTS, **settings)
        parser.add_subclass_arguments(TaskDataModule, "data", **settings)
        parser.add_lightning_class_args(FineTune, "fine_tune")
        parser.add_lightning_class_args(AverageWeights, "average")
        parser.add_lightning_class_args(Checkpoints, "checkpoints")

    def _parse_ckpt_path(self) -> None:
        """Lightning would import the classes a checkpoint names, and let it overrule arguments."""

    def before_instantiate_classes(self) -> None:
        config, parser = self.config[self.subcommand], self._parser(self.subcommand)
        module_class: Any = pkgutil.resolve_name(config.model.class_path)
        self.plain_config = yaml.safe_load(parser.dump(config, skip_none=False))
        self.folder = RunFolder(
            config.trainer.default_root_dir or _default_folder(config, module_class)
        )
        self.checkpoint = self._checkpoint_named(config.ckpt_path)
        if self.subcommand != "fit" and self.checkpoint is None and self.folder.last.exists():
            self.checkpoint = self.folder.last
            _check_weights_are_the_runs(config.fine_tune.weights, self.folder)

        # The data comes first, since the model is built for its labels.
        config.data = parser.instantiate_classes(Namespace(data=config.data)).data
        counts = COUNT_ARGUMENTS & inspect.signature(module_class).parameters.keys()
        count = None
        if self.subcommand != "fit" and self.checkpoint is not None:
            self._to_score = read_checkpoint(self.checkpoint)
            saved = description_in(self._to_score, self.checkpoint)
            count = next((v for k, v in saved["model"]["init_args"].items() if k in counts), None)
        elif self.subcommand != "fit" and module_class.scores_unseen_labels:
            # The head is not used, so the data needs no training split.
            count = 2
        filled = dict.fromkeys(counts, count or len(config.data.names))
        config.model.dict_kwargs = config.model.get("dict_kwargs", {}) | filled

        weights_follow = self.checkpoint or self.folder.last.exists() or config.fine_tune.weights
        if weights_follow and config.model.get("init_args.net.init_args.pretrained"):
            config.model["init_args.net.init_args.pretrained"] = False

    def instantiate_trainer(self, **kwargs: Any) -> Trainer:
        arguments = self.config_init[self.subcommand]["trainer"].as_dict()
        self.report = Report()
        try:
            return super().instantiate_trainer(
                **trainer_changes(arguments, self.folder, self.report)
            )
        except ValueError as error:
            raise InputError(str(error)) from error

    def _checkpoint_named(self, ckpt_path: str | Path | None) -> Path | None:
        if not ckpt_path or (ckpt_path == "last" and self.subcommand == "fit"):
            return None
        named = {"last": self.folder.last, "best": self.folder.best}
        return named.get(str(ckpt_path), Path(ckpt_path).expanduser())

    def fit(self, model: TaskModule, datamodule: TaskDataModule, ckpt_path: Any) -> None:
        config, folder = _portable(self.plain_config, datamodule), self.folder
        # A net of the user's cannot describe itself, but the config says how it was built.
        described = model.config["init_args"]
        configured = config["model"]["init_args"]
        described.update({k: configured[k] for k, v in described.items() if is_opaque(v)})
        sizes = [len(datamodule.split(split) or ()) for split in ("train", "val")]
        data = [datamodule.fingerprint, *sizes]
        leader = self.trainer.is_global_zero
        with ExitStack() as stack:
            if leader:
                stack.enter_context(folder.locked())
            start = plan_start(folder, config, data, self.checkpoint)
            self.report.origin = start.origin
            if leader:
                copy_last(folder.checkpoints, start.copies)
            if start.finished:
                log.info(start.message)
                return
            if leader:
                stack.enter_context(folder.logging())
                log.info(start.message)
                if start.checkpoint is None:
                    folder.metrics.unlink(missing_ok=True)
                with replacing(folder.config) as file:
                    file.write(yaml.safe_dump(config, sort_keys=False).encode())
            self.trainer.fit(model, datamodule, ckpt_path=start.checkpoint, weights_only=True)
            log.info(folder.summary(folder.read_metrics("val/")))

    def validate(self, model: TaskModule, datamodule: TaskDataModule, ckpt_path: Any) -> None:
        path, folder = self.checkpoint, self.folder
        if path is not None:
            model.check_fits(description_in(self._to_score, path))
            check_weights_fit(self._to_score["state_dict"], model.state_dict(), path)
            self.report.scored_step = self._to_score["global_step"]
            # Lightning loads its own copy.
            del self._to_score
        with ExitStack() as stack:
            if self.trainer.is_global_zero:
                stack.enter_context(folder.logging())
            if scored := path or self.plain_config["fine_tune"]["weights"]:
                log.info(f"Scoring {scored}.")
            else:
                log.warning(f"No --ckpt_path and no {folder.last}: the net is untrained.")
            testing = self.subcommand == "test"
            score = self.trainer.test if testing else self.trainer.validate
            score(model, datamodule=datamodule, ckpt_path=path, verbose=False, weights_only=True)
            log.info(folder.summary(folder.read_metrics("test/" if testing else "val/")))

    test = validate


def _check_weights_are_the_runs(weights: str | None, folder: RunFolder) -> None:
    """Other weights than those a run started from are meant to be scored, and would not be."""
    if weights and folder.config.exists():
        first = yaml.safe_load(folder.config.read_bytes())["fine_tune"]["weights"]
        if str(Path(weights).expanduser().resolve()) != first:
            raise InputError(
                f"{folder.path} has a run of its own. To score {weights}, give it another folder "
                "with --trainer.default_root_dir; to score the run, add --ckpt_path last."
            )


def _default_folder(config: Namespace, module_class: type[TaskModule]) -> Path:
    files = [Path(str(path)) for path in config.config or () if path]
    for file in files:
        if file == RunFolder(file.parent).config and RunFolder(file.parent).is_run:
            return file.parent
    return Path("runs", module_class.task, "-".join(file.stem for file in files) or "default")


def _portable(config: dict[str, Any], data: TaskDataModule) -> dict[str, Any]:
    """Make a config mean the same from any working folder, and after its run has moved."""
    config.pop("ckpt_path", None)
    config["trainer"]["default_root_dir"] = None
    if "root" in config["data"].get("init_args", {}) and not data.is_synthetic:
        config["data"]["init_args"]["root"] = str(Path(data.root).expanduser().absolute())
    if weights := config["fine_tune"]["weights"]:
        config["fine_tune"]["weights"] = str(Path(weights).expanduser().resolve())
    return config
