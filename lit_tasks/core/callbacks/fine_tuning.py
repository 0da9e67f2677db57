"""Starting from trained weights, and freezing parts of the net."""

import logging
from typing import Any, cast

import torch
from lightning import Callback, LightningModule, Trainer
from torch import nn

from lit_tasks.core.checkpoint.format import CheckpointFile, read_checkpoint
from lit_tasks.core.checkpoint.weights import keys_of, load_weights, mismatched_keys
from lit_tasks.core.data.provenance import Purpose
from lit_tasks.core.errors import InputError, some_of
from lit_tasks.core.io.paths import typed_path
from lit_tasks.core.module import TaskModule
from lit_tasks.core.nn.feature_cache import FeatureCache
from lit_tasks.core.nn.layers import batch_norms

log = logging.getLogger(__name__)


class FineTune(Callback):
    """Start from weights alone: a new optimiser and schedule, and a new head for new labels.

    Args:
        weights: A checkpoint of the same task, or a state dict of the module or of its net.
            validate and test score these weights if the run has no checkpoint.
        freeze_backbone_epochs: For this many epochs, only the head learns. The backbone gets no
            backward pass, and no second forward pass of an image that is not augmented.
        freeze_batch_norm: Keep the backbone's batch norms as they are for the whole run.
    """

    def __init__(
        self,
        weights: str | None = None,
        freeze_backbone_epochs: int = 0,
        freeze_batch_norm: bool = False,
    ) -> None:
        self.weights = weights
        self.freeze_backbone_epochs = freeze_backbone_epochs
        self.freeze_batch_norm = freeze_batch_norm
        self.file: CheckpointFile | None = None
        self._loaded_into: LightningModule | None = None
        self._frozen: list[nn.Parameter] = []
        self._in_eval_mode: list[nn.Module] = []

    def setup(self, trainer: Trainer, module: LightningModule, stage: str) -> None:
        # A fit in spawned processes leaves only its metrics here.
        if "train/loss" in trainer.callback_metrics:
            self._loaded_into = module
        # The data must follow the weights before it is read. A resumed run may have lost them.
        if self.weights and self._loaded_into is not module and typed_path(self.weights).exists():
            self.file = read_checkpoint(self.weights)
            if self.file.is_ours:
                purpose: Purpose = "fine_tune" if stage == "fit" else "score"
                cast(TaskModule, module).load_description(self.file.description, purpose)

    def on_fit_start(self, trainer: Trainer, module: LightningModule) -> None:
        # Only once for a module, since loading again would undo its training.
        due = self._loaded_into is not module and trainer.ckpt_path is None
        if due and (file := self.file or (self.weights and read_checkpoint(self.weights))):
            log.info(load_for_new_labels(cast(TaskModule, module), file, trainer.state.fn == "fit"))
        self._loaded_into, self.file = module, None

    def on_validation_start(self, trainer: Trainer, module: LightningModule) -> None:
        if trainer.state.fn != "fit":
            self.on_fit_start(trainer, module)

    on_test_start = on_predict_start = on_validation_start  # type: ignore[assignment]

    def on_train_start(self, trainer: Trainer, module: LightningModule) -> None:
        # A run that resumes in mid-epoch gets no on_train_epoch_start.
        self.on_train_epoch_start(trainer, module)

    def on_train_epoch_start(self, trainer: Trainer, module: LightningModule) -> None:
        task, cache = cast(TaskModule, module), getattr(module, "feature_cache", None)
        self._thaw(module)
        backbone_frozen = trainer.current_epoch < self.freeze_backbone_epochs
        if not (backbone_frozen or self.freeze_batch_norm):
            return
        head = set(task.label_layer.modules())
        layers = task.net.modules() if backbone_frozen else batch_norms(module)
        frozen = [layer for layer in layers if layer not in head]
        own = (p for layer in frozen for p in layer.parameters(recurse=False))
        self._frozen = [parameter for parameter in own if parameter.requires_grad]
        self._in_eval_mode = [layer for layer in frozen if layer.training]
        for layer in self._in_eval_mode:
            layer.training = False
        # A compiled net would be built again for each number of new images.
        if backbone_frozen and not task.compiles:
            inside = task.label_layer in set(task.net.modules())
            task.feature_cache = cache or FeatureCache(task.label_layer if inside else None)

    def on_train_batch_start(self, *_: Any) -> None:
        self._require_gradients(False)

    def on_before_backward(self, trainer: Trainer, *_: Any) -> None:
        self._require_gradients(True)
        if self._frozen and trainer.world_size > 1:
            # DDP waits for every parameter that needed a gradient when it started.
            torch.autograd.backward(self._frozen, list(map(torch.zeros_like, self._frozen)))

    def on_before_optimizer_step(self, *_: Any) -> None:
        # Optimisers skip a missing gradient, but would decay a weight whose gradient is zero.
        for parameter in self._frozen:
            parameter.grad = None

    def on_train_end(self, trainer: Trainer, module: LightningModule, *_: Any) -> None:
        self._thaw(module)

    on_exception = on_train_end  # type: ignore[assignment]

    def _require_gradients(self, required: bool) -> None:
        for parameter in self._frozen:
            parameter.requires_grad_(required)

    def _thaw(self, module: LightningModule) -> None:
        self._require_gradients(True)
        for layer in self._in_eval_mode:
            layer.training = True
        self._frozen, self._in_eval_mode = [], []
        if isinstance(module, TaskModule):
            module.feature_cache = None


def load_for_new_labels(module: TaskModule, file: CheckpointFile, to_fine_tune: bool = True) -> str:
    """Load all but a head that is for other labels, and return a report of what loaded."""
    path, same_names = (
        file.path,
        not file.is_ours or file.description["names"] in (None, module.names),
    )
    weights, head = module.convert_state_dict(file.weights), keys_of(module.label_layer, module)
    new = set() if same_names and not head & mismatched_keys(weights, module) else head
    if new and not (to_fine_tune or module.open_set):
        raise InputError(
            f"{path} has no head for this data's labels. Fine-tune it with `fit` first."
        )
    load_weights(module, weights, path, skip=new)
    count = len(module.state_dict())
    report = f"Loaded {count - len(new)} of {count} tensors from {path}."
    return report + (f" New for this data's labels: {some_of(sorted(new))}." if new else "")
