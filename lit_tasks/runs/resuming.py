"""Whether a command starts a run, resumes it, finds it finished or is refused."""

import logging
import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

from lit_tasks.core.callbacks.checkpointing import Checkpoints
from lit_tasks.core.checkpoint.format import CheckpointFile
from lit_tasks.core.checkpoint.shards import SHARDS
from lit_tasks.core.datamodule import TaskDataModule
from lit_tasks.core.errors import InputError
from lit_tasks.runs.folder import RunFolder
from lit_tasks.runs.report import Report
from lit_tasks.runs.same_data import data_summary, origin_of, removed_files
from lit_tasks.runs.start import Start

log = logging.getLogger(__name__)

FREE_KEYS = (
    "checkpoints.every_n_*",
    "data.eval_batch_size",
    "data.num_workers",
    "data.resident_mb",
    "data.root",
    "model.compile",
    "model.net.checkpoint_activations",
    "trainer.accelerator*",
    "trainer.benchmark",
    "trainer.default_root_dir",
    "trainer.devices*",
    "trainer.enable_model_summary",
    "trainer.enable_progress_bar",
    "trainer.log_every_n_steps",
    "trainer.logger*",
    "trainer.max_epochs",
    "trainer.max_steps",
    "trainer.max_time",
    "trainer.num_nodes",
    "trainer.num_sanity_val_steps",
    "trainer.plugins*",
    "trainer.precision",
    "trainer.profiler*",
    "trainer.strategy*",
)
"""What may differ between the parts of a run. Its length is checked on its own."""
LOGGING_CALLBACKS = ("Monitor", "ProgressBar", "Summary")
LIGHTNING_DEFAULT_EPOCHS = 1000


@dataclass(frozen=True)
class Plan:
    """How to go on.

    Attributes:
        origin: The record for the run's checkpoints: config, data and first checkpoint.
        message: What to tell the user.
        finished: Whether there is nothing left to train.
        copies: The files that ``last.ckpt`` should have been copied to.
        shards: The name of its folder of shards, if it has one.
    """

    origin: dict[str, Any]
    message: str
    finished: bool = False
    copies: list[str] = field(default_factory=list)
    shards: str | None = None


def plan_fit(folder: RunFolder, config: dict[str, Any], data: TaskDataModule, start: Start) -> Plan:
    """Compare a command with the run in its folder, or with the checkpoint that it names."""
    asked = str(start.named.resolve()) if start.named else None
    origin = {"config": config, "data": data_summary(data), "started_from": asked}
    own = folder.last.exists()
    if own and start.checkpoint is None:
        raise InputError(f"Another run has just used {folder.path}. Run the command again.")
    if not own:
        _check_nothing_is_overwritten(folder, start.named)
    if start.checkpoint is None:
        return Plan(origin, f"Starting a run in {folder.path}.")

    path, checkpoint = Path(start.checkpoint.path), start.checkpoint.content
    states = checkpoint.get("callbacks", {})
    if Report.__name__ not in states:
        raise InputError(
            f"{path} does not record the config of its run, so it cannot be checked against this "
            "one. To start from its weights, use --fine_tune.weights in a new run folder."
        )
    saved, state = states[Report.__name__], states[Checkpoints.__name__]
    if own:
        if asked not in (None, str(path.resolve()), saved["started_from"]):
            raise InputError(
                f"Resuming from {start.named} would overwrite {path}. {folder.new_run_hint}"
            )
        origin["started_from"] = saved["started_from"]

    refused = list(refused_changes(start.checkpoint, config))
    removed = removed_files(start.checkpoint, data, len(folder.unreadable_samples()))
    if removed is None:
        refused.append("data.root: the data has other files or labels")
        if start.checkpoint.description["split"]["train"] is None:
            refused.append("If you removed a damaged file, put any image in its place.")
    before, now = (_total_steps(c, saved["steps_per_epoch"]) for c in (saved["config"], config))
    if now < before:
        refused.append(f"trainer.max_steps and max_epochs: {before} -> {now} steps, which is fewer")
    schedule = (config["model"].get("init_args", {}).get("schedule") or {}).get("class_path", "")
    if now > before and schedule.endswith("OneCycleLR"):
        refused.append("trainer.max_steps and max_epochs: a OneCycleLR cannot be stretched")
    if refused:
        remedy = folder.new_run_hint if own else "To use only its weights: --fine_tune.weights"
        raise InputError(
            "\n  ".join([f"{path} is of a run that differs in:", *refused]) + f"\n{remedy}"
        )

    if removed:
        log.warning(f"{removed:,} files have been removed since the run began.")
    step, copies = checkpoint["global_step"], state["copies"] if own else []
    if state["finished"] and now == before:
        if not own:
            raise InputError(
                f"{path} is the end of its run. Raise trainer.max_steps or max_epochs."
            )
        summary = folder.summary({"step": step, **state["scores"]})
        message = f"This run is finished. {folder.new_run_hint}\n{summary}"
        return Plan(origin, message, finished=True, copies=copies, shards=checkpoint.get(SHARDS))
    message = f"Resuming from step {step} of {path}."
    if now > before:
        message += f" The run grows from {before} to {now} steps."
        message += " Its schedule is stretched." * (not schedule.startswith("torch."))
    return Plan(origin, message, copies=copies, shards=checkpoint.get(SHARDS))


