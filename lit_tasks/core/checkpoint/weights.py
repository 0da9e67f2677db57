"""Loading weights by name, from our checkpoints and from other programs' files."""

from collections.abc import Collection
from typing import Any

from torch import nn

from lit_tasks.core.errors import InputError, some_of


def with_prefix(weights: dict[str, Any], module: nn.Module) -> dict[str, Any]:
    """Weights of the module or of one of its layers, under the module's names."""
    own = module.state_dict()
    # Of the module and the layers in it, the file is for the one that shares most names.
    prefixes = ["", *(f"{name}." for name, _ in module.named_modules() if name.count(".") < 2)]
    prefix = max(prefixes, key=lambda prefix: sum(prefix + key in own for key in weights))
    return {prefix + key: value for key, value in weights.items()}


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
