"""Embeddings of silhouette sequences and of videos' walkers, and whom in a gallery they show."""

import logging
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple, cast

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from lit_tasks.core.errors import InputError
from lit_tasks.core.frames import Frame, Source
from lit_tasks.core.gallery import DEFAULT_STRANGER_RATE, UNKNOWN, Gallery
from lit_tasks.core.io.drawing import colour_of, draw_box
from lit_tasks.core.io.paths import PathList
from lit_tasks.core.io.video import VideoFrame
from lit_tasks.core.predictor import Input, Prediction, Predictor
from lit_tasks.gait.evaluation.distances import similarities
from lit_tasks.gait.evaluation.matching import Candidate, nearest, reranked
from lit_tasks.gait.formats.inputs import Inputs
from lit_tasks.gait.module import GaitRecognition
from lit_tasks.gait.preprocessing import Preprocessing, cut_sides
from lit_tasks.gait.video.segmenters import load_segmenter
from lit_tasks.gait.video.walks import Track, Walk, Walks, main_walk, no_walker

log = logging.getLogger(__name__)

TRACK_COLUMNS = "track", "last_frame", "last_time", "silhouettes"


class Walker(NamedTuple):
    """The embedding ``[parts, D]`` of a sequence or a track, and with a gallery whom it shows.

    Attributes:
        identity: The first of ``nearest``, or ``unknown`` if even that is not near enough.
        track: In a video, its id, frames and times.
    """

    embedding: np.ndarray
    identity: str | None = None
    nearest: Sequence[Candidate] = ()
    track: Track | None = None


class _Clip(NamedTuple):
    frames: Tensor
    track: Track | None = None


@dataclass
class _Label:
    """What all frames of a track are labelled with. It is filled in when the track has ended."""

    ended: bool = False
    frames: frozenset[int] = frozenset()
    walker: Walker | None = None


@dataclass
class _Notes:
    """A video frame's figures as outlines in its pixels, and the tracks that end with it."""

    figures: list[tuple[_Label, list[np.ndarray]]] = field(default_factory=list)
    ended: list[_Label] = field(default_factory=list)


