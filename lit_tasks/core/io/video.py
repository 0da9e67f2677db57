"""Reading and writing videos a frame at a time, as uint8 RGB arrays ``[H, W, 3]``."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, NamedTuple

import cv2
import numpy as np

from lit_tasks.core.errors import InputError, RunError

# FFmpeg would print each damaged packet. OpenCV reads this when it opens its first video.
os.environ.setdefault("OPENCV_FFMPEG_LOGLEVEL", "-8")

VIDEO_SUFFIXES = (
    *(".mp4", ".m4v", ".mov", ".3gp", ".avi", ".mkv", ".webm"),
    *(".mpg", ".mpeg", ".ts", ".mts", ".m2ts", ".wmv", ".flv", ".ogv"),
)
DEFAULT_FPS = 25.0
# A damaged packet fails as the end does, so only this many failures in a row are the end.
FAILURES_AT_END = 1000
MATROSKA_PARTS = (b"\x1a\x45\xdf\xa3", b"\x18\x53\x80\x67")
MP4_BOXES = b"ftyp moov moof mdat free skip wide uuid meta sidx styp".split()


class VideoFrame(NamedTuple):
    """A frame's number from 0, its time in seconds, and its upright pixels."""

    number: int
    time: float
    image: np.ndarray


def is_video_name(name: str) -> bool:
    return name.lower().endswith(VIDEO_SUFFIXES)


class Video:
    """A video file, of which only the header has been read.

    Attributes:
        fps: Frames a second, by the header. The frames' own times may vary from it.
        length: The frames that the header claims, or 0. It is often an estimate.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        with _capture(path) as capture:
            fps, length = capture.get(cv2.CAP_PROP_FPS), capture.get(cv2.CAP_PROP_FRAME_COUNT)
        self.fps = fps if fps > 0 else DEFAULT_FPS
        self.length = int(length) if length > 0 else 0

    def frames(self, stride: int = 1) -> Iterator[VideoFrame]:
        """Every ``stride``-th frame. A damaged or cut-off file gives what it has, then raises."""
        count, time, failures, damaged_at = 0, 0.0, 0, None
        with _capture(self.path) as capture:
            while failures < FAILURES_AT_END:
                if not capture.grab():
                    failures += 1
                    continue
                if failures and damaged_at is None:
                    damaged_at = time
                stamp = capture.get(cv2.CAP_PROP_POS_MSEC) / 1000
                # Some containers have no stamp for their last frames.
                time = stamp if stamp > time or not count else time + 1 / self.fps
                if count % stride == 0:
                    image = capture.retrieve()[1]
                    cv2.cvtColor(image, cv2.COLOR_BGR2RGB, image)
                    yield VideoFrame(count, round(time, 6), image)
                count, failures = count + 1, 0
        if not count:
            raise _undecodable(self.path)
        # The count alone proves nothing: trimming, longer sound and varying rates all raise it.
        if count < self.length and _lacks_its_end(self.path):
            raise InputError(
                f"{self.path} is cut off after {time:.2f} s. Its first {count:,} frames were "
                "read. Restore the file for the rest."
            )
        if damaged_at is not None:
            raise InputError(
                f"{self.path} is damaged after {damaged_at:.2f} s. Its {count:,} sound frames were "
                "read, and numbered without the lost ones. Restore the file."
            )


@contextmanager
def video_writer(path: Path, fps: float) -> Iterator[Callable[[np.ndarray], None]]:
    """A function that adds a picture to an .mp4 file. All get the first one's size, made even.

    The codec is MPEG-4 Part 2, since OpenCV's wheels cannot encode H.264.
    """
    writer, size, count = cv2.VideoWriter(), (0, 0), 0

    def write(picture: np.ndarray) -> None:
        nonlocal size, count
        if not count:
            size = (-(-picture.shape[1] // 2) * 2, -(-picture.shape[0] // 2) * 2)
            # With more digits, the rate would not fit the codec's 16-bit time base.
            rate = float(f"{np.clip(fps, 0.01, 1000):.4g}")
            codec = cv2.VideoWriter.fourcc(*"mp4v")
            writer.open(os.fsencode(path.absolute()), cv2.CAP_FFMPEG, codec, rate, size)  # type: ignore[call-overload]
        writer.write(cv2.cvtColor(cv2.resize(picture, size), cv2.COLOR_RGB2BGR))
        count += 1

    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        yield write
    finally:
        writer.release()
    # OpenCV reports no failed write. The index comes last, so a file that has it all is whole.
    if count and (claimed_length(path) != count or _lacks_its_end(path)):
        raise RunError(
            f"Could not write {path}. Free some space or mend the permissions, then run the same "
            "command again."
        )


def claimed_length(path: Path) -> int:
    """``Video.length``, or 0 for a file that does not open."""
    try:
        return Video(path).length
    except InputError:
        return 0


@contextmanager
def _capture(path: Path) -> Iterator[cv2.VideoCapture]:
    # Given a name, FFmpeg would read a colon as a protocol and %d as a series of files.
    try:
        file = path.open("rb")
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Restore the file.") from error
    with file:
        with _no_warnings():
            capture = cv2.VideoCapture(file, cv2.CAP_FFMPEG, [])  # type: ignore[call-overload]
        try:
            if not capture.isOpened():
                raise _undecodable(path)
            capture.set(cv2.CAP_PROP_ORIENTATION_AUTO, 1)
            yield capture
        finally:
            capture.release()


@contextmanager
def _no_warnings() -> Iterator[None]:
    """OpenCV prints a misleading one for each file that does not open."""
    level = cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_ERROR)
    try:
        yield
    finally:
        cv2.utils.logging.setLogLevel(level)


def _undecodable(path: Path) -> InputError:
    return InputError(
        f"{path} is a video of which no frame can be decoded: it is cut off, or its codec is not "
        "one that OpenCV has. Restore it, or convert it to H.264."
    )


def _lacks_its_end(path: Path) -> bool:
    """Whether a file is shorter than its container says, or ends in zeros as a download may."""
    size = path.stat().st_size
    with path.open("rb") as file:
        if any(end > size for end in _declared_ends(file)):
            return True
        file.seek(max(0, size - 1024))
        return not any(file.read())


def _declared_ends(file: BinaryIO) -> Iterator[int]:
    """Where the top-level parts of an AVI, Matroska or MP4 file end, as far as they say."""
    end = 0
    while True:
        file.seek(end)
        head = file.read(16).ljust(16, b"\0")
        if head[:4] == b"RIFF":
            start, bits, size = 8, 32, int.from_bytes(head[4:8], "little")
        elif head[:4] in MATROSKA_PARTS:
            # The leading zeros of a size count its further bytes.
            width = 9 - head[4].bit_length()
            start, bits = 4 + width, 7 * width
            size = int.from_bytes(head[4:start]) % 2**bits
        elif head[4:8] in MP4_BOXES:
            wide = int.from_bytes(head[:4]) == 1
            start, bits, size = 0, 64, int.from_bytes(head[8:] if wide else head[:4])
        else:
            return
        # A file that was written as a stream leaves its size open.
        if size in (0, 2**bits - 1):
            return
        yield (end := end + start + size)
