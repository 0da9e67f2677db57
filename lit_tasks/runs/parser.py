"""The parser of configs, and of the settings given on the command line."""

from pathlib import Path
from typing import Any, NoReturn

import yaml
from jsonargparse import Namespace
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


class ShortErrorParser(LightningArgumentParser):
    """Reports a bad argument without pages of usage before it."""

    def error(self, message: str, ex: Exception | None = None) -> NoReturn:
        if not self.exit_on_error:
            super().error(message, ex)
        # The message nests every type that was tried. Its causes have the key and the problem.
        texts = [message, *map(str, causes(ex))]
        keys = [text.split('"')[1] for text in texts[1:] if text.startswith('Parser key "')]
        problem = texts[-1].partition(". Got value: Namespace")[0]
        raise InputError(f"{'.'.join(dict.fromkeys(keys))}: {problem}" if keys else problem)

    def instantiate_classes(self, *args: Any, **kwargs: Any) -> Namespace:
        try:
            return super().instantiate_classes(*args, **kwargs)
        except ValueError as error:
            # jsonargparse wraps what a constructor raises in a report of the types that it tried.
            own = (e for e in causes(error) if "jsonargparse" not in frame_files(e)[-1].parts)
            failure = next(own, error)
        raise failure

    def get_defaults(self, *args: Any, **kwargs: Any) -> Namespace:
        defaults = super().get_defaults(*args, **kwargs)
        # AdamW's defaults, weight decay among them, would carry over to any other optimiser.
        if isinstance(defaults.get("optimizer"), Namespace):
            defaults["optimizer"].pop("init_args", None)
        return defaults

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
    parser.add_lightning_class_args(Trainer, "trainer")
    parser.set_defaults({f"trainer.{key}": value for key, value in TRAINER_DEFAULTS.items()})
    # The counts are filled in later. link_arguments would break a net named by its function.
    settings: dict[str, Any] = {"required": True, "fail_untyped": False}
    parser.add_subclass_arguments(TaskModule, "model", skip=COUNT_ARGUMENTS, **settings)
    parser.add_subclass_arguments(TaskDataModule, "data", **settings)
    parser.add_lightning_class_args(FineTune, "fine_tune")
    parser.add_lightning_class_args(AverageWeights, "average")
    parser.add_lightning_class_args(Checkpoints, "checkpoints")
