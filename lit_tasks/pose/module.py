"""The LightningModule for pose estimation."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any, cast

import torch
from torch import Tensor, nn
from torch.optim import AdamW, Optimizer

from lit_tasks.core.checkpoint.format import Description
from lit_tasks.core.data.provenance import Purpose
from lit_tasks.core.data.samples import unpack
from lit_tasks.core.errors import InputError, check_fractions
from lit_tasks.core.io.files import atomic_write
from lit_tasks.core.io.pictures import file_caption
from lit_tasks.core.metrics import WorstSamples
from lit_tasks.core.module import Losses, TaskModule
from lit_tasks.core.nn.normalize import normalization_for
from lit_tasks.core.nn.output_layer import check_outputs, fit_output_layer
from lit_tasks.core.nn.transfer import upload
from lit_tasks.core.optim.optimization import AnySchedule, Optimization
from lit_tasks.core.optim.optimizers import OptimizerFactory, scaled_groups
from lit_tasks.pose.codecs.base import Codec
from lit_tasks.pose.codecs.udp import UDPCodec
from lit_tasks.pose.losses import HeatmapMSE
from lit_tasks.pose.metrics import HasProtocol, KeypointScores, peak_accuracy
from lit_tasks.pose.nms import Suppression
from lit_tasks.pose.pictures import SHOWN_POSES, Scored
from lit_tasks.pose.preprocessing import Preprocessing
from lit_tasks.pose.skeleton import oks_sigmas
from lit_tasks.pose.views import ZOOMS, ScoredFrames, Views, to_source_pixels, zoomed

CROPS = "crops [B, 3, H, W]"
LABELLED_CROPS = f"{CROPS}, keypoints [B, K, 2], visible [B, K]"
PICTURED = "crops", "keypoints", "visible", "points"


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
        optimizer: Any torch optimiser, which is given the parameters and lr; AdamW by default.
        schedule: One of our schedules, or any torch scheduler; lr is constant by default.
        decay_norms_and_biases: Whether weight decay also applies to norms and biases.
        reference_batch_size: The batch that lr and the schedule's step counts were written
            for. If set, they are rescaled to the batch in use.
        normalize: Whether the module normalises pixels. Turn it off if your loader does.
        compile: Whether to compile the net.
        loss: Its joint weights and hard-keypoint mining; by default the plain mean squared error.
        flip_test: Whether scoring averages the heatmaps with those of the mirrored crop.
        nms: How the poses of a detector's boxes are thinned out.
        nms_threshold: The keypoint similarity at which that happens.
        bgr: Whether the net takes blue first, as SimpleBaseline's published weights do.
        lr_scheduler_config: For a torch scheduler, Lightning's interval, frequency and monitor.
        backbone_lr_scale: The rate of a DeconvNet's backbone over lr, such as 0.03 for a
            pretrained transformer.
    """

    task = "pose"
    headline = "ap"

    def __init__(
        self,
        net: nn.Module,
        num_keypoints: int,
        output_layer: str | None = None,
        codec: Codec | None = None,
        sigmas: float | Sequence[float] | None = None,
        lr: float = 1e-3,
        optimizer: OptimizerFactory | None = None,
        schedule: AnySchedule | None = None,
        decay_norms_and_biases: bool = True,
        reference_batch_size: int | None = None,
        normalize: bool = True,
        compile: bool = False,
        loss: HeatmapMSE | None = None,
        flip_test: bool = False,
        nms: Suppression = "hard",
        nms_threshold: float = 0.9,
        bgr: bool = False,
        lr_scheduler_config: dict[str, Any] | None = None,
        backbone_lr_scale: float = 1.0,
    ) -> None:
        check_fractions(backbone_lr_scale=backbone_lr_scale)
        if backbone_lr_scale < 1 and not hasattr(net, "backbone"):
            raise InputError(f"{type(net).__name__} has no backbone. Remove backbone_lr_scale.")
        fit_output_layer(net, num_keypoints, output_layer)
        super().__init__(
            net,
            normalization_for(net) if normalize else None,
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
        self.num_keypoints = num_keypoints
        self.output_layer = output_layer
        self.codec = codec or UDPCodec()
        self.sigmas = None if sigmas is None else oks_sigmas(sigmas, num_keypoints)
        self.loss = loss or HeatmapMSE()
        self.loss.check_count(num_keypoints)
        self.flip_test, self.bgr = flip_test, bgr
        self.nms, self.nms_threshold = nms, nms_threshold
        self.backbone_lr_scale = backbone_lr_scale
        if bgr:
            self.normalize.register_forward_pre_hook(_blue_first)
        self._shown: Scored | None = None

    @property
    def label_layer(self) -> nn.Module:
        return fit_output_layer(self.net, self.num_keypoints, self.output_layer)

    def losses(self, batch: Sequence[Tensor]) -> Losses:
        crops, keypoints, visible = unpack(batch, LABELLED_CROPS, 4, 3, 2)
        heatmaps = self(crops).float()
        check_outputs(heatmaps.shape[1], self.num_keypoints)
        targets, weights = self.codec.encode(
            keypoints, visible, crops.shape[2:], heatmaps.shape[2:]
        )
        loss = self.loss(heatmaps, targets, weights)
        return Losses({"heatmap_mse": loss}, peak_accuracy(heatmaps, targets, weights))

    def heatmaps(self, crops: Tensor) -> Tensor:
        """``forward``, averaged with the mirrored crops' heatmaps if ``flip_test`` is on."""
        if not self.flip_test:
            return self(crops).float()
        plain, mirrored = self.both_ways(crops)
        order = upload(torch.tensor(self._mirror_order()), crops.device)
        return (plain + self.codec.flip_back(mirrored[:, order])) / 2

    def outputs(self, pixels: Tensor, everything: bool) -> dict[str, Tensor]:
        """``keypoints [B, K, 3]``, as x and y in crop pixels and the peak, and ``heatmaps``."""
        heatmaps = self.heatmaps(pixels)
        keypoints = torch.dstack(self.codec.decode(heatmaps, pixels.shape[2:]))
        return {"keypoints": keypoints, "heatmaps": heatmaps}

    def _mirror_order(self) -> list[int]:
        if (order := self.preprocessing.get("mirror_order")) is None:
            raise InputError(
                "flip_test needs to know which keypoints swap in a mirror. "
                "Set data.flip_pairs, or turn model.flip_test off."
            )
        return order

    def on_fit_start(self) -> None:
        if self.flip_test:
            self._mirror_order()

    def make_metric(self, dataset: Any) -> KeypointScores:
        self._shown = None
        sigmas = oks_sigmas(self.sigmas, self.num_keypoints, self.names)
        protocol = dataset.protocol if isinstance(dataset, HasProtocol) else None
        worst = None
        if protocol and protocol.detections is None:
            worst = WorstSamples(SHOWN_POSES, *PICTURED)
        return KeypointScores(sigmas, protocol, self.nms, self.nms_threshold, worst)

    def score(self, batch: Sequence[Tensor], metric: KeypointScores) -> Tensor | None:
        unpack(batch, LABELLED_CROPS, 4, 3, 2)
        batch, heatmaps, points, peaks = self._locate(batch)
        crops, keypoints, visible = batch[:3]
        if self._shown is None:
            shown = crops, keypoints, visible, heatmaps, points
            self._shown = Scored(*(x[:SHOWN_POSES] for x in shown))
        rows = batch.rows if isinstance(batch, Views) else None
        metric.update(
            to_source_pixels(points, batch),
            peaks,
            to_source_pixels(keypoints, batch),
            visible,
            rows,
            (crops, keypoints, visible, points),
        )
        if metric.protocol and metric.protocol.detections is not None:
            return None
        targets = self.codec.encode(keypoints, visible, crops.shape[2:], heatmaps.shape[2:])
        return self.loss(heatmaps, *targets)

    def predict_step(
        self, batch: Any, batch_idx: int = 0, dataloader_idx: int = 0
    ) -> Tensor | None:
        """``[B, K, 3]``: x, y and confidence. For plain crops, the crop is the source."""
        if batch is None:
            return None
        batch, _, points, peaks = self._locate(batch)
        return torch.dstack([to_source_pixels(points, batch), peaks])

    def _locate(self, batch: Any, zooms: int = ZOOMS) -> tuple[Any, Tensor, Tensor, Tensor]:
        """The last view of a batch's subjects, and its heatmaps, points and peaks."""
        found = self.infer(*unpack(batch, CROPS, 4))
        points, peaks = found["keypoints"][..., :2], found["keypoints"][..., 2]
        if not (zooms and isinstance(batch, ScoredFrames)):
            return batch, found["heatmaps"], points, peaks
        closer = zoomed(batch, points, peaks, cast(Preprocessing, self.preprocessing))
        return self._locate(closer, zooms - 1)

    def make_optimizer(self, groups: list[dict[str, Any]], lr: float) -> Optimizer:
        if self.backbone_lr_scale < 1:
            backbone = self.net.get_submodule("backbone").parameters()
            groups = scaled_groups(groups, lr, dict.fromkeys(backbone, self.backbone_lr_scale))
        return super().make_optimizer(groups, lr)

    def write_reports(self, folder: Path, split: str) -> None:
        metric = cast(KeypointScores, self._scorings[0].metric)
        names = self.names or list(map(str, range(self.num_keypoints)))
        with atomic_write(folder / f"{split}_results.json") as file:
            file.write(json.dumps(metric.results).encode())
        if metric.matches is None or self._shown is None:
            return
        rows, poses, captions = metric.matches.samples(names), self._shown, []
        self._write_samples(folder, split, rows)
        metric.matches.write_keypoint_table(folder / f"{split}_keypoints.csv", names)
        if metric.worst is not None and len(places := metric.worst.places.numpy()):
            poses = poses._replace(**dict(zip(PICTURED, metric.worst.found, strict=True)))
            captions = [
                f"{rows['error'][n]:.1f} px; {rows['worst_keypoint'][n]} "
                f"{rows['worst_error'][n]:.1f}\n{file_caption(file)}"
                for n, file in zip(places, self._scorings[0].files(places), strict=True)
            ]
        pictures, edges = folder / "pictures", self.preprocessing.get("edges", ())
        poses.write_poses(pictures / f"{split}_poses.png", edges, captions)
        self._shown.write_heatmaps(pictures / f"{split}_heatmaps.png", names)

    def load_description(self, saved: Description, purpose: Purpose) -> None:
        super().load_description(saved, purpose)
        trained, used = (
            _decoding_settings(saved["model"]["init_args"]),
            _decoding_settings(self.init_args),
        )
        if trained != used and purpose != "fine_tune":
            raise InputError(
                f"The checkpoint was trained with {trained}, not {used}, so its points would be "
                "misplaced. Use its own config."
            )


def _decoding_settings(init_args: dict[str, Any]) -> str:
    """The settings without which a net's heatmaps cannot be read."""
    codec = (init_args.get("codec") or {}).get("class_path", UDPCodec.__name__)
    return f"{codec.rpartition('.')[2]} and {'BGR' if init_args.get('bgr') else 'RGB'}"


def _blue_first(normalize: nn.Module, inputs: tuple[Tensor]) -> Tensor:
    return inputs[0].flip(1)
