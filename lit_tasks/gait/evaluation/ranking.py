"""From distances ``[probes, gallery]`` to where each probe's mates are ranked.

``mates`` is a mask of that shape. Sequences that do not count have an infinite distance.
"""

import torch
from torch import Tensor

NO_MATE = 0


def first_mate_ranks(distances: Tensor, mates: Tensor) -> Tensor:
    """Each probe's rank from 1 of its nearest mate, or ``NO_MATE``. A tie goes to the stranger."""
    nearest = distances.where(mates, torch.inf).amin(1, keepdim=True)
    ranks = 1 + ((distances <= nearest) & ~mates).sum(1)
    return ranks.where(nearest[:, 0].isfinite(), NO_MATE)


def nearest_matches(distances: Tensor, mates: Tensor, subjects: Tensor) -> dict[str, Tensor]:
    """Each probe's nearest sequence, and how clear that is. ``subjects`` is ``[gallery]``."""
    mate, stranger = (distances.where(kind, torch.inf).min(1) for kind in (mates, ~mates))
    correct = mate.values < stranger.values
    match, distance = (
        mate.indices.where(correct, stranger.indices),
        mate.values.minimum(stranger.values),
    )
    runner_up = distances.where(subjects != subjects[match, None], torch.inf).amin(1)
    return {
        "confidence": runner_up - distance,
        "error": (mate.values - stranger.values).where(mate.values.isfinite(), torch.nan),
        "correct": correct,
        "distance": distance,
        "nearest_file": match,
    }


def precisions(distances: Tensor, mates: Tensor) -> tuple[Tensor, Tensor]:
    """Each probe's average precision, and its precision at the last mate; NaN without a mate."""
    mates = mates & distances.isfinite()
    counts = mates.sum(1, keepdim=True)
    # Only the mates are sorted, and each stranger is then placed among them.
    sorted_mates = (
        distances.where(mates, torch.inf).topk(max(1, int(counts.max())), largest=False).values
    )
    places = torch.searchsorted(sorted_mates, distances.contiguous())
    between = distances.new_zeros(len(distances), sorted_mates.shape[1] + 1)
    strangers_before = between.scatter_add_(1, places, (~mates).to(between.dtype)).cumsum(1)[:, :-1]
    found = torch.arange(1, sorted_mates.shape[1] + 1, device=distances.device)
    precision = found / (found + strangers_before)
    average = (precision * (found <= counts)).sum(1) / counts[:, 0]
    return average, (precision * (found == counts)).sum(1).where(counts[:, 0] > 0, torch.nan)
