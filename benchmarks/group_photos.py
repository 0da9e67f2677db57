"""Whether faces that are pasted small into 12 MP pictures are found, and named as they are alone.

    python -m benchmarks.group_photos CHECKPOINT LFW_FOLDER --widths 150 250

People that the checkpoint was trained on are left out. The gallery has up to five photos each of
half the people who have two or more. One further photo of each of them, and one of each stranger,
is pasted into JPEG pictures at each width. A face takes about 0.4 of its photo's width.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np

from lit_tasks import inference
from lit_tasks.core.gallery import UNKNOWN
from lit_tasks.core.io.decoding import read_image
from lit_tasks.core.io.drawing import mottled
from lit_tasks.core.io.images import resize, write_image
from lit_tasks.face.detector import main_face

HEIGHT, WIDTH, CELL = 3000, 4000, 500
CORNERS = [(x + 100, y + 100) for y in range(0, HEIGHT, CELL) for x in range(0, WIDTH, CELL)]


def split(folder, trained, gallery, count):
    """Link the gallery's photos, and give a probe for each person, known and strange in turn."""
    people = [sorted(p.glob("*.jpg")) for p in sorted(folder.iterdir()) if p.name not in trained]
    people = [photos for photos in people if len(photos) > 1][:count]
    for photo in (photo for photos in people[::2] for photo in photos[1:6]):
        (gallery / photo.parent.name).mkdir(parents=True, exist_ok=True)
        (gallery / photo.parent.name / photo.name).symlink_to(photo.resolve())
    return [photos[0] for photos in people]


def in_groups(model, probes, alone, width, path):
    """The face that is found where each probe's own was pasted, or None."""
    rng = np.random.default_rng(0)
    for first in range(0, len(probes), len(CORNERS)):
        picture, centres = mottled(HEIGHT, WIDTH, rng), []
        for (x, y), probe, face in zip(CORNERS, probes[first:], alone[first:], strict=False):
            photo = read_image(probe)
            picture[y : y + width, x : x + width] = resize(photo, (width, width))
            centres.append(centre_of(face) * width / len(photo) + (x, y))
        write_image(path, picture)
        faces = model(path)[0].answers
        for centre in centres:
            yield next((f for f in faces if np.hypot(*(centre_of(f) - centre)) < width / 8), None)


def centre_of(face):
    return face.box[:2] + face.box[2:] / 2


def measure(module, folder, widths, count):
    """For each width the shares found, named as alone, and with the same nearest person.

    ``named_right`` is the share of known people who get their own name.
    """
    with tempfile.TemporaryDirectory() as temporary:
        gallery = Path(temporary, "gallery")
        probes = split(folder, set(module.names or ()), gallery, count)
        model = inference.load_predictor(module, gallery=gallery)
        alone = [main_face(one.answers, read_image(one.path)) for one in model(probes)]

        def shares(faces):
            pairs = [(one, own) for one, own in zip(faces, alone, strict=True) if one]
            nearest = [Path(a.nearest).parent == Path(b.nearest).parent for a, b in pairs]
            names = [face.identity if face else UNKNOWN for face in faces]
            right = [name == probe.parent.name for name, probe in zip(names, probes, strict=True)]
            return {
                "found": len(pairs) / len(faces),
                "same_name": sum(a.identity == b.identity for a, b in pairs) / len(faces),
                "same_nearest": sum(nearest) / len(faces),
                "named_right": float(np.mean(right[::2])),
            }

        path = Path(temporary, "group.jpg")
        grouped = {w: shares([*in_groups(model, probes, alone, w, path)]) for w in widths}
        return {"alone": shares(alone)} | grouped


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoint")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--widths", type=int, nargs="+", default=[100, 150, 250])
    parser.add_argument("--people", type=int, default=384)
    args = parser.parse_args()
    found = measure(inference.load(args.checkpoint), args.folder, args.widths, args.people)
    for width, shares in found.items():
        print(f"{width:>5}", *(f"{name} {share:.1%}" for name, share in shares.items()), sep="  ")


if __name__ == "__main__":
    main()
