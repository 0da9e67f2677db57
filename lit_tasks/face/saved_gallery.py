"""A gallery's embeddings in a file, which only the model that made them may use."""

from pathlib import Path
from typing import NamedTuple
from zipfile import BadZipFile

import numpy as np
import torch

from lit_tasks.core.errors import InputError
from lit_tasks.core.io.files import atomic_write
from lit_tasks.face.module import FaceRecognition

SUFFIX = ".npz"
# Between unit vectors. Devices round differently, but by far less.
MAX_DRIFT = 0.01


class SavedGallery(NamedTuple):
    """Its files' ``names [N]``, their ``embeddings [N, D]``, and the model's ``signature``."""

    names: np.ndarray
    embeddings: np.ndarray
    signature: np.ndarray


def signature_of(module: FaceRecognition) -> np.ndarray:
    """Its embeddings of fixed noise, which tell any kind of net from another."""
    with torch.autocast(module.device.type, enabled=False):
        return torch.as_tensor(module.predict_step(module.example_pixels(2))).float().cpu().numpy()


def check_can_save(path: Path) -> None:
    if path.suffix.lower() != SUFFIX:
        raise InputError(f"--save_gallery is {path}. Give a name that ends in {SUFFIX}.")
    if path.exists():
        # Only another gallery may be replaced.
        _read(path)


def write_gallery(path: Path, gallery: SavedGallery) -> None:
    with atomic_write(path) as file:
        np.savez(file, **gallery._asdict())


def read_gallery(path: Path, signature: np.ndarray) -> SavedGallery:
    saved = _read(path)
    if (
        saved.signature.shape != signature.shape
        or not np.linalg.norm(saved.signature - signature, axis=1).max() < MAX_DRIFT
    ):
        raise InputError(
            f"{path} was embedded by another model. Give its photos as --gallery, with "
            "--save_gallery to keep them for this one."
        )
    return saved


def _read(path: Path) -> SavedGallery:
    try:
        with path.open("rb") as file:
            arrays = np.load(file)
            return SavedGallery(*(arrays[name] for name in SavedGallery._fields))
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    except (BadZipFile, EOFError, LookupError, ValueError) as error:
        raise InputError(
            f"{path} is no gallery that --save_gallery wrote, or is damaged. Give another name."
        ) from error
