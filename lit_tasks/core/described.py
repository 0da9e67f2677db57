"""A module whose checkpoint says how to build it again, and what it takes and gives."""

import copy
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any, ClassVar, Self

import torch
from lightning import LightningModule
from torch import Tensor

from lit_tasks.core import checkpoints
from lit_tasks.core.blueprints import Rebuildable, describe, rebuild
from lit_tasks.core.errors import InputError, some_of
from lit_tasks.core.normalize import Normalize, Unnormalized

log = logging.getLogger(__name__)


class DescribedModule(Rebuildable, LightningModule):
    """What saving, loading and exporting need of a task's module.

    Attributes:
        config: The module's ``class_path`` and ``init_args``, as plain data.
        names: The classes or keypoints, if a DataModule or a checkpoint has named them.
        preprocessing: How that DataModule turned files into pixels.
        scores: Those of the latest validation.
    """

    task: ClassVar[str]
    output_name: ClassVar[str]
    """What ``forward`` gives."""
    free_axes: ClassVar[tuple[str, ...]] = ("batch",)
    """The first axes of the pixels, whose lengths an exported net leaves open."""
    training_only: ClassVar[frozenset[str]] = frozenset(
        {"compile", "head", "loss", "margin", "metrics", "optimizer", "schedule"}
    )
    """The arguments and layers that inference does without."""

    def __init__(self, normalize: Normalize | None) -> None:
        super().__init__()
        self.normalize = normalize or Unnormalized()
        self.config = describe(self)
        self.names: list[str] | None = None
        self.preprocessing: dict[str, Any] = {}
        self.scores: dict[str, float] = {}

    @property
    def normalization(self) -> dict[str, list[float]] | None:
        """The mean and std applied to pixels in 0..1, or None if that is off."""
        if isinstance(self.normalize, Normalize):
            return {"mean": self.normalize.mean, "std": self.normalize.std}
        return None

    @property
    def description(self) -> dict[str, Any]:
        """All that a checkpoint needs beside the weights, as plain data."""
        return {
            "format": checkpoints.FORMAT_VERSION,
            "task": self.task,
            "model": self.config,
            "names": self.names,
            "normalization": self.normalization,
            "preprocessing": self.preprocessing,
            "scores": self.scores,
        }

    def preprocessing_of(self, pixels: Tensor) -> dict[str, Any]:
        """What a batch shows of its preprocessing, for when no DataModule of ours says."""
        return {"size": tuple(pixels.shape[2:]), "channels": pixels.shape[1]}

    def example_shape(self, count: int) -> tuple[int, ...]:
        return count, self.preprocessing.get("channels", 3), *self.preprocessing["size"]

    def example_pixels(self, count: int) -> Tensor:
        """A batch of noise that the net takes."""
        try:
            shape = self.example_shape(count)
        except KeyError as error:
            raise InputError(
                f"The weights do not record their input's {error}. Give a --config whose data "
                "does, or set it in the module's preprocessing."
            ) from error
        noise = torch.randint(256, shape, generator=torch.Generator().manual_seed(count))
        return noise.to(self.device, torch.uint8)

    def for_inference(self) -> Self:
        """A copy on the CPU in evaluation mode, uncompiled, that leaves the trainer behind."""
        return copy.deepcopy(self).cpu().eval()

    def adopt(self, weights: dict[str, Any]) -> dict[str, Any]:
        """A state dict from elsewhere, under this module's names where they differ."""
        return weights

    def own_share(self, weights: dict[str, Any]) -> dict[str, Any]:
        """The part of a whole state dict that this rank holds."""
        return weights

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint[checkpoints.KEY] = self.description

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self.take_description(checkpoints.description_in(checkpoint))
        checkpoints.settle_loop_state(checkpoint)

    def take_description(self, saved: dict[str, Any]) -> None:
        """Check a checkpoint's description, and take from it what is not yet known."""
        self.check_fits(saved)
        if saved["names"] and self.names and saved["names"] != self.names:
            raise InputError(
                f"The checkpoint was trained on {some_of(saved['names'])}, but the data has "
                f"{some_of(self.names)}. To train on new labels, pass it as fine_tune.weights."
            )
        for key, value in self.preprocessing.items():
            if saved["preprocessing"].get(key, value) != value:
                trained = saved["preprocessing"][key]
                log.warning(f"The checkpoint was trained with {key} {trained}, not {value}.")
        self.names = self.names or saved["names"]
        self.preprocessing = self.preprocessing or saved["preprocessing"]
        self.scores = saved["scores"]

    def check_fits(self, saved: dict[str, Any], to_fine_tune: bool = False) -> None:
        """Refuse the weights of another task, or ones that expect other pixel values."""
        if saved["task"] != self.task:
            raise InputError(
                f"The checkpoint is for {saved['task']}, not {self.task}. Use its own config."
            )
        both = saved["normalization"] and self.normalization
        if both and saved["normalization"] != self.normalization:
            raise InputError(
                f"The checkpoint's weights expect pixels normalised by {saved['normalization']}, "
                f"but the module uses {self.normalization}. Use the checkpoint's."
            )

    @classmethod
    def load_from_checkpoint(  # type: ignore[override]
        cls,
        checkpoint_path: str | Path,
        map_location: torch.device | str = "cpu",
        strict: bool = True,
        weights_only: bool = True,
        trust: Sequence[Any] = (),
        **overrides: Any,
    ) -> Self:
        """Rebuild a module from its checkpoint, without running any code from the file.

        Args:
            checkpoint_path: A file written by this class or a subclass.
            map_location: The device to put the module on.
            strict: Whether every weight must match.
            weights_only: Accepted as Lightning's is. The file is always read that way.
            trust: Your own classes that the checkpoint may name.
            overrides: Constructor arguments to use in place of the saved ones, such as ``net``.
        """
        checkpoint = checkpoints.read_checkpoint(checkpoint_path)
        saved = checkpoints.description_in(checkpoint, checkpoint_path)
        if saved["task"] != cls.task:
            raise InputError(f"{checkpoint_path} is for {saved['task']}, not {cls.task}.")
        described = {k: v for k, v in saved["model"]["init_args"].items() if k not in overrides}
        arguments = {name: rebuild(value, name, trust) for name, value in described.items()}
        module = cls(**arguments, **overrides)
        module.config["init_args"].update(described)
        module.on_load_checkpoint(checkpoint)
        module.load_state_dict(checkpoint["state_dict"], strict=strict)
        return module.to(map_location)
