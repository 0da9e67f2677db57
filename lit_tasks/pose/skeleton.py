"""What follows from a skeleton's keypoint names: mirror pairs, OKS sigmas, and whose it is."""

import re
from collections.abc import Sequence
from itertools import pairwise

from lit_tasks.core.errors import InputError, some_of
from lit_tasks.pose import whole_body

DEFAULT_SIGMA = 0.05
COCO_SIGMAS = {"nose": 0.026} | {
    f"{side}_{part}": sigma
    for part, sigma in {
        "eye": 0.025,
        "ear": 0.035,
        "shoulder": 0.079,
        "elbow": 0.072,
        "wrist": 0.062,
        "hip": 0.107,
        "knee": 0.087,
        "ankle": 0.089,
    }.items()
    for side in ("left", "right")
}
COCO_EDGES = [
    edge
    for chain in ((3, 1, 0, 2, 4), (9, 7, 5, 6, 8, 10), (15, 13, 11, 12, 14, 16), (5, 11), (6, 12))
    for edge in pairwise(chain)
]
WHOLE_BODY_SIGMAS = COCO_SIGMAS | whole_body.SIGMAS
SIDE_WORD = re.compile(r"left|right|(?<![a-z])[lr](?![a-z])")
LOWER_BODY = re.compile("pelvis|hip|leg|knee|ankle|foot|heel|toe")
# A quadruped's left fore is LF or FL, and its right hind RH, HR, RB or BR.
SIDE_CODE = re.compile(r"(?<![a-z])([lr][fhb]|[fhb][lr])(?![a-z])")
PAIRED_PART = re.compile(
    r"paw|wing|claw|hoof|antenna|whisker|shoulder|elbow|wrist|hand|finger|thumb|knee|ankle|foot"
    r"|heel|toe|hip.?\d|(?<![a-z])(fore|hind|front|back)?(ear|eye|fin|leg|arm|limb)(?![a-z])"
)
MIDLINE = re.compile("mid|cent|between")
PERSON = re.compile(
    "person|people|human|pedestrian|player|athlete|child|infant|worker|(?<![a-z])(wo)?m[ae]n(?![a-z])"
)
ANIMAL_PART = re.compile("tail|paw|hoof|snout|wither|whisker|wing|beak|claw|fetlock|hock")
# As they are abbreviated too.
HUMAN_JOINTS = ("sho", "elb", "wri", "hip", "kne", "ank")
OTHER_SIDE = {"left": "right", "right": "left", "l": "r", "r": "l"}


def numbered_names(count: int) -> list[str]:
    """For labels that name no keypoints."""
    return [f"point_{number}" for number in range(count)]


def is_human(names: Sequence[str], categories: Sequence[str]) -> bool:
    """Whether keypoints are those of a person's body.

    A macaque's have the very same names, so any categories must be people too.
    """
    words = " ".join(names).lower()
    has_limbs = sum(joint in words for joint in HUMAN_JOINTS) >= 3
    of_people = all(PERSON.search(category.lower()) for category in categories)
    return has_limbs and of_people and not ANIMAL_PART.search(words)


def oks_sigmas(
    sigmas: float | Sequence[float] | None, count: int, names: Sequence[str] | None = None
) -> list[float]:
    """One sigma per keypoint: the given ones, else COCO's if the names are COCO's, else 0.05."""
    if sigmas is None:
        plain = [re.sub(r"[ -]", "_", name.strip().lower()) for name in names or ()]
        if sorted(plain) in (sorted(COCO_SIGMAS), sorted(WHOLE_BODY_SIGMAS)):
            return [WHOLE_BODY_SIGMAS[name] for name in plain]
        sigmas = DEFAULT_SIGMA
    values = [sigmas] * count if isinstance(sigmas, int | float) else list(sigmas)
    if len(values) != count or min(values) <= 0:
        raise InputError(f"sigmas is {sigmas}. Give one positive number, or {count} of them.")
    return values


def upper_body_mask(names: Sequence[str], upper: Sequence[str] | None) -> list[bool]:
    """Which keypoints are in the upper half: the given ones, else all but hips, legs and feet."""
    mask = [name in upper if upper else not LOWER_BODY.search(name.lower()) for name in names]
    if not set(upper or ()) <= set(names) or all(mask) or not any(mask):
        raise InputError(
            f"half_body needs two halves. Set data.upper_body to some of: {', '.join(names)}."
        )
    return mask


def mirror_order(names: Sequence[str], pairs: Sequence[Sequence[str]] | None) -> list[int] | None:
    """Where each keypoint's label comes from in a mirrored image, or None if that is unknown.

    Args:
        names: The keypoints.
        pairs: The names that swap. By default those that differ in left/right or l/r; then the
            order is unknown if no name has a side, or one seems to be without its partner.
    """
    order = list(range(len(names)))
    if pairs is not None:
        swapped = [name for pair in pairs for name in pair]
        if not set(swapped) <= set(names) or len(set(swapped)) != 2 * len(pairs):
            raise InputError(
                f"flip_pairs is {pairs}. Give pairs of these names, each at most once: "
                f"{', '.join(names)}."
            )
        for first, second in ((names.index(a), names.index(b)) for a, b in pairs):
            order[first], order[second] = second, first
        return order
    if list(names) == list(WHOLE_BODY_SIGMAS):
        return [names.index(whole_body.mirrored(name)) for name in names]
    # Words are parted first, so that LShoulder has a side.
    plain = [
        re.sub(r"(?<=.)(?=[A-Z][a-z])|(?<=[a-z])(?=[A-Z])", "_", n.strip()).lower() for n in names
    ]
    mirrored = [SIDE_WORD.sub(lambda side: OTHER_SIDE[side[0]], name) for name in plain]
    if mirrored == plain or set(mirrored) != set(plain) or len(set(plain)) < len(plain):
        return None
    # Names such as LF_paw, or paw1 and paw2, have a side too, and must not be left unswapped.
    sideless = [name for name, other in zip(plain, mirrored, strict=True) if name == other]
    twins = len({re.sub("[lr]", "?", name) for name in sideless}) < len(sideless)
    if twins or any(map(_has_a_side, sideless)):
        return None
    return [plain.index(name) for name in mirrored]


def _has_a_side(name: str) -> bool:
    return bool(SIDE_CODE.search(name) or (PAIRED_PART.search(name) and not MIDLINE.search(name)))


def describe_mirroring(names: Sequence[str], order: Sequence[int] | None) -> str:
    if order is None:
        return "Not mirroring: the names do not show what swaps. Set data.flip_pairs."
    middle = [name for place, name in enumerate(names) if order[place] == place]
    pairs = (len(names) - len(middle)) // 2
    return f"Mirroring swaps {pairs} pairs, and leaves: {some_of(middle, 30) or 'none'}."
