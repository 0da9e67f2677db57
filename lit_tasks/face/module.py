"""The LightningModule for face recognition."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal, cast

import torch
import torch.nn.functional as F
from lightning.pytorch.strategies.launchers import _MultiProcessingLauncher
from torch import Tensor, nn
from torch.optim import AdamW, Optimizer

from lit_tasks.core.checkpoint.shards import SavedTable
from lit_tasks.core.data.samples import unpack
from lit_tasks.core.errors import InputError
from lit_tasks.core.module import Losses, TaskModule
from lit_tasks.core.nn.normalize import Normalize
from lit_tasks.core.optim.optimization import AnySchedule, Optimization
from lit_tasks.core.optim.optimizers import OptimizerFactory
from lit_tasks.face.losses import MarginSoftmax
from lit_tasks.face.margins import Margin
from lit_tasks.face.metrics import HasPairs, PairVerification
from lit_tasks.face.partial_fc.optimizers import gradient_values, row_wise
from lit_tasks.face.partial_fc.sharded_state import (
    CENTRES,
    can_shard,
    fits,
    is_large,
    load_own_centres,
    load_own_moments,
    own_rows,
    save_centres,
)

IMAGES = "images [B, 3, H, W]"


class FaceRecognition(TaskModule):
    """Margin softmax on batches ``(images [B, 3, H, W], labels [B])``; scores verification.

    Images are uint8, or float in 0..1. ``forward`` gives embeddings ``[B, D]``. Validation
    uses the data set's ``pairs``, or else pairs drawn from its labels. While it trains under DDP,
    each rank holds only its share of the centres.

    Args:
        net: Any net from images to embeddings.
        num_classes: The number of training identities; the command takes it from the data.
        margin: The scale and margins of the softmax; ArcFace's by default.
        embedding_size: D. By default the net's embedding_size, or else 512.
        lr: The peak learning rate.
        optimizer: Any torch optimiser, which is given the parameters and lr; AdamW by default.
        schedule: One of our schedules, or any torch scheduler; lr is constant by default.
        decay_norms_and_biases: Whether weight decay also applies to norms and biases.
        reference_batch_size: The batch that lr and the schedule's step counts were written
            for. If set, they are rescaled to the batch in use.
        normalize: Whether the module normalises pixels. Turn it off if your loader does.
        compile: Whether to compile the net.
        sample_rate: The share of the centres that a step reads and updates (Partial FC).
        sub_centres: The centres of each identity. The nearest one counts.
        interclass_filter: Cosines to other identities above this count as 0.
        clip_head: Whether trainer.gradient_clip_val covers the centres too, or only the net.
        flip: How scoring uses the mirrored image: add its embedding, add both as unit vectors,
            or not at all.
        shard_head: Whether DDP's ranks split the centres among them, where that is possible.
        lr_scheduler_config: For a torch scheduler, Lightning's interval, frequency and monitor.
    """

    task = "face"
    headline = "accuracy"
    open_set = True

    def __init__(
        self,
        net: nn.Module,
        num_classes: int,
        margin: Margin | None = None,
        embedding_size: int | None = None,
        lr: float = 1e-3,
        optimizer: OptimizerFactory | None = None,
        schedule: AnySchedule | None = None,
        decay_norms_and_biases: bool = True,
        reference_batch_size: int | None = None,
        normalize: bool = True,
        compile: bool = False,
        sample_rate: float = 1.0,
        sub_centres: int = 1,
        interclass_filter: float | None = None,
        clip_head: bool = True,
        flip: Literal["sum", "unit_sum", "none"] = "sum",
        shard_head: bool = True,
        lr_scheduler_config: dict[str, Any] | None = None,
    ) -> None:
        super().__init__(
            net,
            Normalize([0.5] * 3, [0.5] * 3) if normalize else None,
            lr,
            Optimization(
                optimizer or AdamW,
                schedule,
                lr_scheduler_config,
                decay_norms_and_biases,
                reference_batch_size,
            ),
            compile,
        )
        size = embedding_size or int(getattr(net, "embedding_size", 512))
        large = is_large(num_classes, size * sub_centres)
        self.head = MarginSoftmax(
            size, num_classes, margin, sample_rate, sub_centres, interclass_filter, deferred=large
        )
        self.clip_head, self.shard_head = clip_head, shard_head
        self.flip = flip

    @property
    def label_layer(self) -> nn.Module:
        return self.head

    def count_parameters(self) -> int:
        held, width = self.head.centres.shape
        return super().count_parameters() + (self.head.shard.total - held) * width

    def losses(self, batch: Sequence[Tensor]) -> Losses:
        images, labels = unpack(batch, f"{IMAGES}, labels [B]", 4, 1)
        loss, accuracy = self.head(self(images), labels)
        return Losses({"margin_softmax": loss}, accuracy)

    def compile_small_steps(self) -> None:
        super().compile_small_steps()
        self.head.compiled = True

    def make_metric(self, dataset: Any) -> PairVerification:
        pairs = dataset.pairs if isinstance(dataset, HasPairs) else None
        return PairVerification(pairs, self.head.margin.scale)

    def score(self, batch: Sequence[Tensor], metric: PairVerification) -> None:
        images, ids = unpack(batch, f"{IMAGES}, labels [B]", 4, 1)
        found = self.infer(images)
        metric.update(found["raw_embeddings"], ids, found["norms"])

    def predict_step(
        self, batch: Any, batch_idx: int = 0, dataloader_idx: int = 0
    ) -> Tensor | None:
        """Unit embeddings ``[B, D]``."""
        return None if batch is None else self.infer(*unpack(batch, IMAGES, 4))["embeddings"]

    def outputs(self, pixels: Tensor, everything: bool) -> dict[str, Tensor]:
        """Unit vectors, then ``raw_embeddings`` and ``norms`` as ``embeddings`` gives them."""
        embeddings, norms = self.embeddings(pixels)
        return {"embeddings": F.normalize(embeddings), "raw_embeddings": embeddings, "norms": norms}

    def embeddings(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """``forward`` fused with the mirror's as ``flip`` says, and the earlier norms ``[B]``."""
        views = (self(images).float(),) if self.flip == "none" else self.both_ways(images)
        embeddings = torch.stack(views)
        fused = F.normalize(embeddings, dim=2) if self.flip == "unit_sum" else embeddings
        return fused.sum(0), embeddings.norm(dim=2).mean(0)

    def write_reports(self, folder: Path, split: str) -> None:
        metric = cast(PairVerification, self._scorings[0].metric)
        self._write_samples(folder, split, metric.samples)
        metric.draw(folder / "pictures" / f"{split}_roc.png")

    def make_optimizer(self, groups: list[dict[str, Any]], lr: float) -> Optimizer:
        optimizer = super().make_optimizer(groups, lr)
        return row_wise(optimizer) if self.head.sample_rate < 1 else optimizer

    def _clip(self, optimizer: Optimizer, limit: float, algorithm: str | None) -> None:
        clipped = [p for p in self.parameters() if self.clip_head or p is not self.head.centres]
        if algorithm == "value":
            for parameter in (p for p in clipped if p.grad is not None):
                gradient_values(parameter).clamp_(-limit, limit)
        else:
            self.head.clip_grad_norm_(clipped, limit)

    def convert_state_dict(self, weights: dict[str, Any]) -> dict[str, Any]:
        # Centres serve any margin, but only AdaFace has statistics.
        own = self.head.margin.state_dict(prefix="head.margin.") if CENTRES in weights else {}
        kept = {k: v for k, v in weights.items() if k in own or not k.startswith("head.margin.")}
        converted = super().convert_state_dict(own | kept)
        saved = converted.get(CENTRES)
        # Shards of another size, or that were left behind, count as a head for other people.
        readable = isinstance(saved, SavedTable) and fits(self.head, saved) and saved.folder
        if len(self.head.centres) and (readable or isinstance(saved, Tensor)):
            converted[CENTRES] = own_rows(self.head, converted[CENTRES])
        return converted

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_load_checkpoint(checkpoint)
        load_own_centres(checkpoint, self.head, needed=self._trainer is None)

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_save_checkpoint(checkpoint)
        folder = self.shard_folder if self.head.deferred else None
        save_centres(checkpoint, self.head, self.trainer, folder)

    def setup(self, stage: str) -> None:
        super().setup(stage)
        if stage == "fit" and self.trainer.world_size > 1:
            if self.shard_head and can_shard(self.trainer, self.net):
                self.head.split(self)
            elif self.head.sample_rate < 1:
                raise InputError(
                    "On several ranks, sampling needs a sharded head: plain DDP, shard_head, a net "
                    "that learns, and no averaging callback of Lightning's. Or use sample_rate 1."
                )
        if stage == "fit":
            self.head.materialize()

    def on_fit_start(self) -> None:
        for optimizer in self.trainer.optimizers:
            load_own_moments(optimizer, self.head)

    def on_fit_end(self) -> None:
        # A large head stays split, unless it must go back to the process that spawned the ranks.
        strategy = self.trainer.strategy
        if not self.head.deferred or isinstance(strategy.launcher, _MultiProcessingLauncher):
            self.head.join(strategy.root_device)
