"""The most likely classes of image files."""

from collections.abc import Sequence
from pathlib import Path
from typing import cast

from torch import Tensor

from lit_tasks.classification.module import ImageClassification
from lit_tasks.classification.preprocessing import (
    Preprocessing,
    preprocess,
)
from lit_tasks.core.io.decoding import read_image
from lit_tasks.core.io.images import channels_first
from lit_tasks.core.io.results import Results
from lit_tasks.core.predictor import Input, Predictor


class ClassPredictor(Predictor[ImageClassification]):
    """Writes ``predictions.csv``: a path, then a name and a probability for each of ``top_k``."""

    def __init__(self, module: ImageClassification, top_k: int = 5) -> None:
        super().__init__(module)
        self.top_k = min(top_k, module.num_classes)
        self.names = module.names or list(map(str, range(module.num_classes)))
        self.header = ["path", *self.ranked_columns(self.top_k, "class", "probability")]

    def read(self, path: Path) -> Tensor:
        settings = cast(Preprocessing, self.module.preprocessing)
        return channels_first(preprocess(read_image(path, settings), settings))

    def predict(self, batch: Sequence[Input]) -> Results:
        chances, classes = self.answers(batch).topk(self.top_k)
        records = []
        for one, labels, values in zip(batch, classes.tolist(), chances.tolist(), strict=True):
            ranked = ((self.names[n], round(p, 6)) for n, p in zip(labels, values, strict=True))
            records.append([one.name, *(cell for pair in ranked for cell in pair)])
        return Results(records)
