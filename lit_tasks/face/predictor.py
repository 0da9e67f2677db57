"""The faces in photos and videos, their embeddings, and whom they show."""

import logging
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, cast

import numpy as np
import torch
from torch import Tensor

from lit_tasks.core.errors import InputError, some_of
from lit_tasks.core.frames import Frame
from lit_tasks.core.gallery import DEFAULT_STRANGER_RATE, UNKNOWN, Gallery
from lit_tasks.core.io.drawing import WHITE, colour_of, draw_box, draw_caption
from lit_tasks.core.io.paths import PathList
from lit_tasks.core.io.video import is_video_name
from lit_tasks.core.predictor import Predictor
from lit_tasks.core.tracking.tracker import Tracker
from lit_tasks.face import saved_gallery
from lit_tasks.face.alignment import align_face, cut_face
from lit_tasks.face.detector import Detection, FaceDetector, main_face
from lit_tasks.face.formats.landmarks import read_landmarks
from lit_tasks.face.module import FaceRecognition
from lit_tasks.face.photos import is_small, is_tight
from lit_tasks.face.preprocessing import Preprocessing, aligned_side, preprocess

log = logging.getLogger(__name__)

BOX = "left", "top", "width", "height"


class Face(NamedTuple):
    """A face's unit vector ``[D]``, where it is, and with a gallery whom it shows.

    Attributes:
        identity: The nearest one, or ``unknown`` if even that is not near enough.
        cosine: Its similarity to ``nearest``, the gallery's most similar file.
        box: Left, top, width and height in pixels. Like the detector's ``score``, it is None for
            an image that was not searched.
        track: In a video, a number that stays with the face from frame to frame.
    """

    embedding: np.ndarray
    identity: str | None = None
    cosine: float | None = None
    nearest: str | None = None
    box: np.ndarray | None = None
    score: float | None = None
    track: int | None = None


class Subject(NamedTuple):
    """The net's input, and where the detector found it."""

    pixels: Tensor
    found: Detection | None = None
    track: int | None = None


