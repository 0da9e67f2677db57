"""How a box in a photo becomes the net's crop. Sizes are (height, width); boxes x, y, w, h."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, Self

import cv2
import numpy as np
from torch import Tensor

from lit_tasks.core.io.decoding import Decoding
from lit_tasks.core.io.images import channels_first, height_and_width, resize

Convention = Literal["udp", "hrnet", "transpose"]


Exif = Literal["auto", "upright", "stored"]


class Preprocessing(Decoding):
    """``PoseDataModule`` explains the settings. Four describe the skeleton.

    Attributes:
        smallest_subject: With ``whole_frames``, the least side of a box round the points, as a
            share of the frame's longer side.
    """

    size: tuple[int, int]
    padding: float
    convention: Convention
    exif: Exif
    edges: list[tuple[int, int]]
    mirror_order: list[int] | None
    category_ids: list[Any]
    category_names: list[str]
    whole_frames: bool
    smallest_subject: float


@dataclass(frozen=True)
class Framing:
    """How a box becomes a crop. The conventions differ by fractions of a pixel."""

    size: tuple[int, int]
    padding: float
    convention: Convention = "udp"
    antialias: bool = False

    @classmethod
    def of(cls, settings: Preprocessing) -> Self:
        """Weights that a plain loader trained record only their size."""
        size, padding = height_and_width(settings["size"]), settings.get("padding", 1.25)
        return cls(
            size, padding, settings.get("convention", "udp"), settings.get("whole_frames", False)
        )

    def whole(self, size: Sequence[int]) -> np.ndarray:
        """The box whose crop shows all of a photo, and no more."""
        sides = np.array(size[1::-1], float)
        return np.concatenate([sides * (1 - 1 / self.padding) / 2, sides / self.padding])

    def crop(self, photo: np.ndarray, matrix: np.ndarray) -> Tensor:
        """uint8 ``[3, H, W]``, black outside the photo."""
        # A warp reads only four pixels for each of its own, and would miss a small subject.
        step = int(0.5 / np.linalg.norm(matrix[0, :2])) if self.antialias else 1
        if 1 < step <= min(photo.shape[:2]):
            rows, columns = (side // step for side in photo.shape[:2])
            photo = resize(photo[: rows * step, : columns * step], (rows, columns))
            matrix = matrix @ [[step, 0, (step - 1) / 2], [0, step, (step - 1) / 2], [0, 0, 1]]
        return channels_first(
            cv2.warpAffine(photo, matrix, self.size[::-1], flags=cv2.INTER_LINEAR)
        )

    def extents(self, boxes: np.ndarray) -> np.ndarray:
        """The width and height ``[..., 2]`` of boxes grown to the crop's shape and by padding."""
        sides = np.array(self.size[::-1], float)
        return sides * (boxes[..., 2:] / sides).max(-1, keepdims=True) * self.padding

    def matrix(self, box: np.ndarray) -> np.ndarray:
        """``[2, 3]``, from source to crop pixels."""
        sides, extent = np.array(self.size[::-1], float), self.extents(box)
        centre, middle, scale = box[:2] + box[2:] / 2, (sides - 1) / 2, (sides - 1) / extent
        if self.convention == "hrnet":
            middle, scale = sides / 2, sides / extent
        elif self.convention == "transpose":
            centre, scale = centre - 0.5, np.full(2, (sides[0] - 1) / max(1, extent[0] - 1))
        return np.column_stack([np.diag(scale), middle - scale * centre])

    def clip(self, boxes: np.ndarray, sizes: np.ndarray) -> np.ndarray:
        """Labelled boxes ``[N, 4]`` cut to their photos, as HRNet and TransPose cut them."""
        if self.convention == "udp":
            return boxes
        first = boxes[:, :2].clip(min=0)
        last = np.minimum(sizes[:, ::-1] - 1, first + (boxes[:, 2:] - 1).clip(min=0))
        return np.hstack([first, (last - first + (self.convention == "transpose")).clip(min=1)])


def transform_points(points: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    return (points @ matrix[:, :2].T + matrix[:, 2]).astype(np.float32)