class GaitPredictor(Predictor[GaitRecognition]):
    """Writes ``embeddings.npy``, and a row for each sequence or track to ``predictions.csv``.

    A sequence is a folder of frames, one of OpenGait's ``.pkl`` files, an entry of a store, or an
    array ``[T, H, W]``. A track's answer belongs to its first frame.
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
        segmenter: str | None = None,
        segmenter_weights: Path | None = None,
    ) -> None:
        super().__init__(module)
        self.settings = cast(Preprocessing, module.preprocessing)
        self.inputs = Inputs(self.settings)
        self.gallery = self.listed(gallery) if gallery else None
        self.top_k, self.threshold, self.stranger_rate = top_k, threshold, stranger_rate
        self._load_segmenter = partial(load_segmenter, segmenter, segmenter_weights)
        self._known: Gallery | None = None

    def find(self, path: Path) -> PathList:
        return self.inputs.find(path)

    def start(self) -> None:
        self.segmenter = self._load_segmenter(self.module.device)
        self.columns, self._known = [*TRACK_COLUMNS * self._has_videos], None
        if not self.gallery:
            return
        self._known = self.embed_gallery(
            self.gallery, partial(similarities, kind=self.module.distance)
        )
        if self.threshold is None:
            validated = self.module.description["impostors"]
            self.threshold = -self._known.threshold(
                self.stranger_rate, validated, self.module.names or ()
            )
        log.info(f"A walker is unknown above a distance of {self.threshold:.3f}.")
        ranked = self.ranked_columns(
            min(self.top_k, self._known.size), "identity", "distance", "match"
        )
        self.columns = [*self.columns, "identity", *ranked]

    def stream(self, inputs: Input | Iterable[Input], stride: int = 1) -> Iterator[Prediction]:
        """A prediction for each sequence, and for each frame of a video in which tracks begin."""
        return (one for one in super().stream(inputs, stride) if one.answers)

    def read(self, source: Source) -> np.ndarray:
        """A whole sequence, ``[T, H, W]``, stands in the place of a photo."""
        return self.inputs.read(source.content, source.name)

    def subjects(self, frame: Frame) -> list[_Clip]:
        return [] if frame.source.is_video else [self._clip(frame.image)]

    def follow(self, frames: Iterator[Frame]) -> Iterator[Frame]:
        first = next(frames)
        frames, source = chain([first], frames), first.source
        if not source.is_video:
            return frames
        size, least = self.settings["frame_size"], self.inputs.min_frames
        walks = Walks(source.content, self.segmenter, size, least)
        is_gallery = self.gallery is not None and self._known is None
        return (
            self._main_walker(first, frames, walks) if is_gallery else self._tracks(frames, walks)
        )

    def answer(self, subjects: Sequence[_Clip]) -> list[Walker]:
        clips = [one.frames for one in subjects]
        padded = pad_sequence(clips, batch_first=True).to(self.module.device)
        embeddings = self.module.embeddings(padded, torch.tensor(list(map(len, clips))))
        arrays = zip(embeddings.float().cpu().numpy(), subjects, strict=True)
        walkers = [Walker(array, track=clip.track) for array, clip in arrays]
        if self._known is None or self.module.reranking:
            return walkers
        return list(map(self._named, walkers, nearest(self._known, embeddings, self.top_k)))

    def refine(self, frames: Iterator[Frame]) -> Iterator[Frame]:
        """Hold frames until their tracks have ended, and move each answer to its first frame."""
        held: deque[Frame] = deque()
        for frame in frames:
            if not frame.notes:
                yield frame
                continue
            held.append(frame)
            answers = iter(frame.answers)
            for label in frame.notes.ended:
                label.ended, label.walker = True, next(answers) if label.frames else None
            while held and all(label.ended for label, _ in held[0].notes.figures):
                ready = held.popleft()
                walkers = (label.walker for label, _ in ready.notes.figures if label.walker)
                ready.answers = [one for one in walkers if one.track.first_frame == ready.number]
                yield ready

    def conclude(self, frames: Iterator[Frame]) -> Iterator[Frame]:
        """Re-rank as validation does: all probes together, those of other ranks too."""
        if self._known is None or not self.module.reranking:
            yield from frames
            return
        held = []
        for frame in frames:
            frame.pixels = None
            held.append(frame)
        shares: list[Any] = [[one.embedding for frame in held for one in frame.answers]]
        if self.fabric.world_size > 1:
            own, shares = shares[0], [None] * self.fabric.world_size
            torch.distributed.all_gather_object(shares, own)
        if any(shares):
            probes = torch.from_numpy(np.stack([*chain(*shares)])).to(self.module.device)
            how = self.top_k, self.module.reranking, self.module.distance
            before = sum(map(len, shares[: self.fabric.global_rank]))
            found = iter(reranked(self._known, probes, *how)[before:])
            for frame in held:
                frame.answers = [self._named(one, next(found)) for one in frame.answers]
        yield from held

    def cells(self, answer: Walker) -> list[Any]:
        cells: list[Any] = [None] * len(TRACK_COLUMNS) * self._has_videos
        if track := answer.track:
            cells = [track.id, track.last_frame, track.last_time, track.silhouettes]
        cells += [answer.identity] if answer.nearest else []
        for identity, distance, match in answer.nearest:
            cells += [identity, round(distance, 6), match]
        return cells

    def draw(self, picture: np.ndarray, scale: float, frame: Frame) -> None:
        """Each track's box and name, and its outline in the frames that the net was given."""
        for label, outlines in frame.notes.figures:
            if not label.walker:
                continue
            track = label.walker.track
            # Re-ranking names a walker after ``refine``, in the answers of its first frame.
            label.walker = next((one for one in frame.answers if one.track is track), label.walker)
            colour = colour_of(track.id)
            scaled = [(outline * scale).round().astype(np.int32) for outline in outlines]
            if frame.number in label.frames:
                cv2.polylines(picture, scaled, True, colour)
            text = f"{track.id} {label.walker.identity or ''}".strip()
            draw_box(picture, cv2.boundingRect(np.concatenate(scaled)), colour, text)

    def _clip(self, frames: np.ndarray, track: Track | None = None) -> _Clip:
        return _Clip(torch.tensor(cut_sides(frames[: self.settings.get("max_frames")])), track)

    def _named(self, walker: Walker, candidates: list[Candidate]) -> Walker:
        is_near = candidates[0].distance < cast(float, self.threshold)
        identity = candidates[0].identity if is_near else UNKNOWN
        return walker._replace(identity=identity, nearest=candidates)

    def _main_walker(self, first: Frame, frames: Iterator[Frame], walks: Walks) -> Iterator[Frame]:
        """A gallery's video as one frame, with one subject."""
        if (walk := main_walk(walks.of(map(_decoded, frames)))) is None:
            raise InputError(no_walker(walks.path, walks.min_frames))
        first.subjects = [self._clip(walk.silhouettes, walk.track)]
        yield first

    def _tracks(self, frames: Iterator[Frame], walks: Walks) -> Iterator[Frame]:
        """A track is a subject of the frame with which it ends."""
        labels: dict[int, _Label] = {}
        last, count = None, 0

        def end(frame: Frame, ended: dict[int, Walk | None]) -> int:
            for key, walk in ended.items():
                frame.notes.ended.append(label := labels.pop(key))
                if walk:
                    label.frames = frozenset(walk.frames)
                    frame.subjects.append(self._clip(walk.silhouettes, walk.track))
            return sum(map(bool, ended.values()))

        for frame in frames:
            try:
                figures, ended = walks.update(_decoded(frame))
            except InputError as error:
                frame.source.report(error)
                break
            frame.notes, frame.pixels = _Notes(), None
            for key, figure in figures.items():
                outlines = [one * np.float32(walks.scene.shrunk_by) for one in figure.outlines()]
                frame.notes.figures.append((labels.setdefault(key, _Label()), outlines))
            count += end(frame, ended)
            if last:
                yield last
            last = frame
        if last:
            count += end(last, walks.finish())
            log.log(
                logging.INFO if count else logging.WARNING,
                f"{last.source.name}: tracks: {count}. Left out as too short, too crowded or "
                f"standing still: {walks.dropped}.",
            )
            yield last


def _decoded(frame: Frame) -> VideoFrame:
    return VideoFrame(cast(int, frame.number), cast(float, frame.time), frame.image)
