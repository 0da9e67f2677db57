"""People's figures from a segmentation model, for cameras that move."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from threading import Lock

import cv2
import numpy as np
import torch
from PIL import Image
from torchvision import models

from lit_tasks.core.errors import InputError
from lit_tasks.core.io.images import channels_first
from lit_tasks.core.tracking.pretrained import torchvision_model, transformers_source
from lit_tasks.gait.video.figures import Figure, figures_in

Segmenter = Callable[[np.ndarray], list[Figure]]
"""From uint8 RGB ``[H, W, 3]`` to the people in it."""
COCO_PERSON, MIN_SCORE = 1, 0.7
PERSON_LABELS = {"person", "people", "pedestrian", "human"}


def load_segmenter(
    name: str | None, weights: Path | None, device: torch.device
) -> Segmenter | None:
    """A torchvision Mask R-CNN, or a transformers model on the hub or in a folder."""
    known = models.list_models(models.detection, include="maskrcnn*")
    if name in known:
        segment = _mask_rcnn(str(name), weights, device)
    elif weights or (name and (Path(name).is_file() or not ("/" in name or Path(name).is_dir()))):
        raise InputError(
            f"Set --segmenter to {' or '.join(known)}, with any file as --segmenter_weights. Or "
            "set it alone to a transformers model: owner/name on the hub, or a folder."
        )
    elif name:
        segment = _transformers(name, device)
    else:
        return None
    one_at_a_time = Lock()

    def segmenter(image: np.ndarray) -> list[Figure]:
        with one_at_a_time, torch.inference_mode(), torch.autocast(device.type, enabled=False):
            return segment(image)

    return segmenter


def instance_figures(masks: list[np.ndarray]) -> list[Figure]:
    """A figure for each person's boolean mask. Of two that touch, either may hide the other."""
    grown = [cv2.dilate(mask.astype(np.uint8), np.ones((3, 3), np.uint8)) for mask in masks]
    crowded = np.sum(grown, 0) > 1
    return [
        replace(Figure.of(mask), hidden=bool(crowded[mask].any())) for mask in masks if mask.any()
    ]


def _mask_rcnn(name: str, weights: Path | None, device: torch.device) -> Segmenter:
    net = torchvision_model(name, weights, "segmenter").to(device)
    net.roi_heads.score_thresh = MIN_SCORE

    def segment(image: np.ndarray) -> list[Figure]:
        (found,) = net([channels_first(image).to(device) / 255])
        masks = found["masks"][found["labels"] == COCO_PERSON, 0] > 0.5
        return instance_figures(list(masks.cpu().numpy()))

    return segment


def _transformers(name: str, device: torch.device) -> Segmenter:
    with transformers_source(name, "segmenter") as source:
        from transformers import pipeline

        # Neither a repository's code nor its pickles are run.
        model = pipeline(
            "image-segmentation",
            source,
            device=device,
            dtype=torch.float32,
            trust_remote_code=False,
            model_kwargs={"use_safetensors": True},
        )
    if PERSON_LABELS.isdisjoint(map(str.lower, (model.model.config.id2label or {}).values())):
        raise InputError(f"{name} has no class 'person'. Choose another --segmenter.")

    def segment(image: np.ndarray) -> list[Figure]:
        found = model(Image.fromarray(image), threshold=MIN_SCORE)
        people = [one for one in found if one["label"].lower() in PERSON_LABELS]
        masks = [np.asarray(one["mask"]) > 0 for one in people]
        # A semantic model gives one mask for all people, with no score.
        if people and people[0]["score"] is None:
            return figures_in(np.any(masks, 0))
        return instance_figures(masks)

    return segment
