"""Telling photos from cropped faces, and aligning a data set's photos once, into the cache."""

import logging
import os
import uuid
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from lit_tasks.core.data.index import ImageFiles, Images, Subset, evenly_spread
from lit_tasks.core.errors import InputError, some_of
from lit_tasks.core.io.cache import cache_root, digest, files_digest, node_lock
from lit_tasks.core.io.decoding import Decoding, decode_image
from lit_tasks.core.io.images import encode_image
from lit_tasks.core.io.progress import in_parallel
from lit_tasks.face.alignment import SIDE, cut_face
from lit_tasks.face.detector import Detection, FaceDetector, main_face
from lit_tasks.face.preprocessing import Preprocessing, aligned_side

log = logging.getLogger(__name__)

CACHE, NO_FACE = "faces-1", b"no face"
SAMPLED = 32
# An image this small is taken for a crop unseen, so that sets of crops need no detector.
MAX_SMALL_SIDE = 128
# A larger one is a close-up photo, however tight it is.
MAX_CROP_SIDE = 400
# A face's box covers about 0.6 of an aligned crop or one of ORL's, and 0.2 of a photo of LFW.
TIGHT_SHARE = 0.4
# Aligning a crop does little harm, and stretching a photo does much.
MIN_PHOTO_SHARE = 0.25


def is_small(image: np.ndarray) -> bool:
    return max(image.shape[:2]) <= MAX_SMALL_SIDE


def is_tight(face: Detection, image: np.ndarray) -> bool:
    height, width = image.shape[:2]
    return (
        max(height, width) <= MAX_CROP_SIDE and face.box[2:].prod() >= TIGHT_SHARE * height * width
    )


@dataclass(frozen=True, eq=False)
class Aligner:
    """Decides for sets of images and aligns them, each only once however often it is asked."""

    detector: FaceDetector
    settings: Preprocessing
    _decided: dict[str, bool | None] = field(default_factory=dict)
    _aligned: dict[str, "AlignedPhotos"] = field(default_factory=dict)

    def decide(self, images: Images) -> bool | None:
        """By a sample: True for photos, None for cropped faces, and False if no faces are seen."""
        if (key := _key_of(images)) not in self._decided:
            self._decided[key], kind = self._judge(images)
            outcome = "aligning them" if self._decided[key] else "taking them as they are"
            log.info(
                f"{images.name_of(0)} and {len(images) - 1:,} more are {kind}: {outcome}. "
                "The setting align overrules that."
            )
        return self._decided[key]

    def are_aligned(self, images: Images) -> bool:
        """Whether a sample has just the size that alignment gives."""
        return all(image.shape[:2] == (SIDE, SIDE) for image in self._sample(images))

    def align(self, images: Images) -> "AlignedPhotos":
        if (key := _key_of(images)) not in self._aligned:
            self._aligned[key] = AlignedPhotos(images, self.detector, self.settings)
        return self._aligned[key]

    def _judge(self, images: Images) -> tuple[bool | None, str]:
        if not _are_files(images):
            return None, "packed faces"
        count = photos = faceless = 0
        for image in self._sample(images):
            count += 1
            if not is_small(image):
                face = main_face(self.detector(image), image)
                faceless += face is None
                photos += face is not None and not is_tight(face, image)
        if photos > MIN_PHOTO_SHARE * count:
            return True, "photos"
        if faceless > count / 2:
            return False, "images with few human faces"
        return None, "cropped faces"

    def _sample(self, images: Images) -> Iterator[np.ndarray]:
        for row in evenly_spread(len(images), SAMPLED):
            with suppress(InputError):
                yield images.read(row, self.settings)


