"""Small label files and their pictures, in the working folder."""

from pathlib import Path

import numpy as np

from lit_tasks.core.io.images import write_image


def write(path, *lines):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text("".join(f"{line}\n" for line in lines))


def photos(*paths, size=(40, 80)):
    for path in paths:
        write_image(Path(path), np.zeros((*size, 3), np.uint8))


def poses_of(data, split="train"):
    """Each pose's image, and its points with None for those that are not labelled."""
    labels = data.split(split).annotations
    poses = labels.poses
    return [
        (labels.photos.paths.name(image), [xy if v else None for xy, v in zip(*pose, strict=True)])
        for image, *pose in zip(
            poses.boxes.images, poses.keypoints.round(2).tolist(), poses.visible, strict=True
        )
    ]
