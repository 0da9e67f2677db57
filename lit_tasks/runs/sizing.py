"""Choosing a run's length, batch and image size from its data and its hardware, by ``effort``.

The rules are for the nets of the finetune configs. They count samples and operations and never
time anything, so the same command gives the same run on any machine of its kind.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

Choices = dict[str, Any]
"""Values by their keys in a parsed config. A rule gives the same keys for any data."""

# What an effort of 1 buys on an accelerator, against a CPU.
ACCELERATED_STEPS, ACCELERATED_FLOPS = 4, 100
MAX_GROWTH, VALIDATIONS = 8, 4
MANY_FACES = 3000

PATCH, MIN_PATCHES, MAX_PATCHES = 14, 8, 16
CLASSIFICATION_FLOPS = 1.7e13
PROBE_STEPS, FOR_GOOD = 600, 10**6
MIN_TUNING_EPOCHS, MAX_TUNING_EPOCHS, MIN_TUNING_SAMPLES = 3, 20, 200


class Job(NamedTuple):
    """What a rule goes by: the training samples, ``effort``, and the kind and count of devices."""

    samples: int
    effort: float
    accelerated: bool
    devices: int

    def batch(self, usual: int, group: int = 1) -> int:
        """Larger where an accelerator has plenty of data, and in whole groups for each device."""
        size = usual * (4 if self.accelerated and self.samples >= 200 * usual else 1)
        unit = math.lcm(group, self.devices)
        return unit * math.ceil(size / unit)

    def by_steps(self, steps: int, samples: int, power: float, batch: int) -> Choices:
        """``steps`` for up to so many samples, and more by a power of the rest."""
        growth = min(MAX_GROWTH, max(1, self.samples / samples) ** power)
        total = steps * growth * self.effort * (ACCELERATED_STEPS if self.accelerated else 1)
        interval = max(1, round(total / VALIDATIONS))
        return {
            "trainer.max_steps": interval * VALIDATIONS,
            "trainer.val_check_interval": interval,
            "data.init_args.batch_size": batch,
        }


def face(job: Job) -> Choices:
    """Many faces can train a deeper stage. A CPU then does better with twice as many, smaller."""
    many = job.samples >= MANY_FACES
    smaller = many and not job.accelerated
    return job.by_steps(400, 600, 0.6, job.batch(64 if smaller else 32)) | {
        "model.init_args.net.init_args.stage": -2 if many else -3,
        "model.init_args.lr": 2e-3 if many else 1e-3,
        "data.init_args.image_size": 80 if smaller else 112,
    }


def pose(job: Job) -> Choices:
    size = {"data.init_args.image_size": 256 if job.accelerated else 128}
    return job.by_steps(1200, 100, 0.35, job.batch(12)) | size


def gait(job: Job) -> Choices:
    return job.by_steps(700, 150, 0.5, job.batch(24, group=3))


def classification(job: Job) -> Choices:
    """A head on frozen features, at the largest size that one pass affords; with more, tune all."""
    flops = CLASSIFICATION_FLOPS * job.effort * (ACCELERATED_FLOPS if job.accelerated else 1)

    def passes(patches: int) -> float:
        # ViT-S: its linear layers, and its attention.
        return flops / job.samples / (4.25e7 * patches**2 + 18_432 * patches**4)

    # A training step is three passes.
    epochs = int(min(passes(MAX_PATCHES) / 3, MAX_TUNING_EPOCHS))
    tunes = epochs >= MIN_TUNING_EPOCHS and job.samples >= MIN_TUNING_SAMPLES
    affordable = (n for n in range(MAX_PATCHES, MIN_PATCHES, -1) if passes(n) >= 1)
    size, batch = PATCH * next(affordable, MIN_PATCHES), job.batch(32 if tunes else 64)
    if not tunes:
        epochs = math.ceil(PROBE_STEPS / max(1, job.samples // batch))
    return {
        "trainer.max_epochs": epochs,
        "trainer.check_val_every_n_epoch": math.ceil(epochs / (VALIDATIONS if tunes else 1)),
        "fine_tune.freeze_backbone_epochs": 0 if tunes else FOR_GOOD,
        "model.init_args.lr": 2e-4 if tunes else 2e-3,
        "data.init_args.batch_size": batch,
        "data.init_args.image_size": size,
        "data.init_args.min_crop_area": 0.5 if tunes else 1.0,
    }


RULES: dict[str, Callable[[Job], Choices]] = {
    "classification": classification,
    "face": face,
    "gait": gait,
    "pose": pose,
}
