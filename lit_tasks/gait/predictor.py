"""Embeddings of silhouette sequences, and their nearest ones in a gallery."""

import logging
from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from lit_tasks.core.errors import InputError
from lit_tasks.core.io.folders import files_in, image_names, own_images, subfolders
from lit_tasks.core.io.paths import PathList
from lit_tasks.core.predictor import Input, Predictor, Results, identity_of
from lit_tasks.gait.evaluation.distances import distance_rows
from lit_tasks.gait.formats.pickles import pickle_in, read_frames
from lit_tasks.gait.formats.silhouettes import Conversion
from lit_tasks.gait.module import GaitRecognition
from lit_tasks.gait.preprocessing import cut_sides

log = logging.getLogger(__name__)


class GaitPredictor(Predictor[GaitRecognition]):
    """Writes ``embeddings.npy``, and a row for each sequence to ``predictions.csv``.

    A sequence is a folder of frames, or one of OpenGait's ``.pkl`` files.
    """

    batch_size = 8

    def __init__(
        self, module: GaitRecognition, gallery: Path | None = None, top_k: int = 5
    ) -> None:
        super().__init__(module)
        settings = module.preprocessing
        self.conversion = Conversion(
            settings["frame_size"],
            True,
            settings.get("modality"),
            settings.get("remove_specks", False),
        )
        self.gallery = self.listed(gallery) if gallery else None
        if gallery and module.reranking:
            log.warning("Matches are by plain distance: re-ranking is for scoring alone.")
        self.top_k = min(top_k, len(self.gallery or ()))
        self.header = ["path", *self.ranked_columns(self.top_k, "identity", "distance", "match")]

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

    def read(self, path: Path) -> Tensor:
        conversion = self.conversion
        pickled = path if path.is_file() else pickle_in(path, conversion.modality)
        frames = read_frames(pickled) if pickled else None
        # As in training, a pickle of the net's height is aligned already.
        if frames is None or frames.shape[1] != conversion.size or conversion.remove_specks:
            frames = conversion.frames_of(path)
        if not len(frames):
            raise InputError(f"{path} has no frame with a figure. Figures must be white on black.")
        return torch.tensor(cut_sides(frames[: self.module.preprocessing.get("max_frames")]))

    def start(self, inputs: PathList, output: Path) -> None:
        if self.gallery:
            self._known, self._known_embeddings = self.embed_gallery(self.gallery)

    def answers(self, batch: Sequence[Input]) -> Tensor:
        clips = [one.content for one in batch]
        padded = pad_sequence(clips, batch_first=True).to(self.module.device)
        return self.module.embeddings(padded, torch.tensor(list(map(len, clips))))

    def predict(self, batch: Sequence[Input]) -> Results:
        embeddings, records = self.answers(batch), [[one.name] for one in batch]
        if self.gallery:
            chunks = distance_rows(embeddings, self._known_embeddings, self.module.distance)
            distances, rows = torch.cat(list(chunks)).topk(self.top_k, largest=False)
            for record, own, nearest in zip(
                records, distances.tolist(), rows.tolist(), strict=True
            ):
                for distance, row in zip(own, nearest, strict=True):
                    record += [identity_of(self._known[row]), round(distance, 6), self._known[row]]
        return Results(records, embeddings)
