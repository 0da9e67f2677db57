"""Starting from trained weights, and freezing parts of the net."""

import logging
from pathlib import Path
from typing import Any, cast

from lightning import Callback, LightningModule, Trainer
from torch import Tensor, nn

from lit_tasks.core import checkpoints
from lit_tasks.core.errors import InputError, some_of
from lit_tasks.core.layers import batch_norms
from lit_tasks.core.module import TaskModule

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
        self._frozen: list[nn.Parameter] = []
        self._frozen_norms: list[nn.Module] = []

    def on_fit_start(self, trainer: Trainer, module: LightningModule) -> None:
        if self.weights is not None and trainer.ckpt_path is None:
            log.info(
                load_weights(cast(TaskModule, module), self.weights, trainer.state.fn == "fit")
            )

    def on_validation_start(self, trainer: Trainer, module: LightningModule) -> None:
        if trainer.state.fn != "fit":
            self.on_fit_start(trainer, module)

    on_test_start = on_validation_start  # type: ignore[assignment]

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
        head = set(cast(TaskModule, module).new_layers.modules())
        self._frozen_norms = [norm.eval() for norm in batch_norms(module) if norm not in head]
        layers = set(module.modules()) - head if backbone_frozen else self._frozen_norms
        self._frozen = [p for layer in layers for p in layer.parameters(recurse=False)]

    def on_before_optimizer_step(self, *_: Any) -> None:
        # DDP only ever syncs what required a gradient when it started, so clearing requires_grad
        # would let ranks drift apart after the thaw. Optimisers skip a missing gradient.
        for parameter in self._frozen:
            parameter.grad = None


def load_weights(module: TaskModule, path: str | Path, to_fine_tune: bool = True) -> str:
    """Load all but a head that is for other labels, and return a report of what loaded."""
    checkpoint = checkpoints.read_checkpoint(path)
    weights: dict[str, Tensor] = module.adopt(checkpoints.weights_in(checkpoint))
    own = module.state_dict()
    head = _keys_of(module.label_layer, module)
    same_names = True
    if checkpoints.KEY in checkpoint:
        saved = checkpoints.description_in(checkpoint, path)
        module.check_fits(saved, to_fine_tune)
        same_names = not (saved["names"] and module.names) or saved["names"] == module.names
    else:
        # Of the module and the layers in it, the file is for the one that shares most names.
        prefixes = ["", *(f"{name}." for name, _ in module.named_modules() if name.count(".") < 2)]
        prefix = max(prefixes, key=lambda prefix: sum(prefix + key in own for key in weights))
        weights = {prefix + key: value for key, value in weights.items()}

    # Files from before torch 0.4.1 do not count batches.
    counters = {key: value for key, value in own.items() if key.endswith(".num_batches_tracked")}
    weights = counters | module.own_share(weights)
    checkpoints.check_weights_fit(weights, own, path, head)
    head_fits = same_names and all(checkpoints.fits(key, weights, own) for key in head)
    new = set() if head_fits else head
    if new and not (to_fine_tune or module.scores_unseen_labels):
        raise InputError(
            f"{path} has no head for this data's labels. Fine-tune it with `fit` first."
        )
    module.load_state_dict({key: weights[key] for key in own.keys() - new}, strict=False)
    report = f"Loaded {len(own) - len(new)} of {len(own)} tensors from {path}."
    return report + (f" New for this data's labels: {some_of(sorted(new))}." if new else "")


def _keys_of(layer: nn.Module, module: nn.Module) -> set[str]:
    tensors = set(layer.state_dict(keep_vars=True).values())
    return {key for key, tensor in module.state_dict(keep_vars=True).items() if tensor in tensors}
