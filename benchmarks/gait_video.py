"""Rank-1 from videos, against rank-1 from the silhouettes that they were painted from.

    python -m benchmarks.gait_video CHECKPOINT CASIA_A BACKGROUND_VIDEO --output FOLDER

Each walk of the people that the checkpoint was not trained on is painted over a part of a real
scene: in textured clothes of its own, with a shadow, drifting light and sensor noise, as MPEG-4.
The walker is there from the first frame, and the scene is empty for the last half second. In a
third of the probes, one of the training people crosses the scene too, the other way.
"""

import argparse
from pathlib import Path

import cv2
import numpy as np
import torch

from lit_tasks import inference
from lit_tasks.core.io.video import Video, video_writer
from lit_tasks.gait.evaluation.distances import similarities

FPS, EMPTY_FRAMES, NOISE = 25, 12, 4
GALLERY, SIDE = ("nm-01", "nm-02"), "000"
CROSSED = ("nm-03", SIDE), ("nm-04", "045")


def masks_of(folder):
    return [cv2.imread(str(path), 0) > 127 for path in sorted(folder.glob("*.png"))]


def box_of(mask):
    """Left, top, width and height of nearly all of a mask, with any clutter that it has."""
    rows, columns = np.nonzero(mask)
    (top, bottom), (left, right) = np.percentile([rows, columns], [1, 99], axis=1).T
    return np.array([left, top, right - left + 1, bottom - top + 1])


def outfit(rng):
    """Hair, a face, a striped top, trousers and shoes, with folds. Any colour may be drawn."""
    skin = np.array([224, 172, 140]) * rng.uniform(0.4, 1)
    hair, shoes = rng.uniform(15, 80, (2, 1)) * rng.uniform(0.8, 1.2, (2, 3))
    colours = [hair, skin, rng.uniform(20, 235, 3), rng.uniform(15, 150, 3), shoes]
    cloth = np.repeat(colours, [6, 10, 50, 55, 7], 0)[:, None].repeat(64, 1)
    cloth[16:66] *= 1 + 0.15 * np.sin(np.arange(50) * rng.uniform(0.4, 1.5))[:, None, None]
    return (cloth * cv2.resize(rng.normal(1, 0.12, (24, 12)), (64, 128))[..., None]).astype("f4")


def paint(picture, mask, cloth, sun):
    """Add a walker and its shadow, which ``sun`` shears and flattens onto the ground."""
    if not mask.any():
        return
    (left, top, width, height), size = box_of(mask), mask.shape[::-1]
    alpha, feet, (shear, flat, depth) = mask.astype("f4"), top + height, sun
    ground = np.array([[1, -shear, shear * feet], [0, flat, (1 - flat) * feet]])
    picture *= (
        1 - depth * cv2.GaussianBlur(cv2.warpAffine(alpha, ground, size), (0, 0), 1.5)[..., None]
    )
    scale = height / 128
    place = np.array([[scale, 0, left + width / 2 - 32 * scale], [0, scale, top]])
    dressed = cv2.warpAffine(cloth, place, size, borderMode=cv2.BORDER_REPLICATE)
    picture += cv2.GaussianBlur(alpha, (0, 0), 0.6)[..., None] * (dressed - picture)


def write_walk(path, walkers, scene, rng):
    """``walkers`` are lists of masks, the nearest last."""
    rows, columns = walkers[0][0].shape
    top, left = rng.integers(np.subtract(scene.shape[:2], (rows, columns)) + 1)
    sun = rng.uniform((-0.7, -0.15, 0.2), (0.7, 0.2, 0.45))
    clothes, count = [outfit(rng) for _ in walkers], max(map(len, walkers)) + EMPTY_FRAMES
    cv2.setRNGSeed(int(rng.integers(2**31)))
    with video_writer(path, FPS) as write:
        for number, light in enumerate(np.linspace(*rng.uniform(0.85, 1.1, 2), count).tolist()):
            picture = scene[top : top + rows, left : left + columns].astype("f4")
            for masks, cloth in zip(walkers, clothes, strict=True):
                if number < len(masks):
                    paint(picture, masks[number], cloth, sun)
            noise = cv2.randn(np.empty_like(picture), (0,) * 3, (NOISE,) * 3)
            write((picture * light + noise).clip(0, 255).astype(np.uint8))


