"""The LightningModule for face recognition."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from lit_tasks.core.module import Losses, TaskModule
from lit_tasks.core.normalize import Normalize
from lit_tasks.core.optimizers import OptimizerFactory
from lit_tasks.core.schedules import Schedule
from lit_tasks.face.losses import Margin, MarginSoftmax
from lit_tasks.face.metrics import PairVerification


class FaceRecognition(TaskModule):
    """Margin softmax on batches ``(images [B, 3, H, W], labels [B])``; scores verification.

    Images are uint8, or float in 0..1. ``forward`` gives embeddings ``[B, D]``. Validation
    uses the data set's ``pairs``, or else pairs drawn from its labels.

    Args:
        net: Any net from images to embeddings.
        num_classes: The number of training identities; the command takes it from the data.
        margin: The scale and margins of the softmax; ArcFace's by default.
        embedding_size: D. By default the net's embedding_size, or else 512.
        lr: The peak learning rate.
        optimizer: Any torch optimiser; the module gives it the parameters and lr.
        schedule: The factor on lr over training; constant by default.
        decay_norms_and_biases: Whether weight decay also applies to norms and biases.
        reference_batch_size: The batch that lr and the schedule's step counts were written
            for. If set, they are rescaled to the batch in use.
        normalize: Whether the module normalises pixels. Turn it off if your loader does.
        compile: Whether to compile the net.
    """

    task = "face"
    headline = "accuracy"
    scores_unseen_labels = True

    def __init__(
        self,
        net: nn.Module,
        num_classes: int,
        margin: Margin | None = None,
        embedding_size: int | None = None,
        lr: float = 1e-3,
        optimizer: OptimizerFactory = torch.optim.AdamW,
        schedule: Schedule | None = None,
        decay_norms_and_biases: bool = True,
        reference_batch_size: int | None = None,
        normalize: bool = True,
        compile: bool = False,
    ) -> None:
        super().__init__(
            net,
            normalize=Normalize([0.5] * 3, [0.5] * 3) if normalize else None,
            lr=lr,
            optimizer=optimizer,
            schedule=schedule,
            decay_norms_and_biases=decay_norms_and_biases,
            reference_batch_size=reference_batch_size,
            compile=compile,
        )
        size = embedding_size or int(getattr(net, "embedding_size", 512))
        self.head = MarginSoftmax(size, num_classes, margin)

    @property
    def label_layer(self) -> nn.Module:
        return self.head

    def losses(self, batch: Sequence[Tensor]) -> Losses:
        images, labels = batch
        loss, accuracy = self.head(self(images), labels)
        return Losses({"margin_softmax": loss}, accuracy)

    def make_metric(self, dataset: Any) -> PairVerification:
        return PairVerification(getattr(dataset, "pairs", None))

    def score(self, batch: Sequence[Tensor], metric: PairVerification) -> None:
        images, labels = batch
        metric.update(self(images).float() + self(images.flip(-1)).float(), labels)
