"""Boxes of people from one of torchvision's detectors."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from torchvision import models

from lit_tasks.core.checkpoint.format import read_checkpoint
from lit_tasks.core.checkpoint.weights import load_weights
from lit_tasks.core.errors import InputError
from lit_tasks.core.io.images import channels_first

PERSON, MIN_SCORE = 1, 0.5


class Detector:
    """A detector by name, with its published COCO weights or those in a file."""

    def __init__(self, name: str, weights: Path | None = None) -> None:
        if name not in (known := models.list_models(models.detection)):
            raise InputError(f"torchvision has no detector {name!r}. It has {', '.join(known)}.")
        try:
            self.net: Any = models.get_model(
                name, weights=None if weights else "DEFAULT", weights_backbone=None
            ).eval()
        except OSError as error:
            raise InputError(
                f"Cannot download the weights of {name}: {error}. Give --detector_weights."
            ) from error
        if weights:
            load_weights(self.net, read_checkpoint(weights).weights, weights)

    def __call__(self, photo: np.ndarray, device: torch.device) -> list[list[float]]:
        """Each person's left, top, width, height and score."""
        # Half precision would move a box by whole pixels.
        with torch.autocast(device.type, enabled=False):
            (found,) = self.net.to(device)([channels_first(photo).to(device) / 255])
        kept = (found["labels"] == PERSON) & (found["scores"] >= MIN_SCORE)
        first, last = found["boxes"][kept].split(2, 1)
        return torch.column_stack(
            [first, (last - first).clamp(min=1), found["scores"][kept]]
        ).tolist()