def crossing(masks, other):
    """Another's walk, a little further off, and mirrored if it goes the same way."""
    ways = [box_of(walk[-5])[0] > box_of(walk[5])[0] for walk in (masks, other)]
    return [np.roll(mask[:, ::-1] if ways[0] == ways[1] else mask, -8, 0) for mask in other]


def painted_walker(answers, masks):
    """Of the tracks that begin on the scored person, the longest and largest."""

    def begins_on_them(track):
        (left, top, width, height), first = track.box, track.first_frame
        return first < len(masks) and masks[first][top:, left:][:height, :width].mean() > 0.2

    theirs = [one for one in answers if begins_on_them(one.track)]
    return max(theirs, key=lambda one: one.track.silhouettes * one.track.box[3], default=None)


def rank1(embeddings, distance):
    """Over pairs of different views, and of the same, as validation scores. No track is a miss."""
    hits = {True: [], False: []}
    known = {k: e for k, e in embeddings.items() if k[1] in GALLERY and e is not None}
    for view in {key[2] for key in embeddings}:
        keys = [key for key in known if key[2] == view]
        gallery = torch.tensor(np.array([known[key] for key in keys]))
        for key, probe in embeddings.items():
            if key[1] not in GALLERY:
                found = (
                    probe is not None
                    and keys[similarities(torch.tensor(probe[None]), gallery, distance).argmax()]
                )
                hits[key[2] == view].append(bool(found) and found[0] == key[0])
    return np.mean(hits[False]), np.mean(hits[True])


def films(root, people, extras, background, output, seed):
    """Each walk's folder and video. A video that is there already is kept."""
    scene = np.median([frame.image for frame in Video(background).frames(25)], 0)
    folders = [folder for person in people for folder in sorted((root / person).glob("*/*"))]
    for number, folder in enumerate(folders):
        key, rng = folder.parts[-3:], np.random.default_rng([seed, number])
        if not (path := output.joinpath(*key).with_suffix(".mp4")).exists():
            walkers = [masks_of(folder)]
            if key[1:] in CROSSED:
                other = rng.choice([one for one in extras if one != key[0]])
                walkers.insert(0, crossing(walkers[0], masks_of(root / other / "nm-01" / SIDE)))
            write_walk(path, walkers, scene, rng)
        yield folder, path


def measure(checkpoint, root, background, output, people=None, seed=0):
    """Rank-1 across views and within them, from silhouettes and from videos."""
    model = inference.load_predictor(checkpoint, precision="32-true")
    trained = list(model.module.names)
    people = people or sorted(p.name for p in root.iterdir() if p.name not in trained)
    plain, filmed, tracks = {}, {}, 0
    for folder, path in films(root, people, trained, background, output, seed):
        answers = [answer for one in model(path) for answer in one.answers]
        walker, key = painted_walker(answers, masks_of(folder)), folder.parts[-3:]
        plain[key] = model(folder)[0].answers[0].embedding
        filmed[key], tracks = walker and walker.embedding, tracks + len(answers)
    pairs = sum(key[1:] in CROSSED for key in plain)
    missed = [key for key, one in filmed.items() if one is None]
    print(f"{len(plain)} videos, {pairs} with two walkers: {tracks} tracks. Missed: {missed}")
    return [rank1(embeddings, model.module.distance) for embeddings in (plain, filmed)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("checkpoint", "root", "background"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--output", type=Path, required=True)
    parser.add_argument("--people", nargs="+", help="others to score, such as to tune on")
    parser.add_argument("--seed", type=int, default=0)
    scores = measure(**vars(parser.parse_args()))
    for name, (across, within) in zip(("silhouettes", "videos"), scores, strict=True):
        print(f"{name:12} rank-1 across views {across:.3f}, within a view {within:.3f}")


if __name__ == "__main__":
    main()
