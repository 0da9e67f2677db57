"""The LightningModule for image classification."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lit_tasks.classification.metrics import TopKAccuracy
from lit_tasks.core.module import Losses, TaskModule
from lit_tasks.core.normalize import normalization_for
from lit_tasks.core.optimizers import OptimizerFactory
from lit_tasks.core.output_layer import check_outputs, fit_output_layer
from lit_tasks.core.schedules import Schedule


class ImageClassification(TaskModule):
    """Cross-entropy on batches ``(images [B, C, H, W], labels [B])``; scores top-1 and top-5.

    Images are uint8, or float in 0..1. ``forward`` gives logits ``[B, num_classes]``.

    Args:
        net: Any net from images to logits. Its last layer is replaced if it does not have
            num_classes outputs.
        num_classes: The number of classes; the command takes it from the data.
        output_layer: The name of that last layer, if it is not the last one registered.
        label_smoothing: The share of each target that is spread over all classes.
        mean: Subtracted from pixels in 0..1, per channel. By default a timm net's own,
            ImageNet's for other RGB nets, and else 0.5.
        std: Divides them, with the same defaults.
        lr: The peak learning rate.
        optimizer: Any torch optimiser; the module gives it the parameters and lr.
        schedule: The factor on lr over training; constant by default.
        decay_norms_and_biases: Whether weight decay also applies to norms and biases.
        reference_batch_size: The batch that lr and the schedule's step counts were written
            for. If set, they are rescaled to the batch in use.
        normalize: Whether the module normalises pixels. Turn it off if your loader does.
        compile: Whether to compile the net.
    """

    task = "classification"
    headline = "top1"

    def __init__(
        self,
        net: nn.Module,
        num_classes: int,
        output_layer: str | None = None,
        label_smoothing: float = 0.0,
        mean: Sequence[float] | None = None,
        std: Sequence[float] | None = None,
        lr: float = 1e-3,
        optimizer: OptimizerFactory = torch.optim.AdamW,
        schedule: Schedule | None = None,
        decay_norms_and_biases: bool = True,
        reference_batch_size: int | None = None,
        normalize: bool = True,
        compile: bool = False,
    ) -> None:
        fit_output_layer(net, num_classes, output_layer)
        super().__init__(
            net,
            normalize=normalization_for(net, mean, std) if normalize else None,
            lr=lr,
            optimizer=optimizer,
            schedule=schedule,
            decay_norms_and_biases=decay_norms_and_biases,
            reference_batch_size=reference_batch_size,
            compile=compile,
        )
        self.num_classes = num_classes
        self.output_layer = output_layer
        self.label_smoothing = label_smoothing

    @property
    def label_layer(self) -> nn.Module:
        return fit_output_layer(self.net, self.num_classes, self.output_layer)

    def losses(self, batch: Sequence[Tensor]) -> Losses:
        images, labels = batch
        logits = self(images)
        check_outputs(logits.shape[1], self.num_classes)
        loss = F.cross_entropy(logits, labels, label_smoothing=self.label_smoothing)
        return Losses({"cross_entropy": loss}, (logits.argmax(1) == labels).float().mean())

    def make_metric(self, dataset: Any) -> TopKAccuracy:
        return TopKAccuracy()

    def score(self, batch: Sequence[Tensor], metric: TopKAccuracy) -> None:
        images, labels = batch
        metric.update(self(images), labels)
