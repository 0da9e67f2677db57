"""The LightningModule for pose estimation."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from lit_tasks.core.module import Losses, TaskModule
from lit_tasks.core.normalize import normalization_for
from lit_tasks.core.optimizers import OptimizerFactory
from lit_tasks.core.output_layer import check_outputs, fit_output_layer
from lit_tasks.core.schedules import Schedule
from lit_tasks.pose.codecs import UDPCodec
from lit_tasks.pose.losses import heatmap_mse
from lit_tasks.pose.metrics import KeypointScores, peak_accuracy
from lit_tasks.pose.skeleton import oks_sigmas


class PoseEstimation(TaskModule):
    """Heatmap regression on batches ``(crops, keypoints, visible)``; scores OKS AP and PCK.

    Crops ``[B, 3, H, W]`` are uint8, or float in 0..1. Keypoints ``[B, K, 2]`` are x, y in crop
    pixels, and ``visible [B, K]`` marks the labelled ones. ``forward`` gives heatmaps
    ``[B, K, h, w]``, which ``codec.decode`` turns into points.

    Args:
        net: Any net from crops to heatmaps. Its last layer is replaced if it does not have
            num_keypoints outputs.
        num_keypoints: K; the command takes it from the data.
        output_layer: The name of that last layer, if it is not the last one registered.
        codec: How points become heatmaps and back; UDP with sigma 2 by default.
        sigmas: OKS falloff, one for all keypoints or one each. By default COCO's for COCO's
            keypoint names, and else 0.05.
        lr: The peak learning rate.
        optimizer: Any torch optimiser; the module gives it the parameters and lr.
        schedule: The factor on lr over training; constant by default.
        decay_norms_and_biases: Whether weight decay also applies to norms and biases.
        reference_batch_size: The batch that lr and the schedule's step counts were written
            for. If set, they are rescaled to the batch in use.
        normalize: Whether the module normalises pixels. Turn it off if your loader does.
        compile: Whether to compile the net.
    """

    task = "pose"
    headline = "ap"

    def __init__(
        self,
        net: nn.Module,
        num_keypoints: int,
        output_layer: str | None = None,
        codec: UDPCodec | None = None,
        sigmas: float | Sequence[float] | None = None,
        lr: float = 1e-3,
        optimizer: OptimizerFactory = torch.optim.AdamW,
        schedule: Schedule | None = None,
        decay_norms_and_biases: bool = True,
        reference_batch_size: int | None = None,
        normalize: bool = True,
        compile: bool = False,
    ) -> None:
        fit_output_layer(net, num_keypoints, output_layer)
        super().__init__(
            net,
            normalize=normalization_for(net) if normalize else None,
            lr=lr,
            optimizer=optimizer,
            schedule=schedule,
            decay_norms_and_biases=decay_norms_and_biases,
            reference_batch_size=reference_batch_size,
            compile=compile,
        )
        self.num_keypoints = num_keypoints
        self.output_layer = output_layer
        self.codec = codec or UDPCodec()
        self.sigmas = None if sigmas is None else oks_sigmas(sigmas, num_keypoints)

    @property
    def label_layer(self) -> nn.Module:
        return fit_output_layer(self.net, self.num_keypoints, self.output_layer)

    def losses(self, batch: Sequence[Tensor]) -> Losses:
        crops, keypoints, visible = batch[:3]
        heatmaps = self(crops).float()
        check_outputs(heatmaps.shape[1], self.num_keypoints)
        targets, weights = self.codec.encode(
            keypoints, visible, crops.shape[2:], heatmaps.shape[2:]
        )
        loss = heatmap_mse(heatmaps, targets, weights)
        return Losses({"heatmap_mse": loss}, peak_accuracy(heatmaps, targets, weights))

    def make_metric(self, dataset: Any) -> KeypointScores:
        sigmas = oks_sigmas(self.sigmas, self.num_keypoints, self.names)
        return KeypointScores(sigmas, getattr(dataset, "ignored", ()))

    def score(self, batch: Sequence[Tensor], metric: KeypointScores) -> None:
        crops, keypoints, visible, *origin = batch
        points, peaks = self.codec.decode(self(crops), crops.shape[2:])
        if origin:
            scale, offset, *origin = origin
            points, keypoints = (
                xy * scale[:, None] + offset[:, None] for xy in (points, keypoints)
            )
        metric.update(points, peaks, keypoints, visible, *origin)
