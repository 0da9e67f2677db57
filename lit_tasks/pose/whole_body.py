"""The 116 points that COCO-WholeBody adds to COCO's 17, with the sigmas of its authors."""

from itertools import pairwise

SIDES = ("left", "right")
FOOT = ("big_toe", "small_toe", "heel")
FINGERS = ("thumb", "forefinger", "middle_finger", "ring_finger", "pinky_finger")
HAND = ["hand_root", *(f"{finger}{joint}" for finger in FINGERS for joint in (1, 2, 3, 4))]
PARTS = {
    "foot": [f"{side}_{point}" for side in SIDES for point in FOOT],
    "face": [f"face_{number}" for number in range(68)],
    **{f"{side}hand": [f"{side}_{point}" for point in HAND] for side in SIDES},
}
"""The points of each ``<part>_kpts`` field, in order."""
THOUSANDTHS = (
    *(68, 66, 66, 92, 94, 94),
    *(42, 43, 44, 43, 40, 35, 31, 25, 20, 23, 29, 32, 37, 38, 43, 41, 45),
    *(13, 12, 11, 11, 12, 12, 11, 11, 13, 15, 9, 7, 7, 7, 12, 9, 8, 16, 10),
    *(17, 11, 9, 11, 9, 7, 13, 8, 11, 12, 10, 34),
    *(8, 8, 9, 8, 8, 7, 10, 8, 9, 9, 9, 7, 7, 8, 11, 8, 8, 8, 10, 8),
    *(29, 22, 35, 37, 47, 26, 25, 24, 35, 18, 24, 22, 26, 17, 21, 21, 32, 20, 19, 22, 31) * 2,
)
NAMES = [name for names in PARTS.values() for name in names]
SIGMAS = {name: value / 1000 for name, value in zip(NAMES, THOUSANDTHS, strict=True)}
CHAINS = [
    *(("ankle", point) for point in FOOT),
    *(("wrist", "hand_root", *HAND[first : first + 4]) for first in range(1, len(HAND), 4)),
]
EDGES = sorted({(f"{s}_{a}", f"{s}_{b}") for s in SIDES for c in CHAINS for a, b in pairwise(c)})
# A mirror reverses each of these runs: the jaw, brows, nostrils, eyelids and lips.
FACE_RUNS = [
    range(17),
    range(17, 27),
    range(31, 36),
    (36, 37, 38, 39, 42, 43, 44, 45),
    (40, 41, 46, 47),
    range(48, 55),
    range(55, 60),
    range(60, 65),
    range(65, 68),
]
FACE_PARTNERS = {
    f"face_{a}": f"face_{b}" for run in FACE_RUNS for a, b in zip(run, run[::-1], strict=True)
}


def mirrored(name: str) -> str:
    """The partner of any of the 133 points."""
    side, _, point = name.partition("_")
    if side in SIDES:
        return f"{SIDES[side == 'left']}_{point}"
    return FACE_PARTNERS.get(name, name)