class AlignedPhotos(Images):
    """Each photo's main face, under the photo's own name and digest. Without one, the photo.

    The cache has a file for each face, so only new and changed photos are ever aligned again.

    Attributes:
        faceless: A mask over the photos in which no face was found.
    """

    def __init__(self, photos: Images, detector: FaceDetector, settings: Preprocessing) -> None:
        self.photos, self.detector, self.settings = photos, detector, settings
        method = [aligned_side(settings), settings.get("white_level"), settings.get("transparency")]
        name = digest(np.fromfile(detector.file, np.uint8), np.array([repr(method)]))
        self._folder = cache_root() / CACHE / name
        # The first rank aligns, and the others then find it all there.
        with node_lock(f"{CACHE}-{_key_of(photos)}"):
            found = in_parallel(self._prepare, range(len(photos)), "Aligning")
            table = np.fromiter(found, [("entry", "S16"), ("faceless", bool)], len(photos))
        self._entries, self.faceless = table["entry"], table["faceless"]
        self._reported: set[str] = set()

    def __len__(self) -> int:
        return len(self.photos)

    def read(self, index: int, decoding: Decoding | None = None) -> np.ndarray:
        if self.faceless[index]:
            return self.photos.read(index, self.settings)
        # Without an entry, as for a damaged photo, this names the fault.
        encoded = self._cached(self._entries[index].decode())
        encoded = encoded or self._encoded_face(self.photos.read(index, self.settings))
        if encoded == NO_FACE:
            raise InputError(f"{self.name_of(index)} no longer shows a face. Restore it.")
        return decode_image(encoded, f"The face of {self.name_of(index)} in {self._folder}")

    def name_of(self, index: int) -> str:
        return self.photos.name_of(index)

    @property
    def names(self) -> np.ndarray | None:
        return self.photos.names

    @property
    def keys(self) -> np.ndarray:
        return self.photos.keys

    def digest(self, index: int) -> str | None:
        return self.photos.digest(index)

    def rows_to_train_on(self) -> np.ndarray:
        """Those with a face. The others are logged."""
        self._report("Leaving them out")
        return np.flatnonzero(~self.faceless)

    def to_score(self) -> "AlignedPhotos":
        """All of them, so that no pair is lost. Those without a face are logged."""
        self._report("Scoring them whole")
        return self

    def _report(self, outcome: str) -> None:
        rows = np.flatnonzero(self.faceless)
        lacking = f"No face was found in {len(rows):,} of {len(self):,} photos"
        if len(rows) > len(self) / 2:
            raise InputError(
                f"{lacking}, such as {self.name_of(rows[0])}. To take them as they are, set align "
                "to false."
            )
        if len(rows) and outcome not in self._reported:
            self._reported.add(outcome)
            log.warning(f"{lacking}. {outcome}: {some_of(map(self.name_of, rows.tolist()))}.")

    def _prepare(self, index: int) -> tuple[str, bool]:
        """The name of a photo's entry in the cache, and whether it lacks a face."""
        try:
            entry = _stamp(self.photos, index)
            encoded = self._cached(entry)
            if not encoded:
                image = self.photos.read(index, self.settings)
        except (InputError, FileNotFoundError):
            return "", False
        if not encoded:
            self._store(entry, encoded := self._encoded_face(image))
        return entry, encoded == NO_FACE

    def _encoded_face(self, image: np.ndarray) -> bytes:
        if (face := main_face(self.detector(image), image)) is None:
            return NO_FACE
        # Without loss, so that training sees the pixels that predict will.
        return encode_image(cut_face(image, face.landmarks, aligned_side(self.settings)), ".png")

    def _cached(self, entry: str) -> bytes:
        with suppress(OSError):
            return (self._folder / entry[:2] / entry).read_bytes()
        return b""

    def _store(self, entry: str, encoded: bytes) -> None:
        # atomic_write would wait for the disk each time, and another set may have the same photo.
        staged = self._folder / entry[:2] / f".{uuid.uuid4()}"
        staged.parent.mkdir(parents=True, exist_ok=True)
        staged.write_bytes(encoded)
        staged.replace(staged.with_name(entry))


def _are_files(images: Images) -> bool:
    return (
        _are_files(images.images) if isinstance(images, Subset) else isinstance(images, ImageFiles)
    )


def _stamp(images: Images, index: int) -> str:
    """A short name that changes with an image."""
    if _are_files(images):
        return files_digest([Path(images.name_of(index))])
    return digest(images.read(index))


def _key_of(images: Images) -> str:
    return digest(images.keys, np.array([os.fsencode(images.name_of(0))]))
