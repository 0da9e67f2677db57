"""What an exported model's client must do to an image, as numbers and in words."""

from collections.abc import Callable
from typing import Any

from lit_tasks.core.io.images import height_and_width
from lit_tasks.core.module import TaskModule
from lit_tasks.face.alignment import SIDE, TEMPLATE
from lit_tasks.gait import preprocessing as silhouettes
from lit_tasks.pose.preprocessing import Framing
from lit_tasks.pose.views import BODY_PER_HULL, SURE_SHARE, ZOOMS

READ = "Read the image as uint8 RGB, upright by its EXIF tag."
RESIZE = "Resize it to size, with cv2.INTER_AREA if it loses rows, and else cv2.INTER_LINEAR."
WARPS = {
    "udp": "scale = (size - 1) / extent, and middle = (size - 1) / 2.",
    "hrnet": "scale = size / extent, and middle = size / 2.",
    "transpose": "scale = (size[0] - 1) / (extent[0] - 1), and middle = (size - 1 + scale) / 2.",
}


def input_steps(module: TaskModule) -> dict[str, Any]:
    """The ``steps``, and the values that they name. ``size`` is width and height, as in OpenCV."""
    return STEPS[module.task](module.preprocessing)


def _classification(settings: Any) -> dict[str, Any]:
    channels = settings.get("channels", 3)
    return {
        "size": height_and_width(settings["size"])[::-1],
        "channels": channels,
        "crop": settings.get("eval_crop", 1.0),
        "steps": [
            READ,
            "Take window = round(size * crop * min(the image's size / size)).",
            "Cut out that window, from the corner (the image's size - window) // 2.",
            RESIZE,
            *["Make it grey, with cv2.COLOR_RGB2GRAY."] * (channels == 1),
        ],
    }


def _face(settings: Any) -> dict[str, Any]:
    return {
        "size": height_and_width(settings["size"])[::-1],
        "template": TEMPLATE.tolist(),
        "steps": [
            READ,
            f"Unless it is an aligned face already, warp it to {SIDE} x {SIDE}, by the "
            "least-squares similarity that takes the eyes, the nose and the mouth's corners to "
            "template.",
            RESIZE,
        ],
    }


def _gait(settings: Any) -> dict[str, Any]:
    height, specks = settings["frame_size"], settings.get("remove_specks", False)
    rows, columns = (round(1 / gap) for gap in silhouettes.GAPS)
    cleaning = (
        f"Group the pixels that join when it is dilated by round(its height / {2 * rows}) rows and "
        f"round(its height / {2 * columns}) columns each way. Keep the groups with over "
        f"{silhouettes.MAX_SPECK_SHARE} of the largest one's pixels."
    )
    return {
        "size": (silhouettes.cut_width(height), height),
        "remove_specks": specks,
        "max_frames": settings.get("max_frames"),
        "steps": [
            "Read each frame as uint8 grey, with the figure 255 on 0.",
            *[cleaning] * specks,
            f"Leave it out unless its sum is over {silhouettes.MIN_PIXEL_SUM}.",
            "Cut off the empty rows above and below the figure.",
            "Resize it with cv2.INTER_CUBIC to size[1] rows, and int(size[1] * (columns / rows)) "
            "columns.",
            "Find the first column at which the running sum is over half of the whole.",
            "Cut out size[0] columns, of which size[0] // 2 lie before that one. Pad with 0.",
            "Stack the frames in order, up to max_frames if that is set.",
        ],
    }


def _pose(settings: Any) -> dict[str, Any]:
    framing = Framing.of(settings)
    whole = settings.get("whole_frames", False)
    shrinking = (
        "If step = int(0.5 / scale[0]) is over 1, warp from the means of step x step pixels."
    )
    zooming = (
        f"Repeat that {ZOOMS} more times, each with a box round the last points whose confidence "
        f"is at least {SURE_SHARE} of the highest. Its sides are {BODY_PER_HULL} times theirs, "
        "and at least smallest_subject times the image's longer side."
    )
    return {
        "size": framing.size[::-1],
        "padding": framing.padding,
        "convention": framing.convention,
        "whole_frames": whole,
        "smallest_subject": settings.get("smallest_subject", 0.0),
        "steps": [
            "Read the image as uint8 RGB, as it is stored."
            if settings.get("exif") == "stored"
            else READ,
            "Start with a box in the image's middle, whose sides are the image's over padding."
            if whole
            else "Take the subject's box.",
            "Take extent = size * max(the box's sides / size) * padding.",
            f"Take {WARPS[framing.convention]}",
            "Warp to size with cv2.warpAffine, cv2.INTER_LINEAR and a black border, so that a "
            "point goes to (point - the box's centre) * scale + middle.",
            *[shrinking] * whole,
            "Run the model, and take its points back through that warp.",
            *[zooming] * whole,
        ],
    }


STEPS: dict[str, Callable[[Any], dict[str, Any]]] = {
    "classification": _classification,
    "face": _face,
    "gait": _gait,
    "pose": _pose,
}
