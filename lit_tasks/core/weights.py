"""Loading weights alone, from our checkpoints and from other programs' files."""

from pathlib import Path
from typing import Any

from torch import Tensor, nn

from lit_tasks.core import checkpoints
from lit_tasks.core.errors import InputError, some_of
from lit_tasks.core.module import TaskModule


def named_for(module: TaskModule, checkpoint: dict[str, Any]) -> dict[str, Tensor]:
    """A file's weights under the module's names."""
    weights, own = module.adopt(checkpoints.weights_in(checkpoint)), module.state_dict()
    # Of the module and the layers in it, the file is for the one that shares most names.
    prefixes = ["", *(f"{name}." for name, _ in module.named_modules() if name.count(".") < 2)]
    prefix = max(prefixes, key=lambda prefix: sum(prefix + key in own for key in weights))
    named = module.own_share({prefix + key: value for key, value in weights.items()})
    return checkpoints.batch_counters(own) | named


def load_weights(module: TaskModule, path: str | Path, to_fine_tune: bool = True) -> str:
    """Load all but a head that is for other labels, and return a report of what loaded."""
    checkpoint = checkpoints.read_checkpoint(path)
    same_names = True
    if checkpoints.KEY in checkpoint:
        saved = checkpoints.description_in(checkpoint, path)
        module.check_fits(saved, to_fine_tune)
        same_names = not (saved["names"] and module.names) or saved["names"] == module.names
    weights, own = named_for(module, checkpoint), module.state_dict()
    head = keys_of(module.label_layer, module)
    checkpoints.check_weights_fit(weights, own, path, head)
    head_fits = same_names and all(checkpoints.fits(key, weights, own) for key in head)
    new = set() if head_fits else head
    if new and not (to_fine_tune or module.scores_unseen_labels):
        raise InputError(
            f"{path} has no head for this data's labels. Fine-tune it with `fit` first."
        )
    module.load_state_dict({key: weights[key] for key in own.keys() - new}, strict=False)
    report = f"Loaded {len(own) - len(new)} of {len(own)} tensors from {path}."
    return report + (f" New for this data's labels: {some_of(sorted(new))}." if new else "")


def keys_of(layer: nn.Module, module: nn.Module) -> set[str]:
    """The names that a layer's tensors have in a module's state dict."""
    tensors = set(layer.state_dict(keep_vars=True).values())
    return {key for key, tensor in module.state_dict(keep_vars=True).items() if tensor in tensors}
