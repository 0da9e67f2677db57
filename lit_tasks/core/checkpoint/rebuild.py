"""Objects as plain ``class_path`` and ``init_args`` data, and the guarded way back."""

import functools
import importlib
import inspect
import logging
from collections.abc import Callable, Mapping, Sequence
from inspect import Parameter
from pathlib import PurePath
from typing import Any

import numpy as np
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler
from torchmetrics import Metric

from lit_tasks.core.errors import InputError

log = logging.getLogger(__name__)

# What a checkpoint may name without the user's consent: where from, and of which kind.
LIBRARY_KINDS: dict[str, Any] = {
    "torch.nn.": nn.Module,
    "torchvision.models.": nn.Module,
    "timm.models.": nn.Module,
    "timm.layers.": nn.Module,
    "timm.loss.": nn.Module,
    "torchmetrics.classification.": Metric,
    "torch.optim.": Optimizer | LRScheduler,
    "timm.optim.": Optimizer,
}


class Rebuildable:
    """A mixin that remembers its constructor's arguments, so that a checkpoint can describe it."""

    init_args: dict[str, Any]

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if "__init__" in vars(cls):
            cls.__init__ = _recording(cls.__init__)  # type: ignore[method-assign]


def _recording(init: Callable[..., None]) -> Callable[..., None]:
    signature = inspect.signature(init)
    parameters = list(signature.parameters.values())[1:]

    @functools.wraps(init)
    def recording_init(self: Rebuildable, *args: Any, **kwargs: Any) -> None:
        # The outermost constructor runs first, and is the one to call again.
        if "init_args" not in vars(self):
            bound = signature.bind(self, *args, **kwargs)
            # Defaults are kept too, since a later release may change them.
            bound.apply_defaults()
            arguments = dict(list(bound.arguments.items())[1:])
            for parameter in parameters:
                if parameter.kind is Parameter.VAR_KEYWORD:
                    arguments |= arguments.pop(parameter.name)
                elif parameter.kind is Parameter.VAR_POSITIONAL and not arguments[parameter.name]:
                    del arguments[parameter.name]
            vars(self)["init_args"] = arguments
        init(self, *args, **kwargs)

    return recording_init


def _construct(cls: Any, arguments: dict[str, Any]) -> Any:
    """Call a class with recorded arguments, where its ``*args`` are a list under their name."""
    parameters = list(inspect.signature(cls).parameters.values())
    for place, parameter in enumerate(parameters):
        if parameter.kind is Parameter.VAR_POSITIONAL and parameter.name in arguments:
            *first, rest = (arguments.pop(one.name) for one in parameters[: place + 1])
            return cls(*first, *rest, **arguments)
    return cls(**arguments)


def class_path(cls: Any) -> str:
    """The import path of a class. For ours it is the public one, which survives a moved file."""
    package = ".".join(cls.__module__.split(".")[:2])
    if package.startswith("lit_tasks.") and hasattr(importlib.import_module(package), cls.__name__):
        return f"{package}.{cls.__name__}"
    return f"{cls.__module__}.{cls.__name__}"


def describe(value: Any) -> Any:
    """``value`` as plain data. An object that cannot be described becomes ``{"opaque": ...}``."""
    if isinstance(value, np.generic | np.ndarray | Tensor):
        return value.tolist()
    if value is None or type(value) in (bool, int, float, str):
        return value
    if isinstance(value, PurePath):
        return str(value)
    if isinstance(value, list | tuple):
        return [describe(item) for item in value]
    if isinstance(value, Mapping):
        return {str(key): describe(item) for key, item in value.items()}
    if isinstance(value, functools.partial):
        # jsonargparse puts the class after a function of its own.
        *_, cls = value.func, *value.args
        if inspect.isclass(cls):
            return {"class_path": class_path(cls), "init_args": describe(value.keywords)}
    if isinstance(value, Rebuildable):
        return {"class_path": class_path(type(value)), "init_args": describe(value.init_args)}
    return {"opaque": class_path(type(value))}


def holds_opaque(description: Any) -> bool:
    if isinstance(description, dict):
        return "opaque" in description or holds_opaque(list(description.values()))
    return isinstance(description, list) and any(map(holds_opaque, description))


def rebuild(description: Any, argument: str, trust: Sequence[Any] = ()) -> Any:
    """The described object. Optimisers, schedulers and metrics are factories.

    Args:
        description: Plain data, which may come from an untrusted file.
        argument: The module's argument that it is for, to name in errors.
        trust: Classes that may be built, beyond ours and those of ``LIBRARY_KINDS``.
    """
    if isinstance(description, list):
        return [rebuild(item, argument, trust) for item in description]
    if not isinstance(description, dict):
        return description
    if "opaque" in description:
        raise InputError(
            f"The checkpoint's {argument} holds a {description['opaque']} that was built in "
            f"Python. Pass it in again: load_from_checkpoint(path, {argument}=...)."
        )
    if "class_path" not in description:
        return {key: rebuild(item, argument, trust) for key, item in description.items()}
    cls = allowed_class(str(description["class_path"]), argument, trust)
    arguments = description.get("init_args", {}) | description.get("dict_kwargs", {})
    arguments = rebuild(arguments, argument, trust)
    if inspect.isclass(cls) and issubclass(cls, Optimizer | LRScheduler | Metric):
        return functools.partial(cls, **arguments)
    if arguments.get("pretrained"):
        # The checkpoint brings the weights, so there is nothing to download.
        arguments["pretrained"] = False
    return _construct(cls, arguments)


def rebuild_module(
    cls: Any, described: dict[str, Any], trust: Sequence[Any], overrides: dict[str, Any]
) -> Any:
    """A task's module from its described arguments, but for those that are overridden."""
    kept = {name: value for name, value in described.items() if name not in overrides}
    if holds_opaque(kept.get("schedule")):
        log.warning("The checkpoint's schedule was a function. To train on, pass schedule= again.")
        kept["schedule"] = None
    built = {name: rebuild(value, name, trust) for name, value in kept.items()}
    module = _construct(cls, described | built | overrides)
    # A trusted class may be unable to describe itself again.
    module.init_args |= kept
    return module


def allowed_class(path: str, argument: str, trust: Sequence[Any]) -> Any:
    """The class that a checkpoint names, if it may be built."""
    module, _, name = path.rpartition(".")
    for cls in trust:
        if name == cls.__name__ and f"{cls.__module__}.".startswith(f"{module}."):
            return cls
    for prefix, kind in {"lit_tasks.": Rebuildable, **LIBRARY_KINDS}.items():
        if path.startswith(prefix):
            try:
                cls = getattr(importlib.import_module(module), name, None)
            except ImportError:
                break
            if inspect.isclass(cls) and issubclass(cls, kind):
                return cls
    raise InputError(
        f"The checkpoint's {argument} names {path}, which is not built without your consent. "
        f"Add --trust {path} to the command, or trust=[{name}] to the call."
    )
