"""Loading torchvision's and transformers' models that find people."""

import importlib.util
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import Any

from torchvision import models

from lit_tasks.core.checkpoint.format import read_checkpoint
from lit_tasks.core.errors import InputError
from lit_tasks.core.io.hub import MODELS_VARIABLE, local_model
from lit_tasks.core.io.paths import typed_path


def torchvision_model(name: str, weights: Path | None, role: str) -> Any:
    """With its published COCO weights or a file's. ``role`` is the option that named it."""
    published = models.get_model_weights(name).DEFAULT
    weights = weights or local_model(PurePosixPath(published.url).name)
    try:
        net = models.get_model(name, weights=None if weights else published, weights_backbone=None)
    except OSError as error:
        raise InputError(
            f"Cannot download {published.url}: {error}. Fetch it elsewhere, and give it as "
            f"--{role}_weights or set {MODELS_VARIABLE} to its folder. Or take a {role} from the "
            f"hub, as --{role} OWNER/NAME."
        ) from error
    try:
        if weights:
            # The net itself renames the layers of the older published files.
            net.load_state_dict(read_checkpoint(weights).weights)
    except RuntimeError as error:
        raise InputError(f"{weights} does not fit {name}. Give its COCO weights.") from error
    return net.eval()


@contextmanager
def transformers_source(name: str, role: str) -> Iterator[str]:
    """Where to load a model from. An error in loading it gets a remedy."""
    if importlib.util.find_spec("transformers") is None:
        raise InputError(f'The {role} {name} needs transformers: pip install "lit_tasks[detect]".')
    path = typed_path(name)
    try:
        yield str(path if path.is_dir() else local_model(path.name) or name)
    # Which errors it raises depends on the model, and on the hub's HTTP library.
    except Exception as error:
        reason = str(error).strip().partition("\n")[0]
        raise InputError(
            f"Cannot load the {role} {name}: {reason} Give one of transformers' own, with "
            f"safetensors weights. Without the hub, fetch the folder {path.name} elsewhere, and "
            f"set {MODELS_VARIABLE} to its parent."
        ) from error
