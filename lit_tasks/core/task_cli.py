"""``LightningCLI`` with our defaults, our callbacks and the run folder."""

import logging
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import yaml
from lightning import Trainer
from lightning.pytorch.cli import LightningArgumentParser, LightningCLI

from lit_tasks.core.callbacks.checkpointing import copy_last
from lit_tasks.core.callbacks.report import Report
from lit_tasks.core.checkpoints import KEY, check_weights_fit, description_in, read_checkpoint
from lit_tasks.core.configs import Config, ShortErrorParser, add_sections
from lit_tasks.core.datamodule import TaskDataModule
from lit_tasks.core.errors import InputError
from lit_tasks.core.files import replacing, typed_path
from lit_tasks.core.hardware import device_type, keep_freed_memory
from lit_tasks.core.inspection import contents
from lit_tasks.core.module import COUNT_ARGUMENTS, SMALLEST_COUNT, TaskModule
from lit_tasks.core.ranks import leave_group_at_exit
from lit_tasks.core.resuming import plan_start
from lit_tasks.core.run_folder import RunFolder
from lit_tasks.core.trainer_settings import trainer_changes

log = logging.getLogger(__name__)


def run(args: list[str]) -> None:
    """Run ``fit``, ``validate`` or ``test``."""
    leave_group_at_exit()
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
        add_sections(parser)

    def _parse_ckpt_path(self) -> None:
        """Lightning would import the classes a checkpoint names, and let it overrule arguments."""

    def before_instantiate_classes(self) -> None:
        settings = self.config[self.subcommand]
        self.parsed = config = Config(self._parser(self.subcommand), settings)
        self.folder = config.folder
        self.checkpoint = self._checkpoint_named(settings.ckpt_path)
        if self.subcommand != "fit" and self.checkpoint is None and self.folder.last.exists():
            self.checkpoint = self.folder.last
            _check_weights_are_the_runs(settings.fine_tune.weights, self.folder)

        # The data comes first, since the model is built for its labels.
        settings.data = config.build_data()
        count = None
        if self.subcommand != "fit" and self.checkpoint is not None:
            self._to_score = read_checkpoint(self.checkpoint)
            saved = description_in(self._to_score, self.checkpoint)["model"]["init_args"]
            count = next((saved[name] for name in COUNT_ARGUMENTS & saved.keys()), None)
        elif self.subcommand != "fit" and config.module_class.scores_unseen_labels:
            # The head is not used, so the data needs no training split.
            count = SMALLEST_COUNT
        weights = self.checkpoint or self.folder.last.exists() or settings.fine_tune.weights
        config.complete_model(count or len(settings.data.names), weights_follow=bool(weights))

    def instantiate_trainer(self, **kwargs: Any) -> Trainer:
        arguments = self.config_init[self.subcommand]["trainer"].as_dict()
        self.report = Report()
        if device_type(arguments["accelerator"]) == "cpu":
            keep_freed_memory()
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
        return named.get(str(ckpt_path), typed_path(ckpt_path))

    def _take_preprocessing(self, checkpoint: Path | None) -> None:
        """Settings of the data that were left open follow the weights to come."""
        if path := checkpoint or self.parsed.plain["fine_tune"]["weights"]:
            self.model.preprocessing = read_checkpoint(path).get(KEY, {}).get("preprocessing", {})

    def fit(self, model: TaskModule, datamodule: TaskDataModule, ckpt_path: Any) -> None:
        config, folder = _portable(self.parsed.plain, datamodule), self.folder
        self.parsed.describe_to(model)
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
            self._take_preprocessing(start.checkpoint)
            if leader and start.checkpoint is None and self.trainer.limit_val_batches:
                _check_validation_is_readable(datamodule)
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
        self._take_preprocessing(path)
        if path is not None:
            if "global_step" not in self._to_score:
                raise InputError(f"{path} has bare weights. Score it as --fine_tune.weights.")
            model.check_fits(description_in(self._to_score, path))
            check_weights_fit(self._to_score["state_dict"], model.state_dict(), path)
            self.report.scored_step = self._to_score["global_step"]
            # Lightning loads its own copy.
            del self._to_score
        with ExitStack() as stack:
            if self.trainer.is_global_zero:
                stack.enter_context(folder.logging())
            if scored := path or self.parsed.plain["fine_tune"]["weights"]:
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
        if str(typed_path(weights).resolve()) != first:
            raise InputError(
                f"{folder.path} has a run of its own. To score {weights}, give it another folder "
                "with --trainer.default_root_dir; to score the run, add --ckpt_path last."
            )


def _check_validation_is_readable(data: TaskDataModule) -> None:
    """Scoring stops at a file that it cannot read, which is better known now than in an hour."""
    if samples := data.split("val"):
        for _, content in contents(samples, "Checking the validation split"):
            if isinstance(content, InputError):
                raise content


def _portable(config: dict[str, Any], data: TaskDataModule) -> dict[str, Any]:
    """Make a config mean the same from any working folder, and after its run has moved."""
    config.pop("ckpt_path", None)
    config["trainer"]["default_root_dir"] = None
    if "root" in config["data"].get("init_args", {}) and not data.is_synthetic:
        config["data"]["init_args"]["root"] = str(typed_path(data.root).absolute())
    if weights := config["fine_tune"]["weights"]:
        config["fine_tune"]["weights"] = str(typed_path(weights).resolve())
    return config
