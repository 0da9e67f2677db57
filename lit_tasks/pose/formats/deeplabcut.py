"""DeepLabCut's tables of labels, in a project's ``labeled-data`` or alone, as in Lightning Pose."""

import logging
import math
import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from lit_tasks.core.errors import InputError, some_of
from lit_tasks.core.io.folders import files_in, subfolders
from lit_tasks.core.io.paths import PathList
from lit_tasks.core.io.tables import read_rows
from lit_tasks.pose.annotations import Annotations, Poses, hulls
from lit_tasks.pose.formats.photos import Photos, locate_photos
from lit_tasks.pose.formats.yaml_files import read_mapping

log = logging.getLogger(__name__)

VIDEOS, TABLES = "labeled-data", "collecteddata*.csv"
NO_ANIMAL = "single"
"""The individual that holds the unique body parts, such as an arena's corners."""
MARGIN = 0.25
"""How far a body reaches beyond its points, as a share of their longer extent."""
MAX_HEADER_ROWS = 10
Rows = Iterator[tuple[int, list[str]]]
Animals = dict[str, dict[str, tuple[float, float]]]
"""The labelled points of one frame, by individual and body part."""


class Table(NamedTuple):
    """The individual and body part of each point, and each row's line number, image and points."""

    points: list[tuple[str, str]]
    rows: list[tuple[int, str, Animals]]


def find_labels(root: Path) -> list[Path]:
    """The tables in ``root`` itself, and its folder of videos if that has labels."""
    folders = (folder for folder in (root, *subfolders(root)) if folder.name.lower() == VIDEOS)
    labelled = [f for f in folders if any(files_in(v, "collecteddata*") for v in subfolders(f))]
    return labelled + (files_in(root, TABLES) or [*filter(_is_table, files_in(root, "*.csv"))])


def _is_table(path: Path) -> bool:
    with suppress(InputError):
        return bool(_columns(read_rows(path), path))
    return False


def read_deeplabcut(path: Path, root: Path, images: Path | None) -> Annotations:
    """One table, one video's folder, or a folder of those. ``images`` has the frames, if known."""
    project = next((f.parent for f in _lineage(path)[:3] if f.name.lower() == VIDEOS), root)
    config = next((read_mapping(file) for file in files_in(project, "config.yaml")), {})
    files = _tables_in(path, config.get("scorer")) if path.is_dir() else [path]
    tables = {file: _read_table(file) for file in files}
    frames: dict[str, Animals] = {}
    for file, table in tables.items():
        folders = [images] if images else [project, file.parent, root / "images", root]
        listed = [image for _, image, _ in table.rows]
        found = locate_photos(listed, np.zeros(0), range(len(listed)), folders, folders[0]).paths
        for row, (line, image, animals) in enumerate(table.rows):
            name = Path(os.path.relpath(found[row], root)).as_posix()
            if frames.setdefault(name, animals) != animals:
                raise InputError(
                    f"{file}, line {line}: {image} has other labels too. Keep one set."
                )

    points = [point for table in tables.values() for point in table.points]
    # With one animal, the unique parts can be learnt as its own.
    several = len({individual for individual, _ in points} - {NO_ANIMAL}) > 1
    if several and (unique := dict.fromkeys(p for owner, p in points if owner == NO_ANIMAL)):
        log.warning(f"Leaving out unique body parts, which are no animal's: {some_of(unique)}.")
    parts = dict.fromkeys(part for owner, part in points if not several or owner != NO_ANIMAL)
    keys = "bodyparts", "multianimalbodyparts", "uniquebodyparts"
    configured = [str(p) for key in keys if isinstance(config.get(key), list) for p in config[key]]
    names = [part for part in dict.fromkeys([*configured, *parts]) if part in parts]
    for file, table in tables.items():
        if absent := parts.keys() - {part for _, part in table.points}:
            log.warning(
                f"{file} has no columns for {some_of(sorted(absent))}: taken as unlabelled."
            )
    photos = Photos(
        PathList(root, frames), np.zeros((len(frames), 2), int), np.ones(len(frames), bool)
    )
    return Annotations(
        path,
        names,
        _edges(config.get("skeleton"), names),
        photos,
        _poses(list(frames.values()), names, several),
        list(range(1, len(frames) + 1)),
        [1],
        has_boxes=False,
        from_videos=True,
    )


def _lineage(path: Path) -> list[Path]:
    path = Path(os.path.abspath(path))  # noqa: PTH100  pathlib would keep "..", or follow links.
    return [path, *path.parents]


