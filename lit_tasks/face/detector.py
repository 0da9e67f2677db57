"""Finding faces of any size, and their five points, with YuNet (Wu et al., 2023)."""

from collections.abc import Iterator
from functools import cache, cached_property
from pathlib import Path
from queue import LifoQueue
from typing import Any, NamedTuple

import cv2
import numpy as np

from lit_tasks.core.errors import InputError
from lit_tasks.core.io.hub import pretrained_file
from lit_tasks.core.io.images import resize
from lit_tasks.face.alignment import SIDE, TEMPLATE, face_matrix, warp

YUNET = "opencv/face_detection_yunet/face_detection_yunet_2023mar.onnx"
# YuNet sees faces of about 20 to 300 pixels. An image is searched with its longer side brought
# within these, and again at each third of that until no face could be too large.
SEARCHED_SIDES, LARGEST_FACE = (160, 2560), 320
CANDIDATE_SCORE, MIN_SCORE, SURE_SCORE = 0.3, 0.8, 0.9
CLOSE_UP_MARGIN = 40
# Each holds the activations of its largest image.
MAX_NETS = 8


class Detection(NamedTuple):
    """A ``box`` of left, top, width and height, ``landmarks [5, 2]``, and a ``score`` in 0..1."""

    box: np.ndarray
    landmarks: np.ndarray
    score: float

    def moved(self, matrix: np.ndarray) -> "Detection":
        """Under a matrix ``[2, 3]``. The box is right only if that turns by quarters."""
        # A box runs along pixels' edges, and a matrix moves their centres.
        ends = np.array([[self.box[:2], self.box[:2] + self.box[2:]]])
        ends = cv2.transform(ends - 0.5, matrix)[0] + 0.5
        box = np.concatenate([ends.min(0), np.ptp(ends, axis=0)])
        return Detection(box, cv2.transform(self.landmarks[None], matrix)[0], self.score)


class FaceDetector:
    """Thread-safe. ``source`` is a YuNet file or its name on the hub, fetched when first needed."""

    def __init__(self, source: str | Path | None = None) -> None:
        self.source = source or YUNET

    @cached_property
    def file(self) -> Path:
        try:
            return pretrained_file(self.source)
        except InputError as error:
            raise InputError(
                f"{error} It finds faces in photos; if yours are cropped already, set align to "
                "false."
            ) from error

    def __call__(self, image: np.ndarray, any_way_up: bool = True) -> list[Detection]:
        """The faces in RGB ``[H, W, 3]``, from left to right.

        With ``any_way_up``, an image without a sure face is also tried on its sides and its head.
        """
        faces = self._upright(image)
        if any_way_up and _best_score(faces) < SURE_SCORE:
            turned = max((self._turned(image, turns) for turns in (1, 2, 3)), key=_best_score)
            faces = turned if _best_score(turned) >= SURE_SCORE else faces
        return sorted(faces, key=lambda face: face.box[0])

    def _turned(self, image: np.ndarray, turns: int) -> list[Detection]:
        bottom, right = np.subtract(image.shape[:2], 1)
        back = {
            1: [[0, -1, right], [1, 0, 0]],
            2: [[-1, 0, right], [0, -1, bottom]],
            3: [[0, 1, 0], [-1, 0, bottom]],
        }[turns]
        # OpenCV's codes count clockwise from 0.
        faces = self._upright(cv2.rotate(image, 3 - turns))
        return [face.moved(np.array(back, float)) for face in faces]

    def _upright(self, image: np.ndarray) -> list[Detection]:
        faces: list[Detection] = []
        for found in sorted(self._candidates(image), key=lambda face: -face.score):
            if not any(_overlap(found.box, face.box) > 0.5 for face in faces):
                found = self._close_up(image, self._close_up(image, found))
                faces += [found] * (found.score >= MIN_SCORE)
        return [_within(image, face) for face in faces]

    def _candidates(self, image: np.ndarray) -> Iterator[Detection]:
        shape, small = np.array(image.shape[:2]), image
        side = np.clip(shape.max(), *SEARCHED_SIDES)
        while True:
            size = (shape * side / shape.max()).round().clip(1).astype(int)
            small = resize(small, tuple(size.tolist()))
            scales = (shape / size)[::-1]
            back = np.column_stack([np.diag(scales), (scales - 1) / 2])
            yield from (face.moved(back) for face in run_yunet(self.file, small))
            if side <= LARGEST_FACE:
                return
            side /= 3

    def _close_up(self, image: np.ndarray, face: Detection) -> Detection:
        """Another look at the photo's own pixels, upright and at one size, and in a mirror.

        It gives nearly the same points however large or tilted the face was.
        """
        matrix = face_matrix(face.landmarks)
        matrix[:, 2] += CLOSE_UP_MARGIN
        view = warp(image, matrix, SIDE + 2 * CLOSE_UP_MARGIN)
        mirrored = [_mirrored(one, len(view)) for one in run_yunet(self.file, cv2.flip(view, 1))]
        seen = [
            one.moved(cv2.invertAffineTransform(matrix))
            for one in run_yunet(self.file, view) + mirrored
            if np.hypot(*(one.landmarks - TEMPLATE - CLOSE_UP_MARGIN).mean(0)) < SIDE / 4
        ]
        landmarks = np.mean([one.landmarks for one in seen or [face]], axis=0)
        return Detection(face.box, landmarks, _best_score([face, *seen]))


