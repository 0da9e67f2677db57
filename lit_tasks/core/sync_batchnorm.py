"""Batch norm over all ranks, for Lightning's ``sync_batchnorm``."""

from typing import Any

from lightning.pytorch.plugins import LayerSync, TorchSyncBatchNorm
from timm.layers import BatchNormAct2d, SyncBatchNormAct
from torch import nn

from lit_tasks.core.errors import InputError
from lit_tasks.core.nn.layers import batch_norms

SYNCHRONISED: dict[type, type] = {
    nn.BatchNorm1d: nn.SyncBatchNorm,
    nn.BatchNorm2d: nn.SyncBatchNorm,
    nn.BatchNorm3d: nn.SyncBatchNorm,
    BatchNormAct2d: SyncBatchNormAct,
}


class SyncInPlace(LayerSync):
    """Changes each norm's class, and nothing else.

    Lightning's builds new layers, which lack the activations of timm's norms and every hook.
    """

    def apply(self, model: nn.Module) -> nn.Module:
        norm: Any
        for norm in batch_norms(model):
            if type(norm) in SYNCHRONISED:
                norm.local_class, norm.process_group = type(norm), None
                norm.__class__ = SYNCHRONISED[type(norm)]
            elif not isinstance(norm, nn.SyncBatchNorm):
                raise InputError(
                    f"{type(norm).__name__} cannot be synchronised without losing what it adds to "
                    "a batch norm. Turn sync_batchnorm off, or build it on nn.SyncBatchNorm."
                )
        return model

    def revert(self, model: nn.Module) -> nn.Module:
        for norm in batch_norms(model):
            norm.__class__ = vars(norm).pop("local_class", type(norm))
        return model


def use_sync_in_place(strategy: Any) -> None:
    """Put ``SyncInPlace`` where the Trainer has Lightning's own."""
    if type(getattr(strategy, "_layer_sync", None)) is TorchSyncBatchNorm:
        strategy._layer_sync = SyncInPlace()
