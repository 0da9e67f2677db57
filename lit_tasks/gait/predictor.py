"""Embeddings of silhouette sequences, and their nearest ones in a gallery."""

import logging
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, cast

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from lit_tasks.core.errors import InputError
from lit_tasks.core.frames import Frame, Source
from lit_tasks.core.gallery import DEFAULT_STRANGER_RATE, UNKNOWN, Gallery
from lit_tasks.core.io.folders import files_in, image_names, own_images, subfolders
from lit_tasks.core.io.paths import PathList
from lit_tasks.core.predictor import Predictor
from lit_tasks.gait.evaluation.distances import similarities
from lit_tasks.gait.formats.pickles import pickle_in, read_frames
from lit_tasks.gait.formats.silhouettes import Conversion
from lit_tasks.gait.module import GaitRecognition
from lit_tasks.gait.preprocessing import FEWEST_FRAMES, Preprocessing, cut_sides

log = logging.getLogger(__name__)


class Candidate(NamedTuple):
    """An identity of the gallery, and the distance and name of its nearest sequence."""

    identity: str
    distance: float
    match: str


class Walker(NamedTuple):
    """A sequence's embedding ``[parts, D]``, and with a gallery whom it shows.

    Attributes:
        identity: The first of ``nearest``, or ``unknown`` if even that is not near enough.
    """

    embedding: np.ndarray
    identity: str | None = None
    nearest: Sequence[Candidate] = ()


class GaitPredictor(Predictor[GaitRecognition]):
    """Writes ``embeddings.npy``, and a row for each sequence to ``predictions.csv``.

    A sequence is a folder of frames, or one of OpenGait's ``.pkl`` files.
    """

    batch_size = 8
    embeds = True

    def __init__(
        self,
        module: GaitRecognition,
        gallery: Path | None = None,
        top_k: int = 5,
        threshold: float | None = None,
        stranger_rate: float = DEFAULT_STRANGER_RATE,
    ) -> None:
        super().__init__(module)
        self.settings = settings = cast(Preprocessing, module.preprocessing)
        self.conversion = Conversion(
            settings["frame_size"],
            True,
            settings.get("modality"),
            settings.get("remove_specks", True),
        )
        self.gallery = self.listed(gallery) if gallery else None
        if gallery and module.reranking:
            log.warning("Matches are by plain distance: re-ranking is for scoring alone.")
        self.top_k, self.threshold, self.stranger_rate = top_k, threshold, stranger_rate
        self._known: Gallery | None = None

    def find(self, path: Path) -> PathList:
        if path.is_file() and path.suffix.lower() != ".pkl":
            raise InputError(f"{path} is no sequence. Give a folder of frames, or a .pkl file.")
        found = [path] if path.is_file() else self._sequences_in(path)
        if found == [path]:
            return PathList(path.resolve().parent, [path.resolve().name])
        return PathList(path, (one.relative_to(path).as_posix() for one in found))

    def _sequences_in(self, folder: Path) -> list[Path]:
        """The folders that hold frames. Stray pictures above or below them are no sequence."""
        below = [one for subfolder in subfolders(folder) for one in self._sequences_in(subfolder)]
        pickles = files_in(folder, "*.pkl")
        if self.conversion.modality is None and (len(pickles) > 1 or (pickles and below)):
            return [*pickles, *below]
        own = len(own_images(folder))
        if own and below and own > len(image_names(folder)) - own > 0:
            return [folder]
        return below or ([folder] if pickles or own else [])

    def read(self, source: Source) -> np.ndarray:
        """A whole sequence, ``[T, H, W]``, stands in the place of a photo."""
        if (path := source.path) is None:
            raise InputError(
                f"{source.name} is no sequence. Give a folder of frames, or a .pkl file."
            )
        conversion = self.conversion
        pickled = path if path.is_file() else pickle_in(path, conversion.modality)
        frames = read_frames(pickled) if pickled else None
        # As in training, a pickle of the net's height is aligned already.
        cleaned = conversion.remove_specks and self.settings.get("cleans_pickles", True)
        if frames is None or frames.shape[1] != conversion.size or cleaned:
            frames, faults = conversion.frames_of(path)
            if faults and not len(frames):
                raise InputError(faults[0])
            for fault in faults:
                log.warning(f"Going on without a frame: {fault}")
        if not len(frames):
            raise InputError(f"{path} has no frame with a figure. Figures must be white on black.")
        if len(frames) < (least := self.settings.get("min_frames", FEWEST_FRAMES)):
            raise InputError(
                f"{path} has {len(frames)} frames with a figure, too few to show a walk. "
                f"Give {least} or more."
            )
        return cut_sides(frames[: self.settings.get("max_frames")])

    def subjects(self, frame: Frame) -> list[Tensor]:
        return [torch.tensor(frame.image)]

    def start(self) -> None:
        if not self.gallery:
            return
        self._known = self.embed_gallery(
            self.gallery, partial(similarities, kind=self.module.distance)
        )
        if self.threshold is None:
            validated = self.module.description["impostors"]
            self.threshold = -self._known.threshold(self.stranger_rate, validated)
        log.info(f"A walker is unknown above a distance of {self.threshold:.3f}.")
        ranked = self.ranked_columns(
            min(self.top_k, self._known.size), "identity", "distance", "match"
        )
        self.columns = ["identity", *ranked]

    def answer(self, subjects: Sequence[Tensor]) -> list[Walker]:
        padded = pad_sequence(list(subjects), batch_first=True).to(self.module.device)
        embeddings = self.module.embeddings(padded, torch.tensor(list(map(len, subjects))))
        arrays = embeddings.float().cpu().numpy()
        if self._known is None or self.threshold is None:
            return list(map(Walker, arrays))
        walkers = []
        for array, matches in zip(arrays, self._known.search(embeddings, self.top_k), strict=True):
            nearest = [Candidate(one.identity, -one.similarity, one.sample) for one in matches]
            is_near = nearest[0].distance < self.threshold
            walkers.append(Walker(array, nearest[0].identity if is_near else UNKNOWN, nearest))
        return walkers

    def cells(self, answer: Walker) -> list[Any]:
        cells: list[Any] = [answer.identity] if answer.nearest else []
        for identity, distance, match in answer.nearest:
            cells += [identity, round(distance, 6), match]
        return cells
