"""Labelled poses and boxes as arrays, in source pixels, whatever file they come from."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from lit_tasks.core.data.index import ImageFiles
from lit_tasks.core.errors import InputError
from lit_tasks.core.io.paths import PathList
from lit_tasks.pose.formats.photos import Photos

MIN_BOX_SIDE = 2
AREA_PER_BOX = 0.53
"""How much of its box a body covers, for labels with no area. The figure is mmpose's."""
FULL_SIDE = 2**14
"""The width and height of every photo, for labels in shares until its size has been read."""
MAX_OUTSIDE_SHARE = 0.1


@dataclass(frozen=True)
class Boxes:
    """N boxes.

    Attributes:
        images: ``[N]`` image numbers from 0.
        categories: ``[N]`` category numbers from 0.
        xywh: ``[N, 4]`` left, top, width, height.
        scores: ``[N]`` a detector's confidence, or 1.
    """

    images: np.ndarray
    categories: np.ndarray
    xywh: np.ndarray
    scores: np.ndarray

    def __len__(self) -> int:
        return len(self.images)

    def __getitem__(self, rows: np.ndarray) -> "Boxes":
        return Boxes(*(column[rows] for column in vars(self).values()))


@dataclass(frozen=True)
class Poses:
    """N labelled poses.

    Attributes:
        keypoints: ``[N, K, 2]`` x, y.
        visible: ``[N, K]``, true where labelled, even if hidden.
        areas: ``[N]``.
        head_sizes: ``[N]`` MPII's unit of length, if it is known.
        ignored: Crowds and unlabelled instances, as the COCO evaluator takes them.
    """

    boxes: Boxes
    keypoints: np.ndarray
    visible: np.ndarray
    areas: np.ndarray
    head_sizes: np.ndarray | None = None
    ignored: list[dict[str, Any]] = field(default_factory=list)

    @classmethod
    def of(
        cls,
        images: np.ndarray,
        categories: np.ndarray,
        xywh: np.ndarray,
        points: np.ndarray,
        areas: np.ndarray | float = 0,
        crowds: np.ndarray | bool = False,
    ) -> "Poses":
        """From objects with COCO's ``points [N, K, 3]``. An empty box or area is filled in."""
        visible, xywh = points[..., 2] > 0, xywh.copy()
        points, crowds = np.where(visible[..., None], points, 0), np.broadcast_to(crowds, len(xywh))
        empty = (xywh[:, 2:].min(1) <= 0) & visible.any(1)
        xywh[empty] = hulls(points[empty, :, :2], visible[empty])
        areas = np.where(areas > 0, areas, AREA_PER_BOX * xywh[:, 2] * xywh[:, 3])
        kept = visible.any(1) & (crowds == 0)
        ignored = [
            {
                "image_id": int(images[row]),
                "category_id": int(categories[row]),
                "bbox": xywh[row].tolist(),
                "area": float(areas[row]),
                "keypoints": points[row].ravel().tolist(),
                "num_keypoints": 0,
                "iscrowd": int(crowds[row] != 0),
            }
            for row in np.flatnonzero(~kept & (areas > 0))
        ]
        boxes = Boxes(images, categories, xywh, np.ones(len(points), np.float32))[kept]
        return cls(boxes, points[kept, :, :2], visible[kept], areas[kept], ignored=ignored)

    def stretched(self, factors: np.ndarray) -> "Poses":
        """With x and y multiplied by the ``factors [images, 2]`` of each one's image."""
        own = factors[self.boxes.images]
        ignored = [
            record
            | {"bbox": (np.tile(xy, 2) * record["bbox"]).tolist()}
            | {"area": float(xy.prod() * record["area"])}
            for record in self.ignored
            if (xy := factors[record["image_id"]]).all()
        ]
        boxes = replace(self.boxes, xywh=self.boxes.xywh * np.tile(own, 2))
        keypoints, areas = self.keypoints * own[:, None], self.areas * own.prod(1)
        return replace(self, boxes=boxes, keypoints=keypoints, areas=areas, ignored=ignored)

    def __getitem__(self, rows: np.ndarray) -> "Poses":
        """Some of the poses, with what is ignored in their images."""
        boxes, heads = self.boxes[rows], None if self.head_sizes is None else self.head_sizes[rows]
        images = set(boxes.images.tolist())
        ignored = [record for record in self.ignored if record["image_id"] in images]
        return Poses(
            boxes, self.keypoints[rows], self.visible[rows], self.areas[rows], heads, ignored
        )


