"""The data that the runs in ``runs/`` were started on. It must stay the same, pixel for pixel."""

import json
from pathlib import Path

import numpy as np
from PIL import Image

RELEASED = Path(__file__).parent


def _write(path, pixels):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels.astype(np.uint8)).save(path)


def _pattern(number):
    return (np.arange(32 * 32 * 3).reshape(32, 32, 3) * (2 * number + 7) // 5 + 31 * number) % 251


def _folders(root, names, each, first=0):
    for row, name in enumerate(names):
        for n in range(each):
            _write(root / name / f"{n}.png", _pattern(first + row * each + n))


def classification(root):
    _folders(root, ["ash", "birch", "cedar"], 10)


def classification_with_test(root):
    _folders(root / "train", ["ash", "birch", "cedar"], 8)
    _folders(root / "test", ["ash", "birch", "cedar"], 2, first=50)


def face(root):
    _folders(root, [f"p{n}" for n in range(8)], 4)


def face_with_pairs(root):
    face(root)
    lines = [f"p0/{n}.png p0/3.png 1\np0/{n}.png p1/{n}.png 0\n" for n in range(3)]
    (root / "pairs.txt").write_text("".join(lines))


def pose(root):
    _folders(root, ["images"], 30)
    names = ["paw2LF", "leftear", "rightear", "paw3RF"]
    images = [{"id": n, "file_name": f"{n}.png", "width": 32, "height": 32} for n in range(30)]
    annotations = [
        {
            "id": n,
            "image_id": n,
            "category_id": 1,
            "keypoints": [v for k in range(4) for v in (4 + (n + 7 * k) % 23, 4 + 6 * k, 2)],
        }
        for n in range(30)
    ]
    categories = [{"id": 1, "name": "mouse", "keypoints": names}]
    document = {"images": images, "annotations": annotations, "categories": categories}
    (root / "labels.json").write_text(json.dumps(document))


def gait(root):
    """Raw frames, each with a speck. ``gait_store/`` was prepared from them."""
    for number, (subject, kind, view, frame) in enumerate(np.ndindex(8, 2, 2, 3)):
        mask = np.zeros((48, 32))
        mask[14:44, 12 : 16 + subject] = mask[20 + number % 9 : 34, 6 + view : 22 + frame] = 255
        mask[1, 3] = 255
        _write(root / f"s{subject}/nm-0{kind}/{view}/{frame}.png", mask)
