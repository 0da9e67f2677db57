"""The LightningModule for image classification."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.optim import AdamW, Optimizer
from torchmetrics import Metric

from lit_tasks.classification import reports
from lit_tasks.classification.layer_decay import layer_scales
from lit_tasks.classification.losses import class_weight_list
from lit_tasks.classification.metrics import ClassScores
from lit_tasks.classification.multilabel import TagScores
from lit_tasks.core.checkpoint.format import Description
from lit_tasks.core.data.file_records import compare_split
from lit_tasks.core.data.provenance import Purpose
from lit_tasks.core.data.samples import Samples, unpack
from lit_tasks.core.errors import InputError, check_fractions, passed_through_users_code
from lit_tasks.core.module import Losses, TaskModule
from lit_tasks.core.nn.normalize import Normalize, normalization_for
from lit_tasks.core.nn.output_layer import check_outputs, fit_output_layer
from lit_tasks.core.optim.optimization import AnySchedule, Optimization
from lit_tasks.core.optim.optimizers import OptimizerFactory, scaled_groups

IMAGES = "images [B, C, H, W]"


class ImageClassification(TaskModule):
    """Cross-entropy on batches ``(images [B, C, H, W], labels [B])``; scores top-1 and top-5.

    Images are uint8, or float in 0..1. Training labels may also be shares ``[B, num_classes]``.
    ``forward`` gives logits ``[B, num_classes]``. A multi-label model takes flags of that shape,
    trains on binary cross-entropy, and scores mAP and F1.

    Args:
        net: Any net from images to logits. Its last layer is replaced if it does not have
            num_classes outputs.
        num_classes: The number of classes; the command takes it from the data.
        output_layer: The name of that last layer, if it is not the last one registered.
        label_smoothing: The share of each target that is spread over all classes.
        mean: Subtracted from pixels in 0..1, per channel. By default a checkpoint's, a timm or
            torchvision net's own, ImageNet's for other RGB nets, and else 0.5.
        std: Divides them, with the same defaults.
        lr: The peak learning rate.
        optimizer: Any torch optimiser, which is given the parameters and lr; AdamW by default.
        schedule: One of our schedules, or any torch scheduler; lr is constant by default.
        decay_norms_and_biases: Whether weight decay also applies to norms and biases.
        reference_batch_size: The batch that lr and the schedule's step counts were written
            for. If set, they are rescaled to the batch in use.
        normalize: Whether the module normalises pixels. Turn it off if your loader does.
        compile: Whether to compile the net.
        loss: Any module from logits and labels to a loss; by default the cross-entropy.
        metrics: Further scores by name. Each is a torchmetrics class that takes the number of
            classes first, such as torchmetrics.classification.MulticlassF1Score.
        layer_decay: Each layer's lr over that of the next, such as 0.75 to fine-tune a ViT.
        flip_test: Whether scoring averages the logits with those of the mirrored image.
        lr_scheduler_config: For a torch scheduler, Lightning's interval, frequency and monitor.
        class_weights: Each class's weight in the loss: a list in label order, or by name, where
            the classes that are left out have 1. A multi-label model weights their positives.
        multilabel: Whether an image may have any number of classes. Our DataModule says so itself.

    Attributes:
        thresholds: For each class of a multi-label model, the probability from which it is given.
        temperature: What ``predict_step`` divides the logits by, if a validation has fitted that.
    """

    task = "classification"
    _weight: Tensor | None

    def __init__(
        self,
        net: nn.Module,
        num_classes: int,
        output_layer: str | None = None,
        label_smoothing: float = 0.0,
        mean: Sequence[float] | None = None,
        std: Sequence[float] | None = None,
        lr: float = 1e-3,
        optimizer: OptimizerFactory | None = None,
        schedule: AnySchedule | None = None,
        decay_norms_and_biases: bool = True,
        reference_batch_size: int | None = None,
        normalize: bool = True,
        compile: bool = False,
        loss: nn.Module | None = None,
        metrics: dict[str, Callable[[int], Metric]] | None = None,
        layer_decay: float = 1.0,
        flip_test: bool = False,
        lr_scheduler_config: dict[str, Any] | None = None,
        class_weights: list[float] | dict[str, float] | None = None,
        multilabel: bool = False,
    ) -> None:
        check_fractions(layer_decay=layer_decay)
        if loss is not None and (label_smoothing or class_weights is not None):
            raise InputError(
                "label_smoothing and class_weights are for the default loss. Set them in yours."
            )
        fit_output_layer(net, num_classes, output_layer)
        super().__init__(
            net,
            normalization_for(net, mean, std) if normalize else None,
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
        self.num_classes = num_classes
        self.output_layer = output_layer
        self.loss, self.label_smoothing, self.class_weights = loss, label_smoothing, class_weights
        self.register_buffer("_weight", None, persistent=False)
        self.metrics = metrics or {}
        self.layer_decay, self.flip_test = layer_decay, flip_test
        self._multilabel, self.thresholds = multilabel, [0.5] * num_classes
        self.temperature: float | None = None
        self._statistics_are_open = normalize and mean is None and std is None
        if published := getattr(net, "pretrained_cfg", {}).get("input_size"):
            self.preprocessing = {"size": tuple(published[1:])}

    @property
    def multilabel(self) -> bool:
        return self.preprocessing.get("multilabel", self._multilabel)

    @property
    def headline(self) -> str:  # type: ignore[override]
        return "map" if self.multilabel else "top1"

    @property
    def description(self) -> Description:
        saved = super().description
        if self.multilabel:
            saved["thresholds"] = self.thresholds
        elif self.temperature:
            saved["temperature"] = self.temperature
        return saved

    @property
    def label_layer(self) -> nn.Module:
        return fit_output_layer(self.net, self.num_classes, self.output_layer)

    def setup(self, stage: str) -> None:
        super().setup(stage)
        if stage == "fit":
            # It belongs to the weights as they were. A run that resumes loads its own after this.
            self.temperature = None

    def _share_with_data(self, purpose: Purpose) -> None:
        super()._share_with_data(purpose)
        if self._multilabel and not self.multilabel:
            raise InputError("The data gives each image one class. Set data.multilabel to true.")
        # Not before, since the data or the checkpoint names the classes.
        if self.class_weights is not None:
            weights = class_weight_list(self.class_weights, self.names, self.num_classes)
            self._weight = torch.tensor(weights, dtype=torch.float32, device=self.device)

    def losses(self, batch: Sequence[Tensor]) -> Losses:
        images, targets = self._unpack(batch, shares=True)
        logits = self(images)
        check_outputs(logits.shape[1], self.num_classes)
        if self.multilabel:
            binary = self._binary_cross_entropy if self.loss is None else self.loss
            right = (logits > 0) == (targets > 0.5)
            return Losses({"bce": binary(logits.float(), targets.float())}, right.float().mean())
        name = "cross_entropy" if isinstance(self.loss, nn.CrossEntropyLoss | None) else "loss"
        labels = targets if targets.ndim == 1 else targets.argmax(1)
        accuracy = (logits.argmax(1) == labels).float().mean()
        loss = self._cross_entropy if self.loss is None else self.loss
        return Losses({name: loss(logits.float(), targets)}, accuracy)

    def logits(self, images: Tensor) -> Tensor:
        """``forward``, averaged with the mirrored images' logits if ``flip_test`` is on."""
        if not self.flip_test:
            return self(images).float()
        plain, mirrored = self.both_ways(images)
        return (plain + mirrored) / 2

    def outputs(self, pixels: Tensor, everything: bool) -> dict[str, Tensor]:
        """``probabilities``, ``logits``, and the last layer's inputs as ``embeddings [B, D]``."""
        logits, more = self._embedded(pixels) if everything else (self.logits(pixels), {})
        probabilities = (
            logits.sigmoid() if self.multilabel else (logits / (self.temperature or 1)).softmax(1)
        )
        return {"probabilities": probabilities, "logits": logits} | more

    def _embedded(self, images: Tensor) -> tuple[Tensor, dict[str, Tensor]]:
        """The logits, and the embeddings unless the net never calls its last layer."""
        layer, inputs = self.label_layer, []
        # A distilled net has two last layers.
        layer = layer[0] if isinstance(layer, nn.ModuleList) else layer
        with layer.register_forward_pre_hook(lambda _, given: inputs.append(given[0].float())):
            logits = self.logits(images)
        if not inputs:
            return logits, {}
        # The mean over the flip test's views, and over a map's places, as for the logits.
        views = torch.cat(inputs).unflatten(0, (-1, images.shape[0])).transpose(0, 1)
        features = views.movedim(2 if isinstance(layer, nn.Conv2d) else -1, 1)
        return logits, {"embeddings": features.flatten(2).mean(2)}

    def make_metric(self, dataset: Any) -> ClassScores | TagScores:
        try:
            others = {name: make(self.num_classes) for name, make in self.metrics.items()}
        except TypeError as error:
            if passed_through_users_code(error):
                raise
            raise InputError(
                f"model.metrics: {error}. Give classes that take the number of classes first."
            ) from error
        if self.multilabel:
            return TagScores(None if self._fits_to(dataset) else self.thresholds, others)
        return ClassScores(others, None if self._fits_to(dataset) else self.temperature or 1.0)

    def _fits_to(self, dataset: Any) -> bool:
        """Whether thresholds and the temperature come from this data. A test set is only scored."""
        if (data := self._data()) is not None and data.validates_on_test:
            return False
        if self.trainer.state.fn == "fit":
            return True
        record = self._split and self._split["val"]
        is_own = record and isinstance(dataset, Samples) and not compare_split(record, dataset)
        return bool(is_own) and (self.multilabel or self.temperature is not None)

    def score(self, batch: Sequence[Tensor], metric: ClassScores | TagScores) -> Tensor:
        images, labels = self._unpack(batch, shares=False)
        logits = self.infer(images)["logits"]
        if isinstance(metric, TagScores):
            metric.update(logits, labels)
            return self._binary_cross_entropy(logits, labels.float())
        metric.update(logits, labels, images)
        # Another loss may take only the mixed targets of training.
        weight, smoothing = self._weight, self.label_smoothing
        if isinstance(self.loss, nn.CrossEntropyLoss):
            weight, smoothing = self.loss.weight, self.loss.label_smoothing
        # Over the samples and not their weights, so that the batch size does not matter.
        weight = None if weight is None else weight.float()
        return F.cross_entropy(
            logits, labels, weight, reduction="none", label_smoothing=smoothing
        ).mean()

    def on_validation_epoch_end(self) -> None:
        super().on_validation_epoch_end()
        metric, trainer = self._scorings[0].metric, self.trainer
        if trainer.state.fn != "fit" or trainer.sanity_checking:
            return
        if isinstance(metric, TagScores):
            self.thresholds = metric.thresholds
        elif isinstance(metric, ClassScores) and self._fits_to(None):
            self.temperature = metric.calibration.temperature

    def predict_step(
        self, batch: Any, batch_idx: int = 0, dataloader_idx: int = 0
    ) -> Tensor | None:
        """Calibrated probabilities ``[B, num_classes]``, or a multi-label model's of each class."""
        return None if batch is None else self.infer(*unpack(batch, IMAGES, 4))["probabilities"]

    def write_reports(self, folder: Path, split: str) -> None:
        scoring, names = self._scorings[0], self.names or list(map(str, range(self.num_classes)))
        metric = cast(ClassScores | TagScores, scoring.metric)
        rows = metric.samples if isinstance(metric, TagScores) else metric.calibration.samples
        rows = reports.named_samples(rows, names)
        self._write_samples(folder, split, rows)
        if isinstance(metric, TagScores):
            reports.write_tag_table(folder / f"{split}_classes.csv", metric, names)
            return
        pictures = folder / "pictures"
        reports.write_class_table(folder / f"{split}_classes.csv", metric.confusions, names)
        reports.draw_confusions(pictures / f"{split}_confusion.png", metric.confusions, names)
        places = metric.worst.places.numpy()
        worst = {head: rows[head][places] for head in rows} | {"file": scoring.files(places)}
        reports.draw_mistakes(pictures / f"{split}_mistakes.png", metric.worst.found[0], worst)

    def make_optimizer(self, groups: list[dict[str, Any]], lr: float) -> Optimizer:
        if self.layer_decay < 1:
            groups = scaled_groups(groups, lr, layer_scales(self.net, self.layer_decay))
        return super().make_optimizer(groups, lr)

    def load_description(self, saved: Description, purpose: Purpose) -> None:
        # Statistics that were left open follow the weights.
        if self._statistics_are_open and saved["normalization"]:
            self.normalize = Normalize(**saved["normalization"]).to(self.device)
        super().load_description(saved, purpose)
        if purpose != "fine_tune":
            self.thresholds = saved.get("thresholds", self.thresholds)
            self.temperature = saved.get("temperature")

    def _preprocessing_of(self, pixels: Tensor) -> dict[str, Any]:
        return super()._preprocessing_of(pixels) | {"multilabel": self._multilabel}

    def _unpack(self, batch: Sequence[Tensor], shares: bool) -> Sequence[Tensor]:
        form = "flags [B, classes]" if self.multilabel else "labels [B]"
        ndim = 2 if self.multilabel else (1, 2) if shares else 1
        images, targets = unpack(batch, f"{IMAGES}, {form}", 4, ndim)
        if targets.ndim == 2 and targets.shape[1] != self.num_classes:
            raise InputError(
                f"The labels are {list(targets.shape)}. "
                f"Give [B], or shares [B, {self.num_classes}]."
            )
        return images, targets

    def _binary_cross_entropy(self, logits: Tensor, targets: Tensor) -> Tensor:
        weight = None if self._weight is None else self._weight.float()
        smoothed = targets + self.label_smoothing * (0.5 - targets)
        return F.binary_cross_entropy_with_logits(logits, smoothed, pos_weight=weight)

    def _cross_entropy(self, logits: Tensor, targets: Tensor) -> Tensor:
        weight = None if self._weight is None else self._weight.float()
        return F.cross_entropy(logits, targets, weight, label_smoothing=self.label_smoothing)