def refused_changes(checkpoint: CheckpointFile, config: dict[str, Any]) -> Iterator[str]:
    """The settings that differ from those of the checkpoint's run, and that matter."""
    old, recorded = origin_of(checkpoint)["config"], checkpoint.description["preprocessing"]
    for key, before, now in differences(_without_logging(old), _without_logging(config)):
        # The first weights are not read again, so a run may leave them behind when it moves.
        left_behind = key == "fine_tune.weights" and before and not Path(before).exists()
        follows_run = now is None and recorded.get(key.removeprefix("data."), ...) == before
        # A run without that record aligned no faces.
        follows_run |= key == "data.align" and now is recorded.get("align", False)
        # Format 1 drew no hold-out beside a test split. If it matters, the data's sizes will tell.
        follows_run |= key == "data.val_share" and checkpoint.description["split"]["format_1"]
        if not (left_behind or follows_run or any(fnmatch(key, free) for free in FREE_KEYS)):
            yield f"{key}: {_brief(before)} -> {_brief(now)}"


def _without_logging(config: dict[str, Any]) -> dict[str, Any]:
    callbacks = config["trainer"]["callbacks"] or []
    callbacks = callbacks if isinstance(callbacks, list) else [callbacks]
    kept = [c for c in callbacks if not c["class_path"].endswith(LOGGING_CALLBACKS)]
    return config | {"trainer": config["trainer"] | {"callbacks": kept}}


def _brief(value: Any) -> Any:
    if isinstance(value, list):
        return [_brief(item) for item in value]
    return value.get("class_path", value) if isinstance(value, dict) else value


def _total_steps(config: dict[str, Any], steps_per_epoch: int) -> float:
    epochs, steps = config["trainer"]["max_epochs"], config["trainer"]["max_steps"]
    if epochs is None:
        epochs = -1 if steps >= 0 or config["trainer"]["max_time"] else LIGHTNING_DEFAULT_EPOCHS
    return min(
        (limit for limit in (steps, epochs * steps_per_epoch) if limit >= 0), default=math.inf
    )


def _check_nothing_is_overwritten(folder: RunFolder, ckpt_path: Path | None) -> None:
    in_the_way = [] if ckpt_path else sorted(folder.checkpoints.glob("*.ckpt"))
    if in_the_way:
        raise InputError(
            f"{folder.checkpoints} has {in_the_way[0].name} but no {folder.last.name}. "
            f"Resume with --ckpt_path {in_the_way[0]}. {folder.new_run_hint}"
        )
    for file in (folder.config, folder.metrics):
        if file.exists() and not folder.is_run:
            raise InputError(f"A run here would overwrite {file}. {folder.new_run_hint}")


def differences(
    old: Any, new: Any, key: str = "", arguments: bool = True
) -> Iterator[tuple[str, Any, Any]]:
    """The keys, as typed on the command line, whose values differ between two configs.

    An argument that only one side has was added or removed by a release, and is no difference.
    """
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        old, new, arguments = dict(enumerate(old)), dict(enumerate(new)), False
    if not (isinstance(old, dict) and isinstance(new, dict)):
        if old != new:
            yield key, old, new
    elif old.get("class_path") != new.get("class_path"):
        yield key, old.get("class_path"), new.get("class_path")
    else:
        for name in new | old:
            if name == "init_args":
                yield from differences(old.get(name, {}), new.get(name, {}), key)
            elif not arguments or (name in old and name in new):
                inner = f"{key}.{name}" if key else str(name)
                yield from differences(old.get(name), new.get(name), inner, arguments=not key)
