"""What a config may hold, and building its data and module outside a run."""

import inspect
import pkgutil
from pathlib import Path
from typing import Any, NoReturn

import yaml
from jsonargparse import Namespace
from lightning import Trainer
from lightning.pytorch.cli import LightningArgumentParser

from lit_tasks.core.blueprints import holds_opaque
from lit_tasks.core.callbacks.averaging import AverageWeights
from lit_tasks.core.callbacks.checkpointing import Checkpoints
from lit_tasks.core.callbacks.fine_tuning import FineTune
from lit_tasks.core.console import shorten_parser_error
from lit_tasks.core.datamodule import TaskDataModule
from lit_tasks.core.errors import InputError
from lit_tasks.core.files import read_text
from lit_tasks.core.module import COUNT_ARGUMENTS, TaskModule
from lit_tasks.core.run_folder import RunFolder
from lit_tasks.core.trainer_settings import TRAINER_DEFAULTS

NO_ROOT = ":none:"


class ShortErrorParser(LightningArgumentParser):
    """Reports a bad argument without pages of usage before it."""

    def error(self, message: str, ex: Exception | None = None) -> NoReturn:
        if not self.exit_on_error:
            super().error(message, ex)
        raise InputError(shorten_parser_error(message))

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


class Config:
    """Parsed settings, and the parser that can build them."""

    def __init__(self, parser: LightningArgumentParser, settings: Namespace) -> None:
        self.parser, self.settings = parser, settings
        self.plain = yaml.safe_load(parser.dump(settings, skip_none=False))
        self.module_class: Any = pkgutil.resolve_name(settings.model.class_path)

    @staticmethod
    def new_parser(prog: str) -> ShortErrorParser:
        """One that takes what ``fit`` takes."""
        parser = ShortErrorParser(prog=prog)
        parser.add_argument("-c", "--config", action="config", help="A YAML file; may be repeated.")
        parser.add_argument("--seed_everything", type=bool | int, default=0, help="The seed.")
        parser.add_argument("--ckpt_path", type=str | None, help="Not used.")
        add_sections(parser)
        return parser

    @classmethod
    def of_file(cls, path: Path, root: Path | None) -> "Config":
        """With ``root`` as the data's folder, or else with no data."""
        parser = cls.new_parser("lit-tasks")
        args = [f"--config={path}", f"--data.root={root or NO_ROOT}"]
        return cls(parser, parser.parse_args(args))

    @property
    def has_root(self) -> bool:
        return self.settings["data.init_args.root"] != NO_ROOT

    @property
    def folder(self) -> RunFolder:
        if named := self.settings.trainer.default_root_dir:
            return RunFolder(named)
        files = [Path(str(path)) for path in self.settings.config or () if path]
        for file in files:
            if file == RunFolder(file.parent).config and RunFolder(file.parent).is_run:
                return RunFolder(file.parent)
        name = "-".join(file.stem for file in files) or "default"
        return RunFolder(Path("runs", self.module_class.task, name))

    def complete_model(self, count: int, weights_follow: bool) -> None:
        """Fill in the number of labels, and spare a download whose weights would be replaced."""
        model = self.settings.model
        counts = COUNT_ARGUMENTS & inspect.signature(self.module_class).parameters.keys()
        model.dict_kwargs = model.get("dict_kwargs", {}) | dict.fromkeys(counts, count)
        if weights_follow and model.get("init_args.net.init_args.pretrained"):
            model["init_args.net.init_args.pretrained"] = False

    def describe_to(self, module: TaskModule) -> None:
        """A user's class cannot describe itself, but the config says how it was built."""
        described, configured = module.config["init_args"], self.plain["model"]["init_args"]
        described.update({k: configured[k] for k, v in described.items() if holds_opaque(v)})

    def build_data(self) -> TaskDataModule:
        return self.parser.instantiate_classes(Namespace(data=self.settings.data)).data

    def build_module(self, count: int) -> TaskModule:
        """Without pretrained weights."""
        self.complete_model(count, weights_follow=True)
        module = self.parser.instantiate_classes(Namespace(model=self.settings.model)).model
        self.describe_to(module)
        return module
