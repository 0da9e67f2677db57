"""``LightningCLI`` with our defaults, our callbacks and the run folder."""

import inspect
import json
import logging
import re
import signal
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any, cast

import yaml
from jsonargparse import Namespace
from lightning import Trainer
from lightning.pytorch.cli import LightningArgumentParser, LightningCLI
from lightning.pytorch.utilities.exceptions import SIGTERMException

from lit_tasks.core.callbacks.checkpointing import copy_last
from lit_tasks.core.checkpoint.format import CheckpointFile
from lit_tasks.core.checkpoint.rebuild import class_path
from lit_tasks.core.checkpoint.weights import keys_of, load_weights
from lit_tasks.core.data.index import evenly_spread
from lit_tasks.core.data.loaders import Unreadable
from lit_tasks.core.data.provenance import NOT_THESE_FILES, Provenance
from lit_tasks.core.datamodule import TaskDataModule
from lit_tasks.core.errors import InputError
from lit_tasks.core.io.files import atomic_write
from lit_tasks.core.io.paths import typed_path
from lit_tasks.core.io.progress import in_parallel
from lit_tasks.core.module import COUNT_ARGUMENTS, SMALLEST_COUNT, TaskModule
from lit_tasks.core.nn.distributed import leave_group_at_exit
from lit_tasks.core.nn.onnx_net import is_onnx
from lit_tasks.inference.onnx_files import TASKS, load_onnx
from lit_tasks.runs.compiling import can_compile
from lit_tasks.runs.config import Config, with_absolute_paths
from lit_tasks.runs.effort import choose, keep_choices, keep_shape
from lit_tasks.runs.folder import RunFolder, unused_path
from lit_tasks.runs.hardware import device_type, keep_freed_memory
from lit_tasks.runs.parser import ShortErrorParser, add_sections
from lit_tasks.runs.report import Report
from lit_tasks.runs.resuming import plan_fit
from lit_tasks.runs.same_data import infer_format_1_split, origin_of
from lit_tasks.runs.scoring import results_folder
from lit_tasks.runs.start import Start, decide_start
from lit_tasks.runs.trainer_settings import trainer_changes

log = logging.getLogger(__name__)

CHECKED_SAMPLES = 1000


def run(args: list[str]) -> None:
    """Run ``fit``, ``validate`` or ``test``."""
    leave_group_at_exit()
    exported = _exported_model(args)
    try:
        cli = TaskCLI(
            exported,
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
            args=_with_sections(args, exported),
        )
    except SIGTERMException:
        raise SystemExit(128 + signal.SIGTERM) from None
    # Lightning notes the signal in the last batch of a scoring, and goes on.
    if cli.trainer.received_sigterm:
        raise SystemExit(128 + signal.SIGTERM)


def _exported_model(args: list[str]) -> TaskModule | None:
    """The ONNX file that is to be scored, if the arguments name one."""
    named = re.findall(r"\0--ckpt_path[=\0]([^\0]*)", "\0".join(args))
    if args[0] == "fit" or not (named and is_onnx(named[-1])):
        return None
    return load_onnx(typed_path(named[-1]))


def _with_sections(args: list[str], exported: TaskModule | None) -> list[str]:
    """An ONNX file needs no config. It says its task, and how its pixels are made."""
    if exported is None or any(re.match("--config|-c$", arg) for arg in args):
        return args
    data = TASKS[exported.task].data
    arguments = inspect.signature(data).parameters
    settings = {key: value for key, value in exported.preprocessing.items() if key in arguments}
    sections = (
        f"--model={class_path(type(exported))}",
        "--model.net=torch.nn.Identity",
        f"--data={json.dumps({'class_path': class_path(data), 'init_args': settings})}",
    )
    return [args[0], *sections, *args[1:]]


