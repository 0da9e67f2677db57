"""How a box in a photo becomes the net's crop. Sizes are (height, width); boxes x, y, w, h."""

from dataclasses import dataclass
from typing import Any, Literal, TypedDict

import cv2
import numpy as np

Convention = Literal["udp", "hrnet", "transpose"]


Exif = Literal["auto", "upright", "stored"]


class Preprocessing(TypedDict):
    """``PoseDataModule`` explains the settings. The last three describe the skeleton."""

    size: tuple[int, int]
    padding: float
    convention: Convention
    exif: Exif
    edges: list[tuple[int, int]]
    mirror_order: list[int] | None
    category_ids: list[Any]


@dataclass(frozen=True)
class Framing:
    """How a box becomes a crop. The conventions differ by fractions of a pixel."""

    size: tuple[int, int]
    padding: float
    convention: Convention = "udp"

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


def warp(image: np.ndarray, matrix: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """The crop, black outside the photo."""
    return cv2.warpAffine(image, matrix, size[::-1], flags=cv2.INTER_LINEAR)


def moved(points: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    return (points @ matrix[:, :2].T + matrix[:, 2]).astype(np.float32)
