"""``LightningCLI`` with our defaults, our callbacks and the run folder."""

import logging
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NoReturn

import yaml
from lightning import Trainer
from lightning.pytorch.callbacks import ProgressBar
from lightning.pytorch.cli import LightningArgumentParser, LightningCLI
from lightning.pytorch.loggers import TensorBoardLogger

from lit_tasks.core.blueprints import is_opaque
from lit_tasks.core.callbacks.averaging import AverageWeights
from lit_tasks.core.callbacks.checkpointing import Checkpoints, copy_last
from lit_tasks.core.callbacks.fine_tuning import FineTune
from lit_tasks.core.callbacks.finite_loss import FiniteLoss
from lit_tasks.core.callbacks.progress import RunProgress
from lit_tasks.core.callbacks.report import Report
from lit_tasks.core.checkpoints import check_weights_fit, description_in, read_checkpoint
from lit_tasks.core.console import command_output, shorten_parser_error
from lit_tasks.core.datamodule import TaskDataModule
from lit_tasks.core.errors import InputError
from lit_tasks.core.files import replacing
from lit_tasks.core.hardware import hardware_arguments
from lit_tasks.core.module import TaskModule
from lit_tasks.core.resuming import plan_start
from lit_tasks.core.run_folder import RunFolder

log = logging.getLogger(__name__)

TRAINER_DEFAULTS = {
    "enable_autolog_hparams": False,
    "enable_model_summary": False,
    "log_every_n_steps": 20,
    "num_sanity_val_steps": 1,
}


def run(args: list[str]) -> None:
    """Run ``fit``, ``validate`` or ``test``."""
    with command_output():
        TaskCLI(
            TaskModule,
            TaskDataModule,
            subclass_mode_model=True,
            subclass_mode_data=True,
            seed_everything_default=0,
            trainer_defaults=TRAINER_DEFAULTS,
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

    def add_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        parser.add_lightning_class_args(FineTune, "fine_tune")
        parser.add_lightning_class_args(AverageWeights, "average")
        parser.add_lightning_class_args(Checkpoints, "checkpoints")
        for count in ("num_classes", "num_keypoints"):
            parser.link_arguments(
                f"data.{count}", f"model.init_args.{count}", apply_on="instantiate"
            )

    def _parse_ckpt_path(self) -> None:
        """Lightning would import the classes a checkpoint names, and let it overrule arguments."""

    def instantiate_trainer(self, **kwargs: Any) -> Trainer:
        arguments = self.config_init[self.subcommand]["trainer"].as_dict()
        self.folder = RunFolder(arguments["default_root_dir"] or self._default_folder())
        self.report = Report()
        callbacks = arguments["callbacks"] or []
        callbacks = [*callbacks] if isinstance(callbacks, list) else [callbacks]
        if not any(isinstance(callback, ProgressBar) for callback in callbacks):
            callbacks.append(RunProgress(bar=arguments["enable_progress_bar"] is not False))
        changes = hardware_arguments(arguments) | {
            "callbacks": [FiniteLoss(), *callbacks, self.report],
            "default_root_dir": self.folder.path,
            "enable_progress_bar": True,
        }
        if arguments["enable_checkpointing"] is False:
            raise InputError("A run always keeps last.ckpt. Remove trainer.enable_checkpointing.")
        if arguments["logger"] in (None, True):
            changes["logger"] = TensorBoardLogger(self.folder.path, "", "", default_hp_metric=False)
        every_n_batches = isinstance(arguments["val_check_interval"], int)
        if every_n_batches and arguments["check_val_every_n_epoch"] == 1:
            # Count batches across epochs, so that N may be more than an epoch has.
            changes["check_val_every_n_epoch"] = None
        return super().instantiate_trainer(**changes)

    def _default_folder(self) -> Path:
        files = [Path(str(path)) for path in self.config[self.subcommand]["config"] or () if path]
        for file in files:
            if file == RunFolder(file.parent).config and RunFolder(file.parent).is_run:
                return file.parent
        return Path("runs", self.model.task, "-".join(file.stem for file in files) or "default")

    def _plain_config(self) -> dict[str, Any]:
        parser = self._parser(self.subcommand)
        config = yaml.safe_load(parser.dump(self.config[self.subcommand], skip_none=False))
        config.pop("ckpt_path", None)
        # config.yaml stands for the folder that it lies in, so that a run can be moved.
        config["trainer"]["default_root_dir"] = None
        if not self.datamodule.is_synthetic:
            config["data"]["init_args"]["root"] = str(self.datamodule.folder.absolute())
        return config

    def _checkpoint_named(self, ckpt_path: str | Path | None) -> Path | None:
        named = {"last": self.folder.last, "best": self.folder.best}
        return named.get(str(ckpt_path), Path(ckpt_path).expanduser()) if ckpt_path else None

    def fit(self, model: TaskModule, datamodule: TaskDataModule, ckpt_path: Any) -> None:
        config, folder = self._plain_config(), self.folder
        # A net of the user's cannot describe itself, but the config says how it was built.
        described = model.config["init_args"]
        configured = config["model"]["init_args"]
        described.update({k: configured[k] for k, v in described.items() if is_opaque(v)})
        checkpoint = None if ckpt_path == "last" else self._checkpoint_named(ckpt_path)
        leader = self.trainer.is_global_zero
        with ExitStack() as stack:
            if leader:
                stack.enter_context(folder.locked())
            start = plan_start(folder, config, datamodule.fingerprint, checkpoint)
            self.report.origin = start.origin
            if leader:
                copy_last(folder.checkpoints, start.copies)
            if start.finished:
                log.info(f"This run is finished. {folder.new_run_hint}\n{folder.summary()}")
                return
            if leader:
                stack.enter_context(folder.logging())
                log.info(start.message)
                if start.checkpoint is None:
                    folder.metrics.unlink(missing_ok=True)
                with replacing(folder.config) as file:
                    file.write(yaml.safe_dump(config, sort_keys=False).encode())
            self.trainer.fit(model, datamodule, ckpt_path=start.checkpoint, weights_only=True)
            log.info(f"Finished.\n{folder.summary()}")

    def validate(self, model: TaskModule, datamodule: TaskDataModule, ckpt_path: Any) -> None:
        path = self._checkpoint_named(ckpt_path or ("last" if self.folder.last.exists() else None))
        if path is not None:
            checkpoint = read_checkpoint(path)
            model.check_fits(description_in(checkpoint, path))
            check_weights_fit(checkpoint["state_dict"], model.state_dict(), path)
            self.report.scored_step = checkpoint["global_step"]
        with ExitStack() as stack:
            if self.trainer.is_global_zero:
                stack.enter_context(self.folder.logging())
            if path is None:
                log.warning(f"No --ckpt_path and no {self.folder.last}: the net is untrained.")
            else:
                log.info(f"Scoring {path}.")
            score = getattr(self.trainer, str(self.subcommand))
            score(model, datamodule=datamodule, ckpt_path=path, verbose=False, weights_only=True)
            log.info(f"Finished.\n{self.folder.summary()}")

    test = validate
