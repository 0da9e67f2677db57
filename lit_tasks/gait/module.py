"""The LightningModule for gait recognition."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, ClassVar, Literal, cast

import torch
from torch import Tensor, nn
from torch.optim import AdamW

from lit_tasks.core.data.samples import unpack
from lit_tasks.core.module import Losses, TaskModule, noise
from lit_tasks.core.nn.distributed import gather_rows
from lit_tasks.core.nn.normalize import Normalize
from lit_tasks.core.nn.onnx_net import OnnxNet
from lit_tasks.core.optim.optimization import AnySchedule, Optimization
from lit_tasks.core.optim.optimizers import OptimizerFactory
from lit_tasks.gait.evaluation.distances import Distance
from lit_tasks.gait.evaluation.reports import draw_view_matrices, write_submission, write_view_table
from lit_tasks.gait.evaluation.reranking import Reranking
from lit_tasks.gait.formats.opengait_weights import from_opengait, is_opengait
from lit_tasks.gait.losses import PartClassifier, batch_all_triplet, nearest_neighbour_accuracy
from lit_tasks.gait.metrics import GaitRetrieval, HasProbeGallery
from lit_tasks.gait.preprocessing import cut_width
from lit_tasks.gait.samples import PaddedClips, ScoredClips

MAX_PADDED_FRAMES = 8192
EXAMPLE_FRAMES = 7
CLIPS = "clips [B, T, H, W]"


class GaitRecognition(TaskModule):
    """Triplet loss plus cross-entropy on batches ``(clips [B, T, H, W], labels [B])``.

    Clips are uint8, or float in 0..1. A batch of padded clips adds ``lengths [B]``. ``forward``
    gives embeddings ``[B, parts, D]``. The score is rank-1.

    Args:
        net: Any net from clips, and their lengths if a batch has them, to embeddings.
        num_classes: The number of training subjects; the command takes it from the data.
        embedding_shape: Parts and D. By default the net's embedding_shape, or else 16 and 256.
        triplet_margin: How much nearer a clip should be to its own subject than to another.
        triplet_weight: The weight of the triplet loss.
        cross_entropy_weight: The weight of the cross-entropy.
        label_smoothing: The share of each target that is spread over all subjects.
        lr: The peak learning rate.
        optimizer: Any torch optimiser, which is given the parameters and lr; AdamW by default.
        schedule: One of our schedules, or any torch scheduler; lr is constant by default.
        decay_norms_and_biases: Whether weight decay also applies to norms and biases.
        reference_batch_size: The batch that lr and the schedule's step counts were written
            for. If set, they are rescaled to the batch in use.
        normalize: Whether the module normalises pixels. Turn it off if your loader does.
        compile: Whether to compile the net.
        classifier: What the cross-entropy is taken after: a norm and cosines, a linear layer as
            in GaitGL, or none, for the triplet loss alone.
        distance: When scoring, the distance between two parts.
        reranking: When scoring, how to re-rank by shared neighbours, if at all.
        lr_scheduler_config: For a torch scheduler, Lightning's interval, frequency and monitor.
    """

    task = "gait"
    headline = "rank1"
    open_set = True
    dynamic_axes: ClassVar[dict[int, str]] = {0: "batch", 1: "frames"}
    # The triplet loss finds small distances as differences of large products.
    allows_tf32 = False

    def __init__(
        self,
        net: nn.Module,
        num_classes: int,
        embedding_shape: tuple[int, int] | None = None,
        triplet_margin: float = 0.2,
        triplet_weight: float = 1.0,
        cross_entropy_weight: float = 1.0,
        label_smoothing: float = 0.1,
        lr: float = 1e-3,
        optimizer: OptimizerFactory | None = None,
        schedule: AnySchedule | None = None,
        decay_norms_and_biases: bool = True,
        reference_batch_size: int | None = None,
        normalize: bool = True,
        compile: bool = False,
        classifier: Literal["bn_neck", "linear", "none"] = "bn_neck",
        distance: Distance = "euclidean",
        reranking: Reranking | None = None,
        lr_scheduler_config: dict[str, Any] | None = None,
    ) -> None:
        super().__init__(
            net,
            Normalize([0.0], [1.0]) if normalize else None,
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
        parts, size = embedding_shape or tuple(getattr(net, "embedding_shape", (16, 256)))
        self.head = None
        if classifier != "none":
            neck = classifier == "bn_neck"
            self.head = PartClassifier(
                parts, size, num_classes, label_smoothing=label_smoothing, neck=neck
            )
        self.triplet_margin = triplet_margin
        self.triplet_weight = triplet_weight
        self.cross_entropy_weight = cross_entropy_weight
        self.distance, self.reranking = distance, reranking

    @property
    def label_layer(self) -> nn.Module:
        return self.head or nn.Identity()

    def convert_state_dict(self, weights: dict[str, Any]) -> dict[str, Any]:
        return super().convert_state_dict(
            from_opengait(weights) if is_opengait(weights) else weights
        )

    def _preprocessing_of(self, pixels: Tensor) -> dict[str, Any]:
        return {"frame_size": pixels.shape[2]}

    def example_pixels(self, count: int) -> Tensor:
        size = self._recorded("frame_size")
        return noise(count, EXAMPLE_FRAMES + count, size, cut_width(size)).to(self.device)

    def forward(self, pixels: Tensor, lengths: Tensor | None = None) -> Tensor:
        clips = self.normalize(pixels)
        return self.net(clips) if lengths is None else self.net(clips, lengths)

    def losses(self, batch: Sequence[Tensor]) -> Losses:
        clips, labels = unpack(batch, f"{CLIPS}, labels [B]", 4, 1)
        embeddings = self(clips, *_lengths(batch)).float()
        everyones = self._of_all_ranks(embeddings), self._of_all_ranks(labels)
        terms = {
            "triplet": self.triplet_weight * batch_all_triplet(*everyones, self.triplet_margin)
        }
        if self.head is None:
            return Losses(terms, nearest_neighbour_accuracy(*everyones))
        cross_entropy, accuracy = self.head(embeddings, labels)
        return Losses(
            terms | {"cross_entropy": self.cross_entropy_weight * cross_entropy}, accuracy
        )

    def make_metric(self, dataset: Any) -> GaitRetrieval:
        split = dataset.probe_gallery if isinstance(dataset, HasProbeGallery) else None
        return GaitRetrieval(split, self.distance, self.reranking, self.triplet_margin)

    def score(self, batch: Sequence[Tensor], metric: GaitRetrieval) -> None:
        clips, labels = unpack(batch, f"{CLIPS}, labels [B]", 4, 1)
        rows = batch.rows if isinstance(batch, ScoredClips) else None
        metric.update(self.embeddings(clips, *_lengths(batch)), labels, rows)

    def write_reports(self, folder: Path, split: str) -> None:
        metric = cast(GaitRetrieval, self._scorings[0].metric)
        self._write_samples(folder, split, metric.samples)
        if metric.split and metric.matrices:
            matrices = metric.matrices, metric.split.view_names
            write_view_table(folder / f"{split}_views.csv", *matrices)
            draw_view_matrices(folder / "pictures" / f"{split}_views.png", *matrices)
        if metric.split and metric.submission:
            write_submission(
                folder / f"{split}_submission.csv", metric.submission, metric.split.keys
            )

    def predict_step(
        self, batch: Any, batch_idx: int = 0, dataloader_idx: int = 0
    ) -> Tensor | None:
        """Embeddings ``[B, parts, D]``."""
        return (
            None if batch is None else self.embeddings(*unpack(batch, CLIPS, 4), *_lengths(batch))
        )

    def outputs(self, pixels: Tensor, everything: bool) -> dict[str, Tensor]:
        """The ``embeddings`` of clips that are not padded."""
        return {"embeddings": self(pixels).float()}

    def embeddings(self, clips: Tensor, lengths: Tensor | None = None) -> Tensor:
        """``forward`` as scoring uses it, in bounded memory."""
        if lengths is None:
            return self.infer(clips)["embeddings"]
        # As floats, the padding to one very long clip would outweigh all else. An exported net
        # takes no padding at all.
        if clips.shape[:2].numel() > MAX_PADDED_FRAMES or isinstance(self.net, OnnxNet):
            alone = zip(clips, lengths.tolist(), strict=True)
            return torch.cat([self.embeddings(clip[None, :length]) for clip, length in alone])
        return self(clips, lengths).float()

    def _of_all_ranks(self, rows: Tensor) -> Tensor:
        if not torch.distributed.is_initialized() or self.trainer.world_size == 1:
            return rows
        if rows.requires_grad:
            # Each rank holds the whole loss but its own rows' gradient, which DDP will average.
            rows = torch.lerp(rows.detach(), rows, self.trainer.world_size)
        return gather_rows(rows)


def _lengths(batch: Any) -> list[Tensor]:
    """A batch's third item, if it is an integer for each clip and so no path or other extra."""
    if isinstance(batch, PaddedClips | ScoredClips):
        return [torch.as_tensor(batch.lengths)]
    third = batch[2:3] if isinstance(batch, list | tuple) else ()
    return [x for x in third if torch.is_tensor(x) and x.ndim == 1 and not x.is_floating_point()]