def main_face(faces: list[Detection], image: np.ndarray) -> Detection | None:
    """The large central one, which is whom a labelled photo is taken to show."""
    half = np.array(image.shape[1::-1]) / 2

    def prominence(face: Detection) -> float:
        off_centre = (face.box[:2] + face.box[2:] / 2 - half) / half
        return np.sqrt(face.box[2:].prod()) / (1 + 2 * off_centre @ off_centre)

    return max(faces, key=prominence, default=None)


def run_yunet(file: Path, image: np.ndarray) -> list[Detection]:
    """One pass over an RGB image at its own size."""
    net = (idle := _idle_nets(file)).get()
    try:
        net = net or _load(file)
        net.setInputSize(image.shape[1::-1])
        rows = net.detect(cv2.cvtColor(image, cv2.COLOR_RGB2BGR))[1]
    except cv2.error as error:
        raise InputError(f"{file} is no YuNet face detector. Use {YUNET}.") from error
    finally:
        idle.put(net)
    rows = np.zeros((0, 15)) if rows is None else rows[np.isfinite(rows).all(1)].astype(float)
    return [Detection(row[:4], row[4:14].reshape(5, 2), float(row[14])) for row in rows]


@cache
def _idle_nets(file: Path) -> LifoQueue[Any]:
    """A net serves one thread at a time. None stands for one that is yet to be loaded."""
    nets: LifoQueue[Any] = LifoQueue()
    for _ in range(MAX_NETS):
        nets.put(None)
    return nets


def _load(file: Path) -> Any:
    # OpenCV 5 warns of its own default target for each net.
    cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_ERROR)  # type: ignore[attr-defined]
    # From memory, since OpenCV cannot open every name.
    model, no_config = np.fromfile(file, np.uint8), np.zeros(0, np.uint8)
    return cv2.FaceDetectorYN.create("onnx", model, no_config, (SIDE, SIDE), CANDIDATE_SCORE)


def _mirrored(face: Detection, width: int) -> Detection:
    face = face.moved(np.array([[-1.0, 0, width - 1], [0, 1, 0]]))
    return face._replace(landmarks=face.landmarks[[1, 0, 2, 4, 3]])


def _within(image: np.ndarray, face: Detection) -> Detection:
    start, end = np.clip([face.box[:2], face.box[:2] + face.box[2:]], 0, image.shape[1::-1])
    return face._replace(box=np.concatenate([start, end - start]))


def _best_score(faces: list[Detection]) -> float:
    return max((face.score for face in faces), default=0)


def _overlap(first: np.ndarray, second: np.ndarray) -> float:
    """The share of the smaller box that lies in the other, as a part of a large face would."""
    ends = np.minimum(first[:2] + first[2:], second[:2] + second[2:])
    shared = (ends - np.maximum(first[:2], second[:2])).clip(0).prod()
    return shared / max(1, min(first[2:].prod(), second[2:].prod()))
