"""The parser of configs, and of the settings given on the command line."""

import argparse
from pathlib import Path
from typing import Any, ClassVar, NoReturn

import yaml
from jsonargparse import DefaultHelpFormatter, Namespace
from lightning import Trainer
from lightning.pytorch.cli import LightningArgumentParser

from lit_tasks.core.callbacks.averaging import AverageWeights
from lit_tasks.core.callbacks.checkpointing import Checkpoints
from lit_tasks.core.callbacks.fine_tuning import FineTune
from lit_tasks.core.datamodule import TaskDataModule
from lit_tasks.core.errors import InputError, causes, frame_files
from lit_tasks.core.io.files import read_text
from lit_tasks.core.module import COUNT_ARGUMENTS, TaskModule
from lit_tasks.runs.trainer_settings import TRAINER_DEFAULTS

# Lightning's own help for these tells of defaults and remote paths that the command does not have.
TRAINER_HELP = {
    "trainer.accelerator": "cpu, cuda, mps or npu.",
    "trainer.accumulate_grad_batches": "The batches in an optimiser step.",
    "trainer.default_root_dir": "The run folder; by default runs/<task>/<config name>.",
    "trainer.devices": "How many devices, or which.",
    "trainer.max_epochs": "The length of the run in epochs.",
    "trainer.max_steps": "The length of the run in optimiser steps.",
    "trainer.precision": "32-true, bf16-mixed or 16-mixed; by default the fastest at hand.",
    "trainer.val_check_interval": "The batches between two validations.",
    "ckpt_path": "A checkpoint, or last or best; by default the run's last.ckpt.",
}


class ShortHelpFormatter(DefaultHelpFormatter):
    """Leaves out the names of every known subclass, and the Trainer's rarer settings."""

    texts: ClassVar[dict[str, str]] = {}

    def add_argument(self, action: argparse.Action) -> None:
        if action.dest in TRAINER_HELP or not action.dest.startswith("trainer."):
            super().add_argument(action)

    def add_usage(self, usage: Any, actions: Any, *args: Any, **kwargs: Any) -> None:
        super().add_usage(usage, [a for a in actions if "." not in a.dest], *args, **kwargs)

    def _get_help_string(self, action: argparse.Action) -> str:
        shown = action.default not in (None, argparse.SUPPRESS)
        return self.texts.get(action.dest, action.help or "") + " (default: %(default)s)" * shown


class CommandHelpFormatter(ShortHelpFormatter):
    texts = TRAINER_HELP


class ShortHelpParser(LightningArgumentParser):
    """A ``parser_class`` for any ``LightningCLI``, whose help fits on a few screens."""

    formatter: ClassVar[type] = ShortHelpFormatter

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        kwargs["formatter_class"] = self.formatter
        super().__init__(*args, **kwargs)

    def add_class_arguments(self, theclass: Any, *args: Any, **kwargs: Any) -> list[str]:
        added = super().add_class_arguments(theclass, *args, **kwargs)
        # Our modules leave it None, since a stock parser would give AdamW's weight decay to any
        # other optimiser. Here its settings can be given without its name.
        if "optimizer" in added and "lr_scheduler_config" in added:
            self.set_defaults({"optimizer": {"class_path": "torch.optim.AdamW"}})
        return added

    def get_defaults(self, *args: Any, **kwargs: Any) -> Namespace:
        defaults = super().get_defaults(*args, **kwargs)
        if isinstance(defaults.get("optimizer"), Namespace):
            defaults["optimizer"].pop("init_args", None)
        return defaults


class ShortErrorParser(ShortHelpParser):
    """The command's parser. It reports a bad argument without pages of usage before it."""

    formatter = CommandHelpFormatter

    def error(self, message: str, ex: Exception | None = None) -> NoReturn:
        if not self.exit_on_error:
            super().error(message, ex)
        # The message nests every type that was tried. Its causes have the key and the problem.
        texts = [message, *map(str, causes(ex))]
        keys = [text.split('"')[1] for text in texts[1:] if text.startswith('Parser key "')]
        # A key that takes either of two types has a line for each.
        lines = texts[-2:][0].splitlines()
        tried = [line[4:] for line in lines if line.startswith("  - ") and "NoneType" not in line]
        problems = tried if len(tried) > 1 else texts[-1:]
        problem = "\n  or: ".join(p.partition(". Got value: Namespace")[0] for p in problems)
        raise InputError(f"{'.'.join(dict.fromkeys(keys))}: {problem}" if keys else problem)

    def instantiate_classes(self, *args: Any, **kwargs: Any) -> Namespace:
        try:
            return super().instantiate_classes(*args, **kwargs)
        except ValueError as error:
            # jsonargparse wraps what a constructor raises in a report of the types that it tried.
            own = (e for e in causes(error) if "jsonargparse" not in frame_files(e)[-1].parts)
            failure = next(own, error)
        raise failure

    def parse_path(self, path: Any, *args: Any, **kwargs: Any) -> Namespace:
        # The parser's own errors do not name the file. A pipe cannot be read twice.
        if (file := Path(path)).is_file():
            try:
                yaml.compose(read_text(file))
            except yaml.MarkedYAMLError as error:
                line = error.problem_mark.line + 1 if error.problem_mark else 1
                raise InputError(f"{file}, line {line}: {error.problem}. Mend it.") from error
            except yaml.YAMLError as error:
                raise InputError(f"{file} is not UTF-8 text. Save it as UTF-8.") from error
        return super().parse_path(path, *args, **kwargs)


def add_sections(parser: LightningArgumentParser) -> None:
    parser.description = (
        "Give a --config, and the data's folder as --data.root DIR. Any key of the config can be "
        "set here too, such as --model.lr 0.01. `--data.help lit_tasks.pose.PoseDataModule` and "
        "`--model.help CLASS` explain a class's keys, and --print_config lists them all, with "
        "every argument of Lightning's Trainer."
    )
    parser.add_argument(
        "--effort",
        type=float | None,
        help="Choose the length, batch and image size that are not set. 4 spends about four times "
        "as long as 1.",
    )
    parser.add_lightning_class_args(Trainer, "trainer")
    parser.set_defaults({f"trainer.{key}": value for key, value in TRAINER_DEFAULTS.items()})
    # The counts are filled in later. link_arguments would break a net named by its function.
    settings: dict[str, Any] = {"required": True, "fail_untyped": False}
    parser.add_subclass_arguments(TaskModule, "model", skip=COUNT_ARGUMENTS, **settings)
    parser.add_subclass_arguments(TaskDataModule, "data", **settings)
    parser.add_lightning_class_args(FineTune, "fine_tune")
    parser.add_lightning_class_args(AverageWeights, "average")
    parser.add_lightning_class_args(Checkpoints, "checkpoints")