class FacePredictor(Predictor[FaceRecognition]):
    """Writes unit vectors to ``embeddings.npy``, and a row for each to ``predictions.csv``."""

    embeds = True

    def __init__(
        self,
        module: FaceRecognition,
        gallery: Path | None = None,
        landmarks: Path | None = None,
        threshold: float | None = None,
        stranger_rate: float = DEFAULT_STRANGER_RATE,
        align: bool | None = None,
        detector: str | None = None,
        save_gallery: Path | None = None,
    ) -> None:
        super().__init__(module)
        self.settings = cast(Preprocessing, self.module.preprocessing)
        recorded = True if detector else self.settings.get("align", False)
        self.align = recorded if align is None else align
        self.detector = FaceDetector(detector)
        self.landmark_file = landmarks
        self.landmarks: dict[Path, np.ndarray] = {}
        self._folders: list[Path] = []
        self._uses_landmarks, self._in_gallery = landmarks is not None, False
        self._known: Gallery | None = None
        is_saved = gallery and gallery.suffix.lower() == saved_gallery.SUFFIX
        self.gallery_file = gallery if is_saved else None
        self.gallery = _photos_of(super().listed(gallery)) if gallery and not is_saved else None
        self.threshold, self.stranger_rate = threshold, stranger_rate
        self.save_gallery = save_gallery
        if save_gallery:
            if not self.gallery:
                raise InputError("--save_gallery needs photos to embed. Give them as --gallery.")
            saved_gallery.check_can_save(save_gallery)
        self._has_boxes = self.align is not False and landmarks is None
        self.draws_photos = self._has_boxes

    @property
    def columns(self) -> list[str]:  # type: ignore[override]
        names = ["identity", "cosine", "nearest"] * bool(self.gallery or self.gallery_file)
        places = [*BOX, "score", *["track"] * self._has_videos]
        return names + places * self._has_boxes

    def listed(self, path: Path) -> PathList:
        found = super().listed(path)
        self._read_landmarks(found.folder)
        return found

    def _read_landmarks(self, folder: Path) -> None:
        """The table's paths may be relative to any folder of inputs, or to the gallery."""
        if self.landmark_file and folder not in self._folders:
            self._folders.append(folder)
            gallery = [self.gallery.folder] if self.gallery else []
            self.landmarks |= read_landmarks(self.landmark_file, folder, *gallery)

    def start(self) -> None:
        if self.align and not self.landmark_file:
            log.info(f"Finding faces with {self.detector.file.name}.")
        elif self.align is False and not self.landmark_file:
            log.info("Taking each image as one aligned face. For photos, give --align true.")
        if self.gallery_file:
            saved = saved_gallery.read_gallery(self.gallery_file, self._signature)
            embeddings = torch.from_numpy(saved.embeddings).to(self.module.device)
            self._known = Gallery(saved.names.tolist(), embeddings, _cosines)
        elif self.gallery:
            self._known = self._embedded(self.gallery)
        if known := self._known:
            if self.save_gallery and self.fabric.is_global_zero:
                arrays = np.array(known.names), known.embeddings.cpu().numpy(), self._signature
                saved_gallery.write_gallery(self.save_gallery, saved_gallery.SavedGallery(*arrays))
            if self.threshold is None:
                validated = self.module.description["impostors"]
                self.threshold = known.threshold(
                    self.stranger_rate, validated, self.module.names or ()
                )
            log.info(
                f"The gallery has {len(known.names):,} faces of {known.size:,} people. "
                f"A face is unknown below a cosine of {self.threshold:.3f}."
            )

    @cached_property
    def _signature(self) -> np.ndarray:
        return saved_gallery.signature_of(self.module)

    def _embedded(self, gallery: PathList) -> Gallery:
        if not self._folders:
            self._read_landmarks(gallery.folder)
        # If some of a gallery has rows, all of it needs them.
        listed = bool(self.landmarks) and any(
            gallery[row].resolve() in self.landmarks for row in range(len(gallery))
        )
        if self.landmark_file and not listed:
            how = "taking it as aligned" if self.align is False else "finding its faces"
            log.warning(f"{self.landmark_file} has no row for the gallery: {how}.")
        self._uses_landmarks, self._in_gallery = listed, True
        known = self.embed_gallery(gallery, _cosines)
        self._uses_landmarks, self._in_gallery = self.landmark_file is not None, False
        embedded = {name.removeprefix("./") for name in known.names}
        if lacking := [n for n in map(gallery.name, range(len(gallery))) if n not in embedded]:
            log.warning(
                f"No face was found in {len(lacking):,} photos of {gallery.folder}. "
                f"Leaving them out: {some_of(lacking)}."
            )
        return known

    def subjects(self, frame: Frame) -> list[Subject]:
        image = frame.image
        if self._uses_landmarks:
            return [self._subject(align_face(image, self._landmarks_of(frame)))]
        if self.align is False or (self.align is None and is_small(image)):
            return [self._subject(image)]
        faces = self.detector(image, any_way_up=not frame.source.is_video)
        if (main := main_face(faces, image)) is None:
            return []
        if self.align is None and is_tight(main, image):
            return [self._subject(image, main)]
        side = aligned_side(self.settings)
        faces = [main] if self._in_gallery else faces
        return [self._subject(cut_face(image, face.landmarks, side), face) for face in faces]

    def _subject(self, face: np.ndarray, found: Detection | None = None) -> Subject:
        return Subject(preprocess(face, self.settings), found)

    def _landmarks_of(self, frame: Frame) -> np.ndarray:
        path = frame.source.path
        points = self.landmarks.get(path.resolve()) if path else None
        if points is None or not np.ptp(points, axis=0).all():
            raise InputError(
                f"{self.landmark_file} has no row with a face for "
                f"{path or frame.source.name}. Add one."
            )
        return points

    def follow(self, frames: Iterator[Frame]) -> Iterator[Frame]:
        tracker = Tracker()
        for frame in frames:
            if frame.time is not None and all(one.found for one in frame.subjects):
                ids = tracker.update(frame.time, [one.found.box for one in frame.subjects])
                tracked = zip(frame.subjects, ids, strict=True)
                frame.subjects = [one._replace(track=track) for one, track in tracked]
            yield frame

    def answer(self, subjects: Sequence[Subject]) -> list[Face]:
        embeddings = self.outputs([one.pixels for one in subjects]).float()
        faces = [
            Face(vector, box=found and found.box, score=found and found.score, track=track)
            for vector, (_, found, track) in zip(embeddings.cpu().numpy(), subjects, strict=True)
        ]
        if self._known is None or self.threshold is None:
            return faces
        return [
            face._replace(
                identity=name if cosine > self.threshold else UNKNOWN, cosine=cosine, nearest=file
            )
            for face, ((name, file, cosine),) in zip(
                faces, self._known.search(embeddings), strict=True
            )
        ]

    def rows(self, frame: Frame) -> list[Face]:
        if frame.answers or frame.source.is_video:
            return frame.answers
        # Zeros are like nobody, whereas NaN would win an argmax.
        return [Face(np.zeros_like(self._signature[0]))]

    def cells(self, answer: Face) -> list[Any]:
        cells = answer._asdict()
        cells["cosine"] = answer.cosine and round(answer.cosine, 6)
        cells["score"] = answer.score and round(answer.score, 3)
        if answer.box is not None:
            cells |= zip(BOX, answer.box.round(1).tolist(), strict=True)
        return [cells.get(column) for column in self.columns]

    def draw(self, picture: np.ndarray, scale: float, frame: Frame) -> None:
        for face in frame.answers:
            words = [f"#{face.track}"] if face.track else []
            words += [f"{face.identity} {face.cosine:.2f}"] if face.identity else []
            colour = (
                WHITE if face.identity == UNKNOWN else colour_of(face.identity or face.track or 1)
            )
            if face.box is not None:
                draw_box(picture, face.box * scale, colour, " ".join(words))
            elif words:
                draw_caption(picture, " ".join(words), colour=colour)


def _photos_of(gallery: PathList) -> PathList:
    names = [name for name in map(gallery.name, range(len(gallery))) if not is_video_name(name)]
    if len(names) < len(gallery):
        log.warning(f"Leaving out the {len(gallery) - len(names):,} videos in {gallery.folder}.")
    return PathList(gallery.folder, names)


def _cosines(first: Tensor, second: Tensor) -> Tensor:
    with torch.autocast(first.device.type, enabled=False):
        return first @ second.T
