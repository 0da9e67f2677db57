"""Small generated videos."""

import struct
from pathlib import Path

import cv2
import numpy as np

from lit_tasks.core.io.video import Video

CODECS = {".mp4": "mp4v", ".avi": "MJPG", ".mkv": "mp4v"}


def write_video(name, images, fps=10):
    """Through a plain name, since OpenCV reads meanings into others."""
    path, images = Path(name), list(images)
    plain = f"plain{path.suffix.lower()}"
    codec = cv2.VideoWriter.fourcc(*CODECS[path.suffix.lower()])
    writer = cv2.VideoWriter(plain, cv2.CAP_FFMPEG, codec, fps, images[0].shape[1::-1])
    for image in images:
        writer.write(np.ascontiguousarray(image[..., ::-1]))
    writer.release()
    path.parent.mkdir(parents=True, exist_ok=True)
    return Path(plain).rename(path)


def counting(count, size=(48, 64)):
    """Frames whose top left quarter is red, and whose green is eight times their number."""
    for number in range(count):
        image = np.zeros((*size, 3), np.uint8)
        image[: size[0] // 2, : size[1] // 2, 0], image[..., 1] = 255, 8 * number % 256
        yield image


def images_of(path):
    return [frame.image for frame in Video(Path(path)).frames()]


def cut_off(path, fill=b""):
    whole = path.read_bytes()
    path.write_bytes(whole[: len(whole) * 3 // 4] + fill * (len(whole) // 4 + 1))
    return path


def patch_box(path, kind, offset, *numbers):
    """Overwrite 32-bit numbers in an MP4 box, at an offset from the end of its name."""
    data = bytearray(path.read_bytes())
    struct.pack_into(f">{len(numbers)}i", data, data.rindex(kind) + 4 + offset, *numbers)
    path.write_bytes(data)
