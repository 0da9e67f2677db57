"""Learning-rate schedules, written over the fraction of training."""

import itertools
import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from lit_tasks.core.checkpoint.rebuild import Rebuildable
from lit_tasks.core.errors import InputError

Point = float | str
"""A place in training: a fraction such as ``0.1``, or ``"5 epochs"``, or ``"500 steps"``."""


@dataclass(frozen=True)
class Timeline:
    """The length of a run in optimiser steps.

    Args:
        total_steps: Steps in the whole run; infinite if it has no set end.
        steps_per_epoch: Steps in one epoch.
        step_scale: This run's steps for each step of the recipe's reference batch.
    """

    total_steps: float
    steps_per_epoch: float
    step_scale: float = 1.0

    def step_of(self, point: Point) -> int:
        amount, unit = _parse(point)
        steps = {"run": self.total_steps, "epoch": self.steps_per_epoch, "step": self.step_scale}
        if amount and math.isinf(steps[unit]):
            raise InputError(
                f"The schedule needs the length of the {unit}, which is unknown. "
                "Set trainer.max_steps or trainer.max_epochs, or give its points in steps."
            )
        return round(amount * steps[unit]) if amount else 0


def _parse(point: Point) -> tuple[float, str]:
    if not isinstance(point, str):
        if 0 <= point <= 1:
            return point, "run"
    elif match := re.fullmatch(r"(\d[\d_]*(?:\.\d+)?) *(epoch|step)s?", point.strip().lower()):
        return float(match[1]), match[2]
    raise InputError(
        f"{point!r} is not a place in the schedule. "
        'Give a fraction of training in 0..1, or a count such as "5 epochs" or "500 steps".'
    )


class Schedule(Rebuildable):
    """A linear warm-up, then the subclass's ``decay``. Both give a factor on ``lr``.

    Args:
        warmup: Where warm-up ends: a fraction of training, "N epochs" or "N steps".
        warmup_from: The factor at the first step.
    """

    def __init__(self, warmup: Point = 0.0, warmup_from: float = 0.001) -> None:
        _parse(warmup)
        self.warmup, self.warmup_from = warmup, warmup_from

    def decay(self, step: int, timeline: Timeline) -> float:
        """The factor at a step after warm-up."""
        raise NotImplementedError

    def progress(self, step: int, timeline: Timeline) -> float:
        """0 at the end of warm-up, 1 at the end of training."""
        start, end = timeline.step_of(self.warmup), timeline.step_of(1.0)
        return min(1.0, (step - start) / max(1, end - start))

    def over(self, timeline: Timeline) -> Callable[[int], float]:
        """The factor as a function of the optimiser step."""
        warmup_steps = timeline.step_of(self.warmup)

        def factor(step: int) -> float:
            if step < warmup_steps:
                return self.warmup_from + (1 - self.warmup_from) * step / warmup_steps
            return self.decay(step, timeline)

        return factor


class Constant(Schedule):
    """Warm up, then stay at ``lr``."""

    def decay(self, step: int, timeline: Timeline) -> float:
        return 1.0


class Cosine(Schedule):
    """Warm up, then fall along half a cosine.

    Args:
        warmup: Where warm-up ends: a fraction of training, "N epochs" or "N steps".
        warmup_from: The factor on lr at the first step.
        final: The factor at the end.
    """

    def __init__(self, warmup: Point = 0.0, warmup_from: float = 0.001, final: float = 0.0) -> None:
        super().__init__(warmup, warmup_from)
        self.final = final

    def decay(self, step: int, timeline: Timeline) -> float:
        left = (1 + math.cos(math.pi * self.progress(step, timeline))) / 2
        return self.final + (1 - self.final) * left


class Polynomial(Schedule):
    """Warm up, then fall as ``(1 - progress) ** power``: linearly by default.

    Args:
        warmup: Where warm-up ends: a fraction of training, "N epochs" or "N steps".
        warmup_from: The factor on lr at the first step.
        final: The factor at the end.
        power: The exponent.
    """

    def __init__(
        self,
        warmup: Point = 0.0,
        warmup_from: float = 0.001,
        final: float = 0.0,
        power: float = 1.0,
    ) -> None:
        super().__init__(warmup, warmup_from)
        self.final, self.power = final, power

    def decay(self, step: int, timeline: Timeline) -> float:
        return self.final + (1 - self.final) * (1 - self.progress(step, timeline)) ** self.power


class Steps(Schedule):
    """Warm up, then multiply by ``gamma`` at each milestone.

    Args:
        milestones: Each a fraction of training, "N epochs" or "N steps", counted from the start.
        gamma: The factor of each drop, or one for each milestone.
        warmup: Where warm-up ends, in the same terms.
        warmup_from: The factor on lr at the first step.
    """

    def __init__(
        self,
        milestones: Sequence[Point],
        gamma: float | list[float] = 0.1,
        warmup: Point = 0.0,
        warmup_from: float = 0.001,
    ) -> None:
        super().__init__(warmup, warmup_from)
        for milestone in milestones:
            _parse(milestone)
        if isinstance(gamma, list) and len(gamma) != len(milestones):
            raise InputError(f"gamma has {len(gamma)} factors. Give one for each milestone.")
        self.milestones, self.gamma = milestones, gamma

    def decay(self, step: int, timeline: Timeline) -> float:
        passed = [step >= timeline.step_of(point) for point in self.milestones]
        if isinstance(self.gamma, list):
            return math.prod(itertools.compress(self.gamma, passed))
        return self.gamma ** sum(passed)
