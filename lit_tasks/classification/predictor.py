"""The most likely classes of photos and of videos' frames."""

from collections.abc import Sequence
from itertools import compress
from typing import Any, NamedTuple, cast

import numpy as np
import torch
from torch import Tensor

from lit_tasks.classification.module import ImageClassification
from lit_tasks.classification.preprocessing import Preprocessing, preprocess
from lit_tasks.core.errors import InputError
from lit_tasks.core.frames import Frame
from lit_tasks.core.io.drawing import colour_of, draw_caption
from lit_tasks.core.io.images import channels_first
from lit_tasks.core.nn.output_layer import REMEDY
from lit_tasks.core.predictor import Predictor


class Classes(NamedTuple):
    """An image's most likely classes, the likeliest first."""

    names: list[str]
    probabilities: list[float]


class Tags(NamedTuple):
    """The classes that an image has, and the probability of each class."""

    names: list[str]
    probabilities: dict[str, float]


class Embedded(NamedTuple):
    """``Classes`` or ``Tags``, with the ``embedding [D]`` that the net's last layer was given."""

    names: list[str]
    probabilities: Any
    embedding: np.ndarray


class ClassPredictor(Predictor[ImageClassification]):
    """Writes ``predictions.csv``: a path, then a name and a probability for each of ``top_k``."""

    def __init__(
        self, module: ImageClassification, top_k: int = 5, embeddings: bool = False
    ) -> None:
        super().__init__(module)
        self.embeds = embeddings
        self.top_k = min(top_k, module.num_classes)
        self.names = module.names or list(map(str, range(module.num_classes)))
        self.columns = self.ranked_columns(self.top_k, "class", "probability")

    def subjects(self, frame: Frame) -> list[Tensor]:
        settings = cast(Preprocessing, self.module.preprocessing)
        return [channels_first(preprocess(frame.image, settings))]

    def answer(self, subjects: Sequence[Tensor]) -> list[Any]:
        if not self.embeds:
            return self.decode(self.outputs(subjects))
        pixels = torch.stack(list(subjects)).to(self.module.device)
        found = self.module.infer(pixels, everything=True)
        if "embeddings" not in found:
            raise InputError(
                "The net never calls its last layer, or is a bare ONNX one, so it has no "
                f"embedding. {REMEDY}"
            )
        answers, embeddings = self.decode(found["probabilities"]), found["embeddings"].cpu().numpy()
        return [
            Embedded(a.names, a.probabilities, e) for a, e in zip(answers, embeddings, strict=True)
        ]

    def decode(self, probabilities: Tensor) -> list[Any]:
        chances, classes = probabilities.topk(self.top_k)
        return [
            Classes([self.names[label] for label in labels], values)
            for labels, values in zip(classes.tolist(), chances.tolist(), strict=True)
        ]

    def cells(self, answer: Classes) -> list[Any]:
        return [cell for name, p in zip(*answer[:2], strict=True) for cell in (name, round(p, 6))]

    def draw(self, picture: np.ndarray, scale: float, frame: Frame) -> None:
        for names, chances, *_ in frame.answers:
            colour = colour_of(self.names.index(names[0]))
            draw_caption(picture, f"{names[0]} {chances[0]:.0%}", colour=colour)


class TagPredictor(ClassPredictor):
    """For a multi-label model: the classes that reach their thresholds, and every probability."""

    def __init__(self, module: ImageClassification, embeddings: bool = False) -> None:
        super().__init__(module, embeddings=embeddings)
        self.columns = ["classes", *(f"probability_{name}" for name in self.names)]

    def decode(self, probabilities: Tensor) -> list[Any]:
        probabilities = probabilities.cpu()
        given = probabilities >= torch.tensor(self.module.thresholds)
        return [
            Tags(list(compress(self.names, flags)), dict(zip(self.names, values, strict=True)))
            for flags, values in zip(given.tolist(), probabilities.tolist(), strict=True)
        ]

    def cells(self, answer: Any) -> list[Any]:
        return ["|".join(answer.names), *(round(p, 6) for p in answer.probabilities.values())]

    def draw(self, picture: np.ndarray, scale: float, frame: Frame) -> None:
        for answer in frame.answers:
            draw_caption(picture, ", ".join(answer.names) or "none")
