"""The inputs from which references.json was computed."""

import numpy as np
import torch

from tests.references import normal


def head_inputs():
    """Embeddings near their centres, of which 0 and 1 are nearly the same person."""
    centres, labels = normal(0, 37, 16) * 0.1, torch.arange(12) * 5 % 9
    centres[1] = centres[0] + 0.3 * centres[1]
    return (
        (centres[labels] * 10 + normal(1, 12, 16)) * torch.linspace(1, 9, 12)[:, None],
        centres,
        labels,
    )


def pair_embeddings():
    """6,000 pairs, as rows 2i and 2i + 1, and whether each is of one person."""
    same = np.arange(6000) // 300 % 2 == 0
    first, noise = normal(2, 6000, 24), normal(3, 6000, 24)
    second = noise + first * torch.from_numpy(same)[:, None]
    return torch.stack([first, second], 1).flatten(0, 1), same


def template_inputs():
    """Embeddings, with their templates, media and detector scores; and all pairs of templates."""
    draws = np.random.RandomState(4)
    templates = draws.permutation(np.arange(3000) % 600)
    embeddings = normal(5, 200, 16)[templates // 3] + 1.5 * normal(6, 3000, 16)
    first, second = np.triu_indices(600, 1)
    pairs = np.column_stack([first * 7 + 3, second * 7 + 3, first // 3 == second // 3])
    return (
        embeddings,
        templates * 7 + 3,
        draws.randint(3, size=3000),
        draws.rand(3000).round(3),
        pairs,
    )


def photo_and_landmarks():
    rows, columns = np.mgrid[:150, :130]
    photo = 127 + 120 * np.sin(np.dstack([rows / 9, columns / 7, (rows + columns) / 11]))
    return photo.astype(np.uint8), np.array([[40, 61], [85, 50], [70, 82], [55, 110], [93, 99.5]])
