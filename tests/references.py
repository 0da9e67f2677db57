"""Seeded inputs, and the numbers that other programs computed from them.

``RandomState`` is used because NumPy has frozen its streams.
"""

import json
import math
import zlib
from pathlib import Path

import numpy as np
import torch


def numbers(task, program):
    return json.loads((Path(__file__).parent / task / "references.json").read_text())[program]


def normal(seed, *shape):
    return torch.from_numpy(np.random.RandomState(seed).randn(*shape)).float()


def seeded_weights(state):
    """Weights and running statistics that depend only on their names and shapes."""
    weights = {}
    for name, tensor in state.items():
        seed = zlib.crc32(name.encode())
        # A long tensor repeats a short draw, which is quicker.
        draws = normal(seed, min(tensor.numel(), 10_007))
        draws = draws.repeat(-(-tensor.numel() // len(draws)))[: tensor.numel()].view(tensor.shape)
        if not tensor.is_floating_point():
            weights[name] = torch.zeros_like(tensor, device="cpu")
        elif tensor.ndim > 1:
            weights[name] = 0.7 * draws / math.sqrt(tensor[0].numel())
        else:
            weights[name] = 0.1 * draws + 0.8 * name.endswith(("running_var", "weight", ".p"))
    return weights


def digest_of(values, count=8):
    """A few random projections, which change if any of the values does."""
    flat = values.detach().double().flatten()
    return (normal(0, count, len(flat)).double() @ flat / math.sqrt(len(flat))).tolist()


def assert_digest(values, expected, tolerance=1e-4):
    scale = np.abs(expected).max()
    np.testing.assert_allclose(digest_of(values), expected, rtol=0, atol=tolerance * scale)
