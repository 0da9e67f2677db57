"""Loading weights by name, from our checkpoints and from other programs' files."""

import logging
import re
from collections import defaultdict
from collections.abc import Collection
from typing import Any

from torch import nn

from lit_tasks.core.errors import InputError, some_of

log = logging.getLogger(__name__)

# What DataParallel, torch.compile, FSDP and activation checkpointing add to a name.
WRAPPERS = re.compile(r"(?<![^.])(module|_orig_mod|_(fsdp|checkpoint)_wrapped_module)\.")
# The parts of a trainer's module that only its own training and labels need.
TRAINING_PARTS = re.compile(r"loss|criterion|metric|(^|_)acc|margin")
HEADS = ("head", "classifier")
MAX_HOLDERS = 3


def unwrapped(name: str) -> str:
    return WRAPPERS.sub("", name)


def with_prefix(weights: dict[str, Any], module: nn.Module) -> dict[str, Any]:
    """Weights of the module or of one of its layers, under the module's names.

    Another trainer's module holds the net, or pieces of it, under names of its own, such as
    ``model.``, or ``backbone.`` and ``head.``. Those are taken off where more then fits.
    """
    own = {unwrapped(key): key for key in module.state_dict()}
    parts: dict[str, list[str]] = defaultdict(list)
    for key in weights:
        parts[key.partition(".")[0]].append(key)

    def fitting(keys: Collection[str], prefix: str, holder: str = "") -> int:
        return sum(unwrapped(prefix + key.removeprefix(holder)) in own for key in keys)

    def best_holder(keys: list[str], prefix: str) -> tuple[int, str]:
        fits = ((fitting(keys, prefix, holder), holder) for holder in _holders(keys))
        return max(fits, key=lambda fit: fit[0])

    def renamed(key: str, prefix: str, holder: str = "") -> str:
        name = prefix + key.removeprefix(holder)
        return own.get(unwrapped(name), name)

    # Of the module and the layers in it, the file is for the one that shares most names.
    prefixes = ["", *(f"{name}." for name, _ in module.named_modules() if name.count(".") < 2)]
    prefix = max(prefixes, key=lambda prefix: fitting(weights, prefix))
    if fitting(weights, prefix) == len(weights):
        return {renamed(key, prefix): value for key, value in weights.items()}
    held = {p: {part: best_holder(keys, p) for part, keys in parts.items()} for p in prefixes}
    prefix = max([prefix, *prefixes], key=lambda p: sum(count for count, _ in held[p].values()))
    is_held = any(holder for _, holder in held[prefix].values())
    sources: dict[str, str] = {}
    for part, (count, holder) in held[prefix].items():
        if not count and (TRAINING_PARTS.search(part) or (is_held and part in HEADS)):
            log.info(f"Leaving out the weights of {part}, which is no part of this net.")
            continue
        for key in parts[part]:
            if (first := sources.setdefault(renamed(key, prefix, holder), key)) != key:
                raise InputError(
                    f"The weights do not fit this net, or hold it twice: both {first} and {key} "
                    f"could be one tensor. To take only {part}, give the file as 'FILE#{part}'."
                )
    return {name: weights[key] for name, key in sources.items()}


def _holders(keys: list[str]) -> list[str]:
    """The beginnings that all these names share, from the empty one. A layer's name stays."""
    words = keys[0].split(".")[:-2][:MAX_HOLDERS]
    beginnings = ("".join(f"{word}." for word in words[:n]) for n in range(len(words) + 1))
    return [start for start in beginnings if all(key.startswith(start) for key in keys)]


def mismatched_keys(weights: dict[str, Any], module: nn.Module) -> set[str]:
    """The names that are missing, extra or of another shape."""
    # Old files and those of frozen norms do not count their batches.
    own, found = (
        {k: getattr(v, "shape", None) for k, v in state.items() if "num_batches_tracked" not in k}
        for state in (module.state_dict(), weights)
    )
    return {key for key, _ in own.items() ^ found.items()}


def load_weights(
    module: nn.Module, weights: dict[str, Any], source: object, skip: Collection[str] = ()
) -> None:
    """Load all but the names in ``skip``. The rest must fit. ``source`` is for the error."""
    if wrong := sorted(mismatched_keys(weights, module) - set(skip)):
        raise InputError(
            f"{source} does not fit this net: {len(wrong)} weights are missing, extra or of "
            f"another shape ({some_of(wrong, 3)}). Use the net's settings that it was saved with."
        )
    module.load_state_dict({k: v for k, v in weights.items() if k not in skip}, strict=False)


def keys_of(layer: nn.Module, module: nn.Module) -> set[str]:
    """The names that a layer's tensors have in a module's state dict."""
    tensors = set(layer.state_dict(keep_vars=True).values())
    return {key for key, tensor in module.state_dict(keep_vars=True).items() if tensor in tensors}