@dataclass(frozen=True)
class Annotations:
    """The labels of one split.

    Attributes:
        names: The K keypoint names; empty if the file only lists images.
        edges: Pairs of keypoint indices, from 0.
        image_ids: The file's id of each image number.
        category_ids: Likewise for the categories.
        tight_boxes: Whether a box outlines its body, as COCO's do and MPII's squares do not.
        has_boxes: Whether the boxes were labelled, and not made from the points.
        from_videos: Whether the photos of each folder are frames of one video.
        in_shares: Whether the labels take every photo's sides to be ``FULL_SIDE``.
        mirror_order: Each keypoint's partner in a mirror, if the file says.
        category_names: What the subjects are, as far as the file says.
    """

    path: Path
    names: list[str]
    edges: list[tuple[int, int]]
    photos: Photos
    poses: Poses
    image_ids: list[Any]
    category_ids: list[Any]
    tight_boxes: bool = True
    has_boxes: bool = True
    from_videos: bool = False
    in_shares: bool = False
    mirror_order: list[int] | None = None
    category_names: list[str] = field(default_factory=list)

    @property
    def posed_photos(self) -> ImageFiles:
        """The photo of each pose."""
        paths = self.photos.paths
        return ImageFiles(PathList(paths.folder, paths.names[self.poses.boxes.images]))

    @property
    def has_lone_subjects(self) -> bool:
        return len(np.unique(self.poses.boxes.images)) == len(self.poses.boxes)

    def only(self, rows: np.ndarray) -> "Annotations":
        return replace(self, poses=self.poses[rows])

    @property
    def videos(self) -> np.ndarray:
        """The folder of each pose's photo."""
        return np.char.rpartition(self.posed_photos.names, b"/")[:, 0]

    def drawn(self, share: float) -> np.ndarray:
        """A mask over the poses in a share of the videos or else the images, on a fixed seed."""
        if not len(names := self.posed_photos.names):
            return np.zeros(0, bool)
        if self.from_videos and (whole := _whole_groups(self.videos, share)).any():
            return whole
        # By name, so that the order and ids in the file do not matter. Roboflow's augmented
        # copies of a photo have one name up to this mark.
        distinct = np.unique(names := np.char.partition(names, b".rf.")[:, 0])
        count = min(round(share * len(distinct)), len(distinct) - 1)
        return np.isin(names, np.random.default_rng(0).permutation(distinct)[:count])

    def on(self, photos: Photos) -> "Annotations":
        """The labels in the pixels of their photos, now that the sizes of those are known."""
        poses, sides = self.poses, photos.sizes[:, ::-1].astype(np.float32)
        if self.in_shares:
            poses = poses.stretched(sides / FULL_SIDE)
        elif not self.has_boxes:
            # Such labels state no size that would show a resized photo.
            own = sides[poses.boxes.images, None]
            outside = np.asarray(((poses.keypoints > own) & (own > 1)).any(2))
            if outside.sum() > max(1, MAX_OUTSIDE_SHARE * poses.visible.sum()):
                photo = photos.paths[poses.boxes.images[outside.any(1).argmax()]]
                raise InputError(
                    f"{self.path} has {outside.sum():,} points outside their images, such as "
                    f"{photo}. Restore the images at the size that was labelled."
                )
        return replace(self, photos=photos, poses=poses, in_shares=False)._with_sized_boxes()

    def _with_sized_boxes(self) -> "Annotations":
        """A box round one point would give it away, so such a pose gets its whole photo."""
        boxes, areas = self.poses.boxes, self.poses.areas
        empty = boxes.xywh[:, 2:].max(1, initial=0) < MIN_BOX_SIDE
        if 2 * empty.sum() > len(empty):
            raise InputError(
                f"{self.path} has objects of one point whose boxes have no size, so no error "
                "could be judged large or small. Give each object a bbox round its body, or a "
                "second point."
            )
        if not empty.any():
            return self
        photos = np.pad(self.photos.sizes[boxes.images, ::-1], ((0, 0), (2, 0)))
        boxes = replace(boxes, xywh=np.where(empty[:, None], photos, boxes.xywh).astype(np.float32))
        areas = np.where(empty, np.median(areas[~empty]), areas)
        return replace(self, poses=replace(self.poses, boxes=boxes, areas=areas))


def _whole_groups(groups: np.ndarray, share: float) -> np.ndarray:
    """A mask over whole groups that come near a share of the items; empty if none do."""
    names, counts = np.unique(groups, return_counts=True)
    wanted, chosen = share * len(groups), np.zeros(len(names), bool)
    for group in np.random.default_rng(0).permutation(len(names)):
        # It joins if that brings the total nearer, and one is left for training.
        nearer = counts[chosen].sum() + counts[group] / 2 < wanted
        chosen[group] = nearer and chosen.sum() < len(names) - 1
    return np.isin(groups, names[chosen]) & (2 * counts[chosen].sum() >= wanted)


def hulls(keypoints: np.ndarray, visible: np.ndarray) -> np.ndarray:
    """The boxes ``[..., 4]`` round the labelled ones of ``[..., K, 2]``, at least a pixel wide."""
    low = keypoints.min(-2, initial=np.inf, where=visible[..., None])
    high = keypoints.max(-2, initial=-np.inf, where=visible[..., None])
    return np.concatenate([low, (high - low).clip(min=1)], -1)
