"""Verification pairs for faces that come with identities and no pair list."""

import numpy as np

from lit_tasks.core.errors import InputError

MAX_PAIRS_OF_A_KIND = 3000
MAX_SHARE_HELD_OUT = 500


def draw_pairs(labels: np.ndarray) -> np.ndarray:
    """Rows ``(first, second, same)`` of indices, same and different in turn, on a fixed seed."""
    rng = np.random.default_rng(0)
    order = np.argsort(labels, kind="stable")
    _, starts, counts = np.unique(labels[order], return_index=True, return_counts=True)
    start, count = np.repeat(starts, counts), np.repeat(counts, counts)
    with_mate = np.flatnonzero(count > 1)
    if len(counts) < 2 or not len(with_mate):
        raise InputError(
            "Verification needs at least two identities, one of them with two images. "
            "Add images to the validation split."
        )
    first = rng.choice(with_mate, MAX_PAIRS_OF_A_KIND)
    start, count = start[first], count[first]
    mate = start + (first - start + rng.integers(1, count)) % count
    stranger = (start + count + rng.integers(len(labels) - count)) % len(labels)
    same = np.stack([order[first], order[mate], np.ones_like(first)], axis=1)
    different = np.stack([order[first], order[stranger], np.zeros_like(first)], axis=1)
    # A repeated pair would let one fold's threshold be chosen on its own samples.
    same, different = _distinct(same), _distinct(different)
    kept = min(len(same), len(different))
    return np.stack([same[:kept], different[:kept]], axis=1).reshape(-1, 3)


def choose_held_out(labels: np.ndarray, wanted: float) -> np.ndarray:
    """A mask ``[identities]`` of a number or a share of those with two images, on a fixed seed."""
    counts = np.bincount(labels)
    eligible = np.flatnonzero(counts > 1)
    count = (
        min(max(2, round(wanted * len(counts))), MAX_SHARE_HELD_OUT) if wanted < 1 else int(wanted)
    )
    if wanted < 0 or not 2 <= count <= min(len(eligible), len(counts) - 2):
        raise InputError(
            f"val_identities is {wanted:g}, but there are {len(counts)} identities, "
            f"{len(eligible)} of them with two images. Validation and training need two each. "
            "Change it, or add images."
        )
    chosen = np.random.default_rng(0).choice(eligible, count, replace=False)
    return np.isin(np.arange(len(counts)), chosen)


def _distinct(pairs: np.ndarray) -> np.ndarray:
    _, first_seen = np.unique(np.sort(pairs[:, :2]), axis=0, return_index=True)
    return pairs[np.sort(first_seen)]