def _tables_in(folder: Path, scorer: Any) -> list[Path]:
    """One table for each video. Of several scorers', the project's own."""
    tables, left_out = [], []
    for video in (folder, *subfolders(folder)):
        # DeepLabCut puts drawn-on and cropped copies of a video's frames beside them.
        original, _, suffix = video.name.rpartition("_")
        if original and suffix in ("labeled", "cropped") and (folder / original).is_dir():
            continue
        found = files_in(video, TABLES)
        own = [f for f in found if f.stem.lower() == f"collecteddata_{scorer}".lower()] or found
        if len(own) > 1:
            raise InputError(
                f"{video} has several tables: {some_of(f.name for f in own)}. Keep one, or name "
                "its scorer in config.yaml."
            )
        if not own and (binary := files_in(video, "collecteddata*.h5")):
            raise InputError(
                f"{binary[0]} has no CSV file beside it. Save the labels again in DeepLabCut, "
                "which writes both."
            )
        tables += own
        left_out += [f for f in found if f not in own] if own or video == folder else [video]
    if not tables:
        raise InputError(f"{folder} has no CollectedData CSV file. Name one, or {VIDEOS}.")
    if left_out:
        log.info(f"Leaving out unlabelled videos and other scorers' tables: {some_of(left_out)}.")
    return tables


def _columns(rows: Rows, path: Path) -> dict[tuple[str, str], dict[str, int]]:
    """Read the header: for each individual and body part, the places of x, y and any visible."""
    header = {}
    for _, fields in islice(rows, MAX_HEADER_ROWS):
        header[fields[0].lower()] = fields
        if "coords" in header:
            break
    coords = [field.lower() for field in header.get("coords", ())]
    if "bodyparts" not in header or "x" not in coords:
        raise InputError(
            f"{path} is no DeepLabCut table, which starts with the rows scorer, bodyparts and "
            "coords. Give a CollectedData CSV file."
        )
    if "likelihood" in coords:
        raise InputError(f"{path} has a net's predictions, not labels. Give a CollectedData file.")
    parts, owners = (dict(enumerate(header.get(row, ()))) for row in ("bodyparts", "individuals"))
    columns: dict[tuple[str, str], dict[str, int]] = defaultdict(dict)
    first = next(place for place, coord in enumerate(coords) if coord in ("x", "y"))
    for place in filter(coords.__getitem__, range(first, len(coords))):
        part = parts.get(place, "")
        if columns[owners.get(place, ""), part].setdefault(coords[place], place) != place:
            raise InputError(f"{path} has two {coords[place]} columns for {part!r}. Keep one.")
    for (_, part), places in columns.items():
        if not part or places.keys() - {"visible"} != {"x", "y"}:
            raise InputError(f"{path}: {part!r} has the columns {some_of(places)}. Give x and y.")
    return columns


def _read_table(path: Path) -> Table:
    rows = read_rows(path)
    columns = _columns(rows, path)
    places = [place for point in columns.values() for place in point.values()]
    first, width = min(places), max(places) + 1
    table = Table(list(columns), [])
    for line, fields in rows:
        # The image's path is in one column or three, and may be that of another machine.
        image = "/".join(filter(None, fields[:first])).replace("\\", "/")
        image = image[max(0, image.rfind(f"{VIDEOS}/")) :]
        animals: Animals = defaultdict(dict)
        fields += [""] * (width - len(fields))
        try:
            if not image or any(fields[width:]):
                raise ValueError(f"expected an image and {width - first} cells")
            for (individual, part), own in columns.items():
                if point := _point(part, **{key: fields[place] for key, place in own.items()}):
                    animals[individual][part] = point
        except ValueError as error:
            raise InputError(f"{path}, line {line}: {error}. Correct or remove it.") from error
        table.rows.append((line, image, animals))
    return table


def _point(part: str, x: str, y: str, visible: str = "") -> tuple[float, float] | None:
    """None for one that is not labelled: empty, marked so, or put at or before the origin."""
    left, top, flag = (float(cell.replace(",", ".") or "nan") for cell in (x, y, visible))
    if math.isnan(left) != math.isnan(top) or math.isinf(left + top):
        raise ValueError(f"{part} has x {x!r} and y {y!r}")
    return (left, top) if flag != 0 and min(left, top) >= 0 and left + top > 0 else None


def _poses(frames: list[Animals], names: list[str], several: bool) -> Poses:
    images, animals = [], []
    for number, frame in enumerate(frames):
        own = [points for individual, points in frame.items() if individual != NO_ANIMAL]
        if frame and not several:
            own = [{part: xy for points in frame.values() for part, xy in points.items()}]
        images += [number] * len(own)
        animals += [[(*one[n], 2) if n in one else (0, 0, 0) for n in names] for one in own]
    points = np.array(animals, np.float32).reshape(len(images), len(names), 3)
    hull = hulls(points[..., :2], points[..., 2] > 0)
    boxes = hull + MARGIN * hull[:, 2:].max(1, keepdims=True) * np.array([-1, -1, 2, 2], np.float32)
    return Poses.of(np.array(images, int), np.zeros(len(images), int), boxes, points)


def _edges(skeleton: Any, names: Sequence[str]) -> list[tuple[int, int]]:
    """Those between known parts: a new project's config joins parts that are only examples."""
    listed = skeleton if isinstance(skeleton, list) else []
    ends = [[str(end) for end in edge] for edge in listed if isinstance(edge, list)]
    pairs = (pair for pair in ends if len(pair) == 2 and set(pair) <= set(names))
    return [(names.index(a), names.index(b)) for a, b in pairs]
