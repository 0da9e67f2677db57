"""A module for inference, from our checkpoint or from other weights and a config."""

import copy
import inspect
import pkgutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from lit_tasks.classification.nets.timm_net import TimmNet
from lit_tasks.core.checkpoint.format import CheckpointFile, read_checkpoint
from lit_tasks.core.checkpoint.rebuild import allowed_class, rebuild_module
from lit_tasks.core.checkpoint.weights import keys_of, load_weights
from lit_tasks.core.data.provenance import Provenance
from lit_tasks.core.datamodule import NO_DATA
from lit_tasks.core.errors import InputError
from lit_tasks.core.io.paths import typed_path
from lit_tasks.core.module import COUNT_ARGUMENTS, SMALLEST_COUNT, TaskModule
from lit_tasks.core.nn.onnx_net import is_onnx
from lit_tasks.inference.onnx_files import load_onnx
from lit_tasks.pose.datamodule import PoseDataModule
from lit_tasks.pose.formats.layout import published_skeleton
from lit_tasks.runs.config import Config

TRAINING_ONLY = {
    "class_weights",
    "compile",
    "head",
    "loss",
    "margin",
    "metrics",
    "optimizer",
    "schedule",
}
"""The arguments and layers that inference does without."""


def load(
    ckpt_path: str | Path,
    config: str | Path | None = None,
    data_root: str | Path | None = None,
    trust: Sequence[Any] | str = (),
) -> TaskModule:
    """A module for inference, on the CPU and in evaluation mode. It has no training head or loss.

    Args:
        ckpt_path: A checkpoint, an export, or a ready face model's .onnx; with config, also
            another program's weights.
        config: A config that describes the net, for weights that do not describe themselves.
        data_root: With config, the data that names the classes or keypoints.
        trust: Your own classes that the checkpoint may name, or their import paths.
    """
    if is_onnx(ckpt_path):
        return load_onnx(typed_path(ckpt_path), _imported(trust))
    file = read_checkpoint(ckpt_path)
    if config is None:
        module = _from_description(file, _imported(trust))
    else:
        module = _from_config(file, Config.of_file(typed_path(config), data_root))
    if file.is_ours:
        module.load_description(file.description, "score")
    weights = module.convert_state_dict(file.weights)
    unused = [k for k in weights | module.state_dict() if k.split(".")[0] in TRAINING_ONLY]
    load_weights(module, weights, file.path, skip=unused)
    return module.eval()


def for_inference(source: str | Path | TaskModule, *how: Any) -> TaskModule:
    """``load``, or a module's copy that is uncompiled and leaves its trainer behind."""
    if isinstance(source, TaskModule):
        return copy.deepcopy(source).cpu().eval()
    return load(source, *how)


def _from_description(file: CheckpointFile, trust: Sequence[Any]) -> TaskModule:
    """Build only what inference needs, of the classes that the file may name."""
    model = file.description["model"]
    cls = allowed_class(str(model["class_path"]), "module", trust)
    if not issubclass(cls, TaskModule):
        raise InputError(f"{file.path} does not describe a task's module. Use another checkpoint.")
    parameters, needed = inspect.signature(cls).parameters, dict(model["init_args"])
    # What a subclass takes through **kwargs is optional, as it is for ours.
    if any(p.kind is p.VAR_KEYWORD for p in parameters.values()):
        optional = needed.keys() - {name for name, p in parameters.items() if p.default is p.empty}
    else:
        optional = {name for name, p in parameters.items() if p.default is not p.empty}
    needed = {name: value for name, value in needed.items() if name not in optional & TRAINING_ONLY}
    counts = dict.fromkeys(COUNT_ARGUMENTS & needed.keys() if cls.open_set else (), SMALLEST_COUNT)
    module = rebuild_module(cls, needed, trust, counts)
    module.init_args |= model["init_args"]
    return module


def _from_config(file: CheckpointFile, config: Config) -> TaskModule:
    """The config describes the net. What the file does not say of the data, its data does."""
    module, count = config.build_module(SMALLEST_COUNT), SMALLEST_COUNT
    if not module.open_set:
        weights, own = module.convert_state_dict(file.weights), module.state_dict()
        rows = [k for k in keys_of(module.label_layer, module) if own[k].shape[:1] == (count,)]
        count = next((len(weights[key]) for key in rows if key in weights), count)
        module = config.build_module(count)
    if file.is_ours and file.description["preprocessing"]:
        return module
    data, published = config.build_data(), Provenance(None, module.preprocessing)
    if data.root == NO_DATA and isinstance(data, PoseDataModule):
        published = published_skeleton(count)
    data.follow(published, "score")
    module.names, module.preprocessing = published.names, dict(data.preprocessing)
    if data.root != NO_DATA and not module.open_set:
        module.names = data.names
        two_ways = module.task == "classification" and data.names != sorted(data.names)
        if two_ways and not (file.is_ours or isinstance(module.net, TimmNet)):
            raise InputError(
                f"Programs number the classes of {data.root} in two ways: timm puts 2 before "
                "10, and torchvision after. Leave out --data_root, to get the outputs' numbers."
            )
        if len(data.names) != count:
            raise InputError(
                f"{file.path} has {count} outputs, but {data.root} has {len(data.names)} labels. "
                "Use the data that it was trained on."
            )
    return module


def _imported(trust: Sequence[Any] | str) -> list[Any]:
    named = [trust] if isinstance(trust, str) else trust
    try:
        return [pkgutil.resolve_name(one) if isinstance(one, str) else one for one in named]
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(f"Cannot import {trust}: {error}. Put it on PYTHONPATH.") from error
