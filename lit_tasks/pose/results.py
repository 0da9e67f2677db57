"""Predicted poses as files: COCO's results, one table of all, and tables in DeepLabCut's layout."""

import json
import logging
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import count, groupby, product
from pathlib import Path, PurePosixPath
from typing import Any, TypedDict

from lit_tasks.core.io.files import atomic_write
from lit_tasks.core.io.paths import with_suffix_added
from lit_tasks.core.io.tables import write_csv
from lit_tasks.pose.answers import Pose

log = logging.getLogger(__name__)

COCO_RESULTS, TABLE, DEEPLABCUT = "results.json", "poses.csv", "deeplabcut_csv"
SCORER = "lit_tasks"
# Each has columns in every row, so a long video of passers-by would grow with its square.
MAX_INDIVIDUALS = 100
# Likelihood 0, since pandas takes a first row with only empty cells for a part of the header.
ABSENT = (None, None, 0)


class FrameRecord(TypedDict):
    """A photo or a video's frame, even one with no poses.

    Attributes:
        image_id: A photo's. Those of frames are given out as the results are written.
        poses: Each as ``pose_record`` gives it.
    """

    path: str
    frame: int | None
    time: float | None
    image_id: Any
    poses: list[dict[str, Any]]


def pose_record(pose: Pose) -> dict[str, Any]:
    return {
        "track": pose.track,
        "category_id": pose.category_id,
        "keypoints": pose.keypoints.round(4).ravel().tolist(),
        "score": pose.score,
        # Under the name bbox, pycocotools would read the file as a detector's.
        "source_box": pose.box.round(2).tolist(),
    }


def write_coco(path: Path, frames: Iterable[FrameRecord], free_id: int, timed: bool) -> Path:
    """The frames of videos take the ids from ``free_id`` on. ``timed`` adds their place."""
    free, separator = count(free_id), ""
    with atomic_write(path) as file:
        file.write(b"[")
        for frame in frames:
            image_id = frame["image_id"] if frame["frame"] is None else next(free)
            image = {"image_id": image_id, "file_name": frame["path"]}
            image |= {"frame": frame["frame"], "time": frame["time"]} if timed else {}
            for pose in frame["poses"]:
                fields = {key: value for key, value in pose.items() if timed or key != "track"}
                file.write(f"{separator}\n{json.dumps(image | fields)}".encode())
                separator = ","
        file.write(b"\n]\n")
    return path


def write_table(
    path: Path, frames: Iterable[FrameRecord], names: Sequence[str], timed: bool
) -> None:
    """A row for each pose, with named columns."""

    def rows() -> Iterator[list[Any]]:
        box = ["box_left", "box_top", "box_width", "box_height"]
        points = map("_".join, product(names, ("x", "y", "confidence")))
        yield ["path", *["frame", "time", "track"] * timed, "score", *box, *points]
        for frame in frames:
            for pose in frame["poses"]:
                when = [frame["frame"], frame["time"], pose["track"]] * timed
                score = round(_confidence(pose["score"]), 4)
                yield [frame["path"], *when, score, *pose["source_box"], *_points(pose)]

    write_csv(path, rows())


def write_deeplabcut(folder: Path, frames: Iterable[FrameRecord], names: Sequence[str]) -> None:
    """A table for each video, and one for each folder's photos. ``folder`` must be new."""
    # A header needs all of its table's individuals, so the rows wait on disk.
    individuals: dict[Path, Counter[int]] = defaultdict(Counter)
    for name, run in groupby(frames, _table_name):
        (path := folder / name).parent.mkdir(parents=True, exist_ok=True)
        seen = individuals[path]
        with path.open("a") as file:
            for frame in run:
                numbered = enumerate(frame["poses"], 1)
                poses = [(pose["track"] or place, _points(pose)) for place, pose in numbered]
                seen.update(number for number, _ in poses)
                photo = PurePosixPath(frame["path"]).name
                print(json.dumps([frame["frame"], photo, poses]), file=file)
    for path, seen in individuals.items():
        if len(seen) > MAX_INDIVIDUALS:
            log.warning(
                f"{DEEPLABCUT}/{path.relative_to(folder)} has the {MAX_INDIVIDUALS} most often "
                f"seen of {len(seen):,} subjects. {TABLE} has all."
            )
        kept = sorted(number for number, _ in seen.most_common(MAX_INDIVIDUALS))
        write_csv(path, _deeplabcut_rows(path, kept or [1], names))


def _deeplabcut_rows(
    waiting: Path, individuals: list[int], names: Sequence[str]
) -> Iterator[Sequence[Any]]:
    subjects = [f"individual{number}" for number in individuals]
    columns = product([SCORER], subjects, names, ("x", "y", "likelihood"))
    header = zip(("scorer", "individuals", "bodyparts", "coords"), *columns, strict=True)
    yield from (row for row in header if len(individuals) > 1 or row[0] != "individuals")
    absent, done = ABSENT * len(names), 0
    with waiting.open() as file:
        for frame, photo, poses in map(json.loads, file):
            if frame is not None:
                # Readers take row n for frame n, so those that a stride skips have a row too.
                yield from ([skipped, *absent * len(individuals)] for skipped in range(done, frame))
                done = frame + 1
            points = dict(poses)
            cells = (cell for number in individuals for cell in points.get(number, absent))
            yield [photo if frame is None else frame, *cells]


def _table_name(frame: FrameRecord) -> PurePosixPath:
    path = PurePosixPath(frame["path"])
    return path.with_name(
        "photos.csv" if frame["frame"] is None else with_suffix_added(path.name, ".csv")
    )


def _points(pose: dict[str, Any]) -> list[float]:
    """x, y and a confidence in 0..1, for each keypoint in turn."""
    cells = list(pose["keypoints"])
    cells[2::3] = map(_confidence, cells[2::3])
    return cells


def _confidence(peak: float) -> float:
    return min(1.0, max(0.0, peak))
