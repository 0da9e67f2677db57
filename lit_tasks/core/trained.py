"""A module for inference, from our checkpoint or from other weights and a config."""

import inspect
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from lit_tasks.core import checkpoints
from lit_tasks.core.blueprints import allowed_class, rebuild
from lit_tasks.core.configs import Config
from lit_tasks.core.errors import InputError
from lit_tasks.core.files import read_json
from lit_tasks.core.module import COUNT_ARGUMENTS, SMALLEST_COUNT, TaskModule
from lit_tasks.core.weights import keys_of, named_for

log = logging.getLogger(__name__)


def from_checkpoint(path: Path, trust: Sequence[Any] = ()) -> TaskModule:
    """Build only what inference needs, of the classes that the file may name."""
    checkpoint = _read(path)
    if checkpoints.KEY not in checkpoint:
        raise InputError(f"{path} was not written by lit_tasks. Describe its net with --config.")
    saved = checkpoints.description_in(checkpoint, path)
    cls = allowed_class(str(saved["model"]["class_path"]), "module", trust)
    if not issubclass(cls, TaskModule):
        raise InputError(f"{path} does not describe a task's module. Use another checkpoint.")
    parameters = inspect.signature(cls).parameters
    optional = {name for name, p in parameters.items() if p.default is not p.empty}
    described = saved["model"]["init_args"]
    arguments = {
        name: SMALLEST_COUNT if name in COUNT_ARGUMENTS and cls.scores_unseen_labels else value
        for name, value in described.items()
        if name not in optional & cls.training_only
    }
    module = cls(**{name: rebuild(value, name, trust) for name, value in arguments.items()})
    module.config["init_args"].update(described)
    return _filled(module, checkpoint, path)


def from_config(path: Path, config: Config) -> TaskModule:
    """The config describes the net. What the file does not say of the data, its data does."""
    checkpoint = _read(path)
    module = config.build_module(SMALLEST_COUNT)
    count = SMALLEST_COUNT
    if not module.scores_unseen_labels:
        weights, own = named_for(module, checkpoint), module.state_dict()
        rows = [k for k in keys_of(module.label_layer, module) if own[k].shape[:1] == (count,)]
        count = next((len(weights[key]) for key in rows if key in weights), count)
        module = config.build_module(count)
    if not checkpoint.get(checkpoints.KEY, {}).get("preprocessing"):
        data = config.build_data()
        data.suit(module)
        if config.has_root and not module.scores_unseen_labels:
            module.names, module.preprocessing = data.names, data.preprocessing
            if data.label_kind == "classes" and data.names != sorted(data.names):
                log.warning(
                    "Taking the outputs for the classes in natural order, as timm numbers them. "
                    "torchvision puts 10 before 2: for its weights, leave out --data_root."
                )
            if len(data.names) != count:
                raise InputError(
                    f"{path} has {count} outputs, but {data.root} has {len(data.names)} labels. "
                    "Use the data that it was trained on."
                )
        else:
            module.names, module.preprocessing = data.assumed(count)
    return _filled(module, checkpoint, path)


def _read(path: Path) -> dict[str, Any]:
    """With the description that ``export`` leaves beside a state dict."""
    checkpoint, beside = checkpoints.read_checkpoint(path), checkpoints.description_beside(path)
    if checkpoints.KEY not in checkpoint and beside.exists():
        saved = read_json(beside)
        if isinstance(saved, dict) and {"format", "task", "model"} <= saved.keys():
            return {"state_dict": checkpoint, checkpoints.KEY: saved}
    return checkpoint


def _filled(module: TaskModule, checkpoint: dict[str, Any], path: Path) -> TaskModule:
    if checkpoints.KEY in checkpoint:
        module.take_description(checkpoints.description_in(checkpoint, path))

    def needed(weights: dict[str, Any]) -> dict[str, Any]:
        return {k: v for k, v in weights.items() if k.split(".")[0] not in module.training_only}

    weights = needed(named_for(module, checkpoint))
    checkpoints.check_weights_fit(weights, needed(module.state_dict()), path)
    module.load_state_dict(weights, strict=False)
    return module.eval()
