"""What a config may hold, and building its data and module outside a run."""

import copy
import pkgutil
from pathlib import Path
from typing import Any

import yaml
from jsonargparse import ArgumentParser, Namespace
from lightning.pytorch.cli import LightningArgumentParser

from lit_tasks.core.checkpoint.rebuild import holds_opaque
from lit_tasks.core.datamodule import NO_DATA, TaskDataModule
from lit_tasks.core.io.paths import typed_path
from lit_tasks.core.module import COUNT_ARGUMENTS, TaskModule
from lit_tasks.runs.folder import RunFolder
from lit_tasks.runs.parser import ShortErrorParser, add_sections


class Config:
    """Parsed settings, and the parser that can build them."""

    def __init__(self, parser: LightningArgumentParser, settings: Namespace) -> None:
        self.parser, self.settings = parser, settings
        self.update({})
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
    def of_file(cls, path: Path, root: str | Path | None) -> "Config":
        """With ``root`` as the data's folder, or else with no data."""
        parser = cls.new_parser("lit-tasks")
        args = [f"--config={path}", f"--data.root={root or NO_DATA}"]
        return cls(parser, parser.parse_args(args))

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

    def update(self, values: dict[str, Any]) -> None:
        """Set some keys, before anything is built of them."""
        for key, value in values.items():
            self.settings[key] = value
        self.plain: dict[str, Any] = yaml.safe_load(
            self.parser.dump(self.settings, skip_none=False)
        )

    def complete_model(self, count: int, weights_follow: bool) -> None:
        """Fill in the number of labels, and spare a download whose weights would be replaced."""
        model = self.settings.model
        # jsonargparse follows a subclass's **kwargs to the arguments that they stand for.
        taken = ArgumentParser().add_class_arguments(self.module_class, fail_untyped=False)
        counts = COUNT_ARGUMENTS & set(taken)
        model.dict_kwargs = model.get("dict_kwargs", {}) | dict.fromkeys(counts, count)
        if weights_follow and model.get("init_args.net.init_args.pretrained"):
            model["init_args.net.init_args.pretrained"] = False

    def describe_to(self, module: TaskModule) -> None:
        """A user's class cannot describe itself, but the config says how it was built."""
        described, configured = module.init_args, self.plain["model"]["init_args"]
        described.update({k: configured[k] for k, v in described.items() if holds_opaque(v)})

    def build_data(self) -> TaskDataModule:
        return self.parser.instantiate_classes(Namespace(data=self.settings.data)).data

    def build_module(self, count: int) -> TaskModule:
        """Without pretrained weights."""
        self.complete_model(count, weights_follow=True)
        module = self.parser.instantiate_classes(Namespace(model=self.settings.model)).model
        self.describe_to(module)
        return module


def with_absolute_paths(config: dict[str, Any], data: TaskDataModule) -> dict[str, Any]:
    """Make a config mean the same from any working folder, and after its run has moved."""
    config = copy.deepcopy(config)
    config.pop("ckpt_path", None)
    config["trainer"]["default_root_dir"] = None
    if "root" in config["data"].get("init_args", {}) and not str(data.root).startswith(":"):
        config["data"]["init_args"]["root"] = str(typed_path(data.root).absolute())
    if weights := config["fine_tune"]["weights"]:
        config["fine_tune"]["weights"] = str(typed_path(weights).resolve())
    return config
