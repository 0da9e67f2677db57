"""The most likely classes of photos and of videos' frames."""

from collections.abc import Sequence
from typing import Any, NamedTuple, cast

import numpy as np
from torch import Tensor

from lit_tasks.classification.module import ImageClassification
from lit_tasks.classification.preprocessing import Preprocessing, preprocess
from lit_tasks.core.frames import Frame
from lit_tasks.core.io.drawing import colour_of, draw_caption
from lit_tasks.core.io.images import channels_first
from lit_tasks.core.predictor import Predictor


class Classes(NamedTuple):
    """An image's most likely classes, the likeliest first."""

    names: list[str]
    probabilities: list[float]


class ClassPredictor(Predictor[ImageClassification]):
    """Writes ``predictions.csv``: a path, then a name and a probability for each of ``top_k``."""

    def __init__(self, module: ImageClassification, top_k: int = 5) -> None:
        super().__init__(module)
        self.top_k = min(top_k, module.num_classes)
        self.names = module.names or list(map(str, range(module.num_classes)))
        self.columns = self.ranked_columns(self.top_k, "class", "probability")

    def subjects(self, frame: Frame) -> list[Tensor]:
        settings = cast(Preprocessing, self.module.preprocessing)
        return [channels_first(preprocess(frame.image, settings))]

    def answer(self, subjects: Sequence[Tensor]) -> list[Classes]:
        chances, classes = self.outputs(subjects).topk(self.top_k)
        return [
            Classes([self.names[label] for label in labels], values)
            for labels, values in zip(classes.tolist(), chances.tolist(), strict=True)
        ]

    def cells(self, answer: Classes) -> list[Any]:
        return [cell for name, p in zip(*answer, strict=True) for cell in (name, round(p, 6))]

    def draw(self, picture: np.ndarray, scale: float, frame: Frame) -> None:
        for names, chances in frame.answers:
            colour = colour_of(self.names.index(names[0]))
            draw_caption(picture, f"{names[0]} {chances[0]:.0%}", colour=colour)
