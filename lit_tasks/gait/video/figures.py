"""The figures in one frame's mask, and whether each looks like one whole person."""

from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

# In pixels. A lower figure shows no walk.
MIN_HEIGHT, MIN_PIECE_AREA = 32, 12
# A figure's area over its squared height. That of most walkers is about a fifth.
BULK = 0.07, 0.4
# The widest gap between a figure's parts that lie above each other, over their joint height.
MAX_GAP = 0.12
# A head's share of the height, and the least share of the area that a part has.
HEAD_SHARE, MIN_PART_SHARE = 0.12, 0.02


@dataclass(frozen=True, eq=False)
class Figure:
    """A boolean ``mask``, cut to its box at ``left`` and ``top``.

    Attributes:
        hidden: Whether the frame's edge or another person may hide a part of it.
    """

    left: int
    top: int
    mask: np.ndarray
    hidden: bool = False

    @staticmethod
    def of(mask: np.ndarray, left: int = 0, top: int = 0, hidden: bool = False) -> "Figure":
        """All that is set in a mask whose corner is at ``left`` and ``top``."""
        x, y, width, height = cv2.boundingRect(mask.astype(np.uint8))
        return Figure(left + x, top + y, mask[y : y + height, x : x + width], hidden)

    @property
    def box(self) -> tuple[int, int, int, int]:
        return self.left, self.top, self.mask.shape[1], self.height

    @property
    def place(self) -> tuple[slice, slice]:
        """The rows and columns of its box."""
        left, top, width, height = self.box
        return np.s_[top : top + height, left : left + width]

    @property
    def height(self) -> int:
        return len(self.mask)

    @cached_property
    def area(self) -> int:
        return int(np.count_nonzero(self.mask))

    @property
    def bulk(self) -> float:
        return self.area / max(1, self.height) ** 2

    @property
    def is_upright(self) -> bool:
        """Whether it has the size and build of a person, as a car or a speck has not."""
        return self.height >= max(MIN_HEIGHT, self.mask.shape[1]) and BULK[0] < self.bulk < BULK[1]

    @property
    def has_two_heads(self) -> bool:
        top = self.mask[: round(HEAD_SHARE * self.height)].astype(np.uint8)
        areas = cv2.connectedComponentsWithStats(top)[2][1:, cv2.CC_STAT_AREA]
        return bool((areas > (HEAD_SHARE * self.height) ** 2 / 4).sum() > 1)

    def outlines(self) -> list[np.ndarray]:
        """Polygons ``[N, 1, 2]`` in the frame's pixels."""
        mask, corner = self.mask.astype(np.uint8), (self.left, self.top)
        return [*cv2.findContours(mask, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE, offset=corner)[0]]

    def may_belong_to(self, body: "Figure") -> bool:
        """Whether it is a head or a limb by its size, and no speck or strip of the ground."""
        width = self.box[2]
        return self.area > MIN_PART_SHARE * body.area and width < min(3 * self.height, body.height)

    def joined(self, other: "Figure") -> "Figure":
        left, top = min(self.left, other.left), min(self.top, other.top)
        ends = np.max([np.add(one.mask.shape, (one.top, one.left)) for one in (self, other)], 0)
        mask = np.zeros(ends - (top, left), bool)
        for one in (self, other):
            mask[one.top - top :, one.left - left :][: one.height, : one.box[2]] |= one.mask
        return Figure(left, top, mask, self.hidden or other.hidden)


def pieces_of(mask: np.ndarray) -> list[Figure]:
    """The connected pieces of a mask ``[H, W]``, the largest first, without specks."""
    _, labels, stats, _ = cv2.connectedComponentsWithStats(mask.astype(np.uint8))
    pieces = [
        Figure(left, top, labels[top : top + height, left : left + width] == label)
        for label, (left, top, width, height, area) in enumerate(stats.tolist())
        if label and area >= MIN_PIECE_AREA
    ]
    return sorted(pieces, key=lambda piece: -piece.area)


def figures_in(mask: np.ndarray) -> list[Figure]:
    """A mask's pieces, with those joined that a belt or a collar has cut apart."""
    figures: list[Figure] = []
    for piece in pieces_of(mask):
        for row, figure in enumerate(figures):
            if _are_parts(figure, piece):
                figures[row] = figure.joined(piece)
                break
        else:
            figures.append(piece)
    return figures


def _are_parts(large: Figure, small: Figure) -> bool:
    (left, top, width, height), (x, y, w, h) = large.box, small.box
    joint = max(top + height, y + h) - min(top, y)
    in_line = min(left + width, x + w) - max(left, x) > min(width, w) / 2
    # Two people, one beyond the other, would make a figure that is too thin for one.
    stout = (large.area + small.area) / joint**2 > 0.13 or joint < 1.25 * height
    return small.may_belong_to(large) and in_line and stout and joint - height - h < MAX_GAP * joint