class TaskCLI(LightningCLI):
    """The command's ``LightningCLI``."""

    model: TaskModule
    datamodule: TaskDataModule

    def __init__(self, exported: TaskModule | None, *args: Any, **kwargs: Any) -> None:
        self._exported = exported
        super().__init__(*args, **kwargs)

    @staticmethod
    def subcommands() -> dict[str, set[str]]:
        stock = LightningCLI.subcommands()
        # weights_only is no option: a checkpoint is never unpickled in full.
        return {
            name: stock[name] | {"weights_only", "verbose"} for name in ("fit", "validate", "test")
        }

    def add_core_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        add_sections(parser)

    def parse_arguments(self, parser: LightningArgumentParser, args: Any) -> None:
        super().parse_arguments(parser, args)
        self._args = args

    def _parse_ckpt_path(self) -> None:
        """Lightning would import the classes a checkpoint names, and let it overrule arguments."""

    def before_instantiate_classes(self) -> None:
        settings, fitting = self.config[self.subcommand], self.subcommand == "fit"
        self.parsed = config = Config(self._parser(self.subcommand), settings)
        self.folder = config.folder
        if not fitting and is_onnx(settings.ckpt_path):
            self._take_onnx_model(typed_path(settings.ckpt_path))
            return
        start = decide_start(fitting, settings.ckpt_path, settings.fine_tune.weights, self.folder)
        self.start, self.saved = start, start.description

        # The weights come first, then the data, and then the model that is built for its labels.
        sized = settings.effort is not None
        given = config.parser.parse_args(self._args[1:], defaults=False) if sized else Namespace()
        if sized and start.checkpoint and (origin := origin_of(start.checkpoint)):
            keep_choices(config, given, origin["config"])
        elif sized and self.saved:
            keep_shape(config, given, self.saved)
        data = config.build_data()
        if self.saved and start.purpose != "resume":
            self.saved = infer_format_1_split(
                cast(CheckpointFile, start.checkpoint or start.weights), data
            )
        if self.saved:
            data.follow(Provenance.of(self.saved), start.purpose)
        if sized and fitting and not start.checkpoint:
            choose(config, given, data)
        settings.data = data
        # The callback gets the file as it has been read.
        settings.fine_tune.weights = None
        if start.checkpoint and not fitting:
            plain, testing = with_absolute_paths(config.plain, data), self.subcommand == "test"
            self.folder = results_folder(self.folder, start.checkpoint, plain, data, testing)
        count = None
        if not fitting and start.checkpoint and self.saved:
            arguments = self.saved["model"]["init_args"]
            count = next((arguments[name] for name in COUNT_ARGUMENTS & arguments.keys()), None)
        elif not fitting and config.module_class.open_set:
            # The head is not used, so the data needs no training split.
            count = SMALLEST_COUNT
        config.complete_model(count or len(data.names), bool(start.checkpoint or start.weights))

    def _take_onnx_model(self, path: Path) -> None:
        """It takes the place of the config's model, and its scores get a folder of their own."""
        settings, task = self.parsed.settings, self.parsed.module_class.task
        settings.model = module = self._exported or load_onnx(path)
        if module.task != task:
            raise InputError(f"{path} is for {module.task}, not {task}. Use its own config.")
        if size := module.preprocessing.get("size"):
            settings.data.init_args.image_size = tuple(size)
        if not settings.config:
            # With no run's settings to draw a hold-out by, all of a plain folder is scored.
            module.load_description(module.description | {"split": NOT_THESE_FILES}, "score")
        settings.data, settings.fine_tune.weights = self.parsed.build_data(), None
        self.start = Start("score", named=path)
        settings.data.follow(Provenance.of(module.description), "score")
        if not (settings.trainer.default_root_dir or self.folder.last.exists()):
            self.folder = RunFolder(Path("runs", task, path.stem))
        if self.folder.last.exists():
            self.folder = RunFolder(unused_path(self.folder.path / "scores" / path.stem))

    def after_instantiate_classes(self) -> None:
        if is_onnx(self.start.named):
            return
        self.parsed.describe_to(self.model)
        if self.saved:
            self.model.load_description(self.saved, self.start.purpose)
        elif self.model.preprocessing:
            self.datamodule.follow(Provenance(None, self.model.preprocessing), self.start.purpose)
        self.config_init[self.subcommand]["fine_tune"].file = self.start.weights

    def instantiate_trainer(self, **kwargs: Any) -> Trainer:
        settings = self.config_init[self.subcommand]
        arguments = settings["trainer"].as_dict()
        # Clips differ in length, and a frozen backbone sees only the images that are new to it.
        varying = len(self.model.dynamic_axes) > 1 or settings["fine_tune"].freeze_backbone_epochs
        fixed_shapes = self.subcommand == "fit" and not varying
        self.report = Report()
        if device_type(arguments["accelerator"]) == "cpu":
            keep_freed_memory()
        try:
            return super().instantiate_trainer(
                **trainer_changes(arguments, self.folder, self.report, fixed_shapes)
            )
        except ValueError as error:
            raise InputError(str(error)) from error

    def fit(self, model: TaskModule, datamodule: TaskDataModule, **_: Any) -> None:
        config, folder = with_absolute_paths(self.parsed.plain, datamodule), self.folder
        leader, is_new = self.trainer.is_global_zero, self.start.checkpoint is None
        with ExitStack() as stack:
            if leader:
                stack.enter_context(folder.locked())
            plan = plan_fit(folder, config, datamodule, self.start)
            self.report.origin = plan.origin
            if leader:
                copy_last(folder.checkpoints, plan.copies, plan.shards)
            if plan.finished:
                log.info(plan.message)
                return
            if leader and is_new and self.trainer.limit_val_batches:
                _check_validation_is_readable(datamodule)
            if leader:
                stack.enter_context(folder.logging())
                log.info(plan.message)
                if is_new:
                    folder.metrics.unlink(missing_ok=True)
                with atomic_write(folder.config) as file:
                    file.write(yaml.safe_dump(config, sort_keys=False).encode())
            model.compiles = model.compiles and can_compile(self.trainer)
            path = self.start.checkpoint.path if self.start.checkpoint else None
            # Lightning reads its own copy.
            del self.start
            self.trainer.fit(model, datamodule, ckpt_path=path, weights_only=True)
            saver: Any = self.config_init["fit"]["checkpoints"]
            monitor = saver.monitor or f"val/{model.headline}"
            best = "" if saver.best_score is None else f"{monitor} {saver.best_score:.4f}"
            log.info(folder.summary(folder.read_metrics("val/"), best))

    def validate(self, model: TaskModule, datamodule: TaskDataModule, **_: Any) -> None:
        folder, testing = self.folder, self.subcommand == "test"
        if self.start.checkpoint:
            self.report.scored_step = _load_to_score(self.start.checkpoint, model)
        with ExitStack() as stack:
            if self.trainer.is_global_zero:
                stack.enter_context(folder.logging())
            file = self.start.checkpoint or self.start.weights
            if path := file.path if file else self.start.named:
                log.info(f"Scoring {path} on {datamodule.folder}.")
            else:
                log.warning(f"No --ckpt_path and no {folder.last}: the net is untrained.")
            score = self.trainer.test if testing else self.trainer.validate
            del self.start
            score(model, datamodule=datamodule, verbose=False)
            log.info(folder.summary(folder.read_metrics("test/" if testing else "val/")))

    test = validate


def _check_validation_is_readable(data: TaskDataModule) -> None:
    """Scoring stops at too many unreadable files, which is better known now than in an hour."""
    samples = data.split("val")
    if samples is None:
        return
    faults = partial(in_parallel, samples.fault_of, description="Checking the validation split")
    # Too many is one in a hundred, which so large a sample would not miss.
    if any(faults(evenly_spread(len(samples), CHECKED_SAMPLES))):
        unreadable = Unreadable(len(samples))
        for fault in filter(None, faults(range(len(samples)))):
            unreadable.add(fault)


def _load_to_score(file: CheckpointFile, model: TaskModule) -> int:
    """Give the model a checkpoint's weights, and return their step."""
    if "global_step" not in file.content:
        raise InputError(f"{file.path} has bare weights. Score it as --fine_tune.weights.")
    unused = keys_of(model.label_layer, model) if model.open_set else ()
    load_weights(model, file.weights, file.path, skip=unused)
    return file.content["global_step"]
