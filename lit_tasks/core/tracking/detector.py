"""Boxes of people, from one of torchvision's or transformers' object detectors."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torchvision import models, ops

from lit_tasks.core.errors import InputError, check_fractions, some_of
from lit_tasks.core.io.images import channels_first
from lit_tasks.core.io.paths import typed_path
from lit_tasks.core.tracking.pretrained import torchvision_model, transformers_source

DEFAULT_DETECTOR = "fasterrcnn_resnet50_fpn_v2"
HUB_EXAMPLE = "facebook/detr-resnet-50"
THRESHOLD = 0.5
# These give 0.5 to 0.9 to parts of people and to pairs of them.
HIGH_THRESHOLDS = {"detr": 0.9, "yolos": 0.9}
# Detectors of DETR's kind suppress nothing, and may box one person twice.
MAX_OVERLAP = 0.7


class Detector:
    """Finds the people in a photo.

    Args:
        name: One of torchvision's detectors, or one of transformers' as ``owner/repository`` on
            the hub or as a folder.
        weights: For torchvision's, a file in place of the published COCO weights.
        threshold: The score from which a box is surely a person; by default the model's.
    """

    def __init__(
        self,
        name: str | Path = DEFAULT_DETECTOR,
        weights: Path | None = None,
        threshold: float | None = None,
    ) -> None:
        if threshold is not None:
            check_fractions(detector_threshold=threshold)
        known, name = models.list_models(models.detection), str(name)
        self.model: _Torchvision | _Transformers
        if name in known:
            self.model = _Torchvision(name, weights)
        elif "/" not in name and not typed_path(name).is_dir():
            raise InputError(
                f"There is no detector {name!r}. Give a folder, a name on the hub such as "
                f"{HUB_EXAMPLE}, or one of torchvision's: {', '.join(known)}."
            )
        elif weights:
            raise InputError("--detector_weights is for torchvision's detectors. Leave it out.")
        else:
            self.model = _Transformers(name)
        self.threshold = threshold or self.model.threshold

    def __call__(self, photo: np.ndarray, device: torch.device) -> np.ndarray:
        """``[N, 5]``: each person's left, top, width, height and score, the surest first.

        Scores go down to half of ``threshold``, since such boxes can carry a track on.
        """
        # Half precision would move a box by whole pixels.
        with torch.autocast(device.type, enabled=False):
            found = self.model(channels_first(photo).to(device))
        kept = (found["labels"] == self.model.person) & (found["scores"] >= self.threshold / 2)
        corners, scores = found["boxes"][kept].cpu(), found["scores"][kept].cpu()
        first, last = corners.split(2, 1)
        rows = torch.column_stack([first, (last - first).clamp(min=1), scores])
        return rows[ops.nms(corners, scores, MAX_OVERLAP)].double().numpy()


class _Torchvision:
    person, threshold = 1, THRESHOLD

    def __init__(self, name: str, weights: Path | None) -> None:
        self.net = torchvision_model(name, weights, "detector")

    def __call__(self, pixels: Tensor) -> dict[str, Tensor]:
        return self.net.to(pixels.device)([pixels / 255])[0]


class _Transformers:
    def __init__(self, name: str) -> None:
        with transformers_source(name, "detector") as source:
            from transformers import AutoImageProcessor, AutoModelForObjectDetection

            # Neither a repository's code nor its pickles are run.
            loaded: Any = AutoModelForObjectDetection.from_pretrained(
                source,
                trust_remote_code=False,
                use_safetensors=True,
                dtype=torch.float32,
                output_loading_info=True,
            )
            self.processor = AutoImageProcessor.from_pretrained(source, trust_remote_code=False)
        self.net, report = loaded
        if missing := report["missing_keys"]:
            raise InputError(f"{name} lacks the weights {some_of(missing, 3)}. Use a trained one.")
        classes = {label.lower(): number for number, label in self.net.config.id2label.items()}
        if "person" not in classes:
            raise InputError(f"{name} has no class 'person', only {some_of(classes)}. Use another.")
        self.person = classes["person"]
        self.threshold = HIGH_THRESHOLDS.get(self.net.config.model_type, THRESHOLD)

    def __call__(self, pixels: Tensor) -> dict[str, Tensor]:
        inputs = self.processor(pixels, input_data_format="channels_first", return_tensors="pt")
        outputs = self.net.to(pixels.device)(**inputs.to(pixels.device))
        return self.processor.post_process_object_detection(
            outputs, threshold=0, target_sizes=[pixels.shape[1:]]
        )[0]
