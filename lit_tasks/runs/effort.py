"""Filling in the settings that a config with an ``effort`` leaves open, once for a run."""

import logging
from typing import Any

import torch
from jsonargparse import Namespace

from lit_tasks.core.checkpoint.format import Description
from lit_tasks.core.datamodule import TaskDataModule
from lit_tasks.core.errors import InputError
from lit_tasks.core.io.images import height_and_width
from lit_tasks.runs.config import Config
from lit_tasks.runs.hardware import device_type
from lit_tasks.runs.sizing import RULES, Choices, Job

log = logging.getLogger(__name__)

# Setting one of a group leaves the others unset too.
GROUPS = (
    {"trainer.max_epochs", "trainer.max_steps"},
    {"trainer.check_val_every_n_epoch", "trainer.val_check_interval"},
)
DATA, NET = "data.init_args.", "model.init_args.net.init_args."


def keep_choices(config: Config, given: Namespace, run: dict[str, Any]) -> None:
    """Take what was chosen for a run from its recorded config, whatever the hardware is now."""
    keys = RULES[config.module_class.task](Job(1, 1, False, 1))
    recorded = {key: _value(run, key) for key in keys}
    _apply(config, {k: v for k, v in _open(recorded, given, config).items() if v is not None})


def keep_shape(config: Config, given: Namespace, saved: Description) -> None:
    """Give a net that takes trained weights their shape, as if the user had set it."""
    keys = RULES[config.module_class.task](Job(1, 1, False, 1))
    shape = {key: _value(saved, key) for key in keys if key.startswith(NET)}
    if f"{DATA}image_size" in keys:
        shape[f"{DATA}image_size"] = saved["preprocessing"].get("size")
    shape = {key: value for key, value in _open(shape, given, config).items() if value is not None}
    _apply(config, shape)
    for key, value in shape.items():
        given[key] = value


def choose(config: Config, given: Namespace, data: TaskDataModule) -> None:
    """Size a new run, and give its data the outcome."""
    effort, trainer = config.settings.effort, config.settings.trainer
    if not 0 < effort < float("inf"):
        raise InputError(f"effort is {effort}. Give a number above 0, such as 1 or 4.")
    device, samples = device_type(trainer.accelerator), len(data.split("train") or ())
    job = Job(samples, effort, device != "cpu", _count(trainer.devices, device) * trainer.num_nodes)
    chosen = _open(RULES[config.module_class.task](job), given, config)
    _apply(config, chosen)
    data.change(**{k.removeprefix(DATA): v for k, v in chosen.items() if k.startswith(DATA)})
    if chosen:
        shown = (f"{key.replace('init_args.', '')} {value}" for key, value in chosen.items())
        log.info(f"For {samples:,} samples on {device} at effort {effort:g}: {', '.join(shown)}.")


def _apply(config: Config, choices: Choices) -> None:
    config.update(choices)
    name, options = (config.settings.get(f"{NET}{key}") for key in ("name", "options"))
    # timm builds a transformer for one size.
    if str(name).startswith("vit_") and (size := config.settings.get(f"{DATA}image_size")):
        config.update(
            {f"{NET}options": {"img_size": list(height_and_width(size))} | (options or {})}
        )


def _value(config: Any, key: str) -> Any:
    for part in key.split("."):
        config = (config or {}).get(part)
    return config


def _open(choices: Choices, given: Namespace, config: Config) -> Choices:
    """Those that the user has not set, and that the config's classes take."""
    taken = {key for key in {*choices, *GROUPS[0], *GROUPS[1]} if key in given}
    taken = taken.union(*(group for group in GROUPS if group & taken))
    return {
        key: value for key, value in choices.items() if key not in taken and key in config.settings
    }


def _count(devices: Any, device: str) -> int:
    if isinstance(devices, list) or "," in str(devices):
        return len(devices if isinstance(devices, list) else devices.strip(",").split(","))
    if str(devices).isdecimal():
        return int(devices)
    return max(1, torch.cuda.device_count()) if device == "cuda" else 1
