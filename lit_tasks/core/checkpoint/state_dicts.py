"""Finding the net's weights among all that another program's trainer saved."""

import logging
import re
from collections.abc import Iterator
from typing import Any

from torch import Tensor

from lit_tasks.core.checkpoint.tensors_only import Inert
from lit_tasks.core.checkpoint.weights import unwrapped
from lit_tasks.core.errors import InputError, some_of

log = logging.getLogger(__name__)

# An average comes first, since a trainer that keeps one picks its best epoch by it. mmengine has
# its average in state_dict, and the other weights in ema_state_dict.
USUAL_ENTRIES = (
    *("state_dict_ema", "model_ema", "best_state_dict", "state_dict", "state_dict_backbone"),
    *("model", "model_state_dict", "model_state", "net", "network", "module", "backbone"),
)
TRAINER_STATE = re.compile(
    r"optim|sched|scaler|rng|random|loss|criterion|metric|callbacks|loops|message_hub|^meta$"
    r"|hyper_param|^(opt|args|cfg|config)$"
)
MAX_DEPTH, MAX_LAYERS = 3, 100_000
StateDict = dict[str, Any]


def find_state_dict(content: dict[Any, Any], source: object, choice: str = "") -> StateDict:
    """The net's weights, without the names that wrappers add.

    Args:
        content: A state dict, or a trainer's state with some in it.
        source: The file, for messages.
        choice: An entry of the content, or else the part of the usual one that is the net.
    """
    found = dict(_state_dicts(content))
    if not found:
        raise InputError(f"{source} holds no weights by name. Use another checkpoint.")
    entry = choice if choice in found else _usual_entry(list(found), source)
    # torch's AveragedModel counts its updates beside the weights.
    weights = {unwrapped(str(k)): v for k, v in found[entry].items() if k != "n_averaged"}
    if choice not in ("", entry):
        part = f"{choice}."
        weights = {k.removeprefix(part): v for k, v in weights.items() if k.startswith(part)}
    if not weights:
        raise InputError(f"{source} has no weights called {choice}. It has {some_of(found)}.")
    if others := [name for name in found if name != entry]:
        log.info(f"Taking {entry} from {source}, and not {some_of(others)}.")
    return weights


def _usual_entry(entries: list[str], source: object) -> str:
    for usual in USUAL_ENTRIES:
        if named := [entry for entry in entries if entry.partition(".")[0].lower() == usual]:
            entries = named
            break
    if len(entries) > 1:
        raise InputError(
            f"{source} has several sets of weights: {some_of(entries)}. "
            f"Choose one by giving the file as '{source}#{entries[0]}'."
        )
    return entries[0]


def _state_dicts(value: Any, path: tuple[str, ...] = ()) -> Iterator[tuple[str, StateDict]]:
    """The innermost mappings that have tensors, each with its keys joined by dots."""
    if _is_net(value):
        value = _weights_of(value)
    if not isinstance(value, dict) or "param_groups" in value:
        return
    inner = [
        found
        for key, item in (value.items() if len(path) < MAX_DEPTH else ())
        if isinstance(key, str) and not (TRAINER_STATE.search(key) or key.endswith("_extra_state"))
        for found in _state_dicts(item, (*path, key))
    ]
    if inner:
        yield from inner
    elif any(isinstance(item, Tensor) for item in value.values()):
        yield ".".join(path), value


def _is_net(value: Any) -> bool:
    return isinstance(value, Inert) and isinstance(value.state, dict) and "_modules" in value.state


def _weights_of(net: Inert) -> StateDict:
    """The state dict of an ``nn.Module`` that was saved whole."""
    weights, layers = {}, [("", net.state)]
    for prefix, state in layers:
        passing = state.get("_non_persistent_buffers_set", ())
        for name, tensor in (state.get("_parameters", {}) | state.get("_buffers", {})).items():
            if tensor is not None and name not in passing:
                weights[prefix + name] = tensor
        layers += [(f"{prefix}{k}.", v.state) for k, v in state["_modules"].items() if _is_net(v)]
        # A net that holds itself would never end.
        if len(layers) > MAX_LAYERS or len(prefix) > 1000:
            return {}
    return weights
