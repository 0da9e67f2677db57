"""Starting from trained weights, and freezing parts of the net."""

import logging
from typing import Any, cast

from lightning import Callback, LightningModule, Trainer
from torch import nn

from lit_tasks.core.checkpoint.format import CheckpointFile, read_checkpoint
from lit_tasks.core.checkpoint.weights import keys_of, load_weights, mismatched_keys
from lit_tasks.core.data.provenance import Purpose
from lit_tasks.core.errors import InputError, some_of
from lit_tasks.core.io.paths import typed_path
from lit_tasks.core.module import TaskModule
from lit_tasks.core.nn.layers import batch_norms

log = logging.getLogger(__name__)


class FineTune(Callback):
    """Start from weights alone: a new optimiser and schedule, and a new head for new labels.

    Args:
        weights: A checkpoint of the same task, or a state dict of the module or of its net.
            validate and test score these weights if the run has no checkpoint.
        freeze_backbone_epochs: For this many epochs, only the head learns.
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
        self._frozen_norms: list[nn.Module] = []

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
        for norm in self._frozen_norms:
            norm.train()
        self._frozen, self._frozen_norms = [], []
        backbone_frozen = trainer.current_epoch < self.freeze_backbone_epochs
        if not (backbone_frozen or self.freeze_batch_norm):
            return
        head = set(cast(TaskModule, module).label_layer.modules())
        self._frozen_norms = [norm.eval() for norm in batch_norms(module) if norm not in head]
        layers = set(module.modules()) - head if backbone_frozen else self._frozen_norms
        self._frozen = [p for layer in layers for p in layer.parameters(recurse=False)]

    def on_before_optimizer_step(self, *_: Any) -> None:
        # DDP only ever syncs what required a gradient when it started, so clearing requires_grad
        # would let ranks drift apart after the thaw. Optimisers skip a missing gradient.
        for parameter in self._frozen:
            parameter.grad = None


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
