"""The inputs from which references.json was computed."""

import itertools

import cv2
import numpy as np
import torch

from tests.references import normal

CASIA_TYPES = [*(f"nm-0{n}" for n in range(1, 7)), "bg-01", "bg-02", "cl-01", "cl-02"]
CCPG_TYPES = ["U0_D0", "U0_D0_BG", "U0_D3", "U1_D0", "U1_D1", "U2_D2", "U3_D3"]
SUSTECH_TYPES = ["00-nm", "01-nm", "01-bg-cl", "02-cr-nt", "02-ub", "03-uf-bg", "04-oc"]
ANGLES = ["000", "090", "180"]
LAYOUTS = {
    "casia_b": (CASIA_TYPES, ANGLES),
    "oumvlp": (["00", "01"], ANGLES),
    "gait3d": (["camid1_videoid1", "camid2_videoid1"], ["seq0", "seq1"]),
    "grew": (["01", "02"], ["a"]),
    "ccpg": (CCPG_TYPES, ["01_0", "01_1", "02_0", "03_0"]),
    "sustech1k": (SUSTECH_TYPES, ["000", "000-far", "090"]),
}


def scored_set(name):
    """Keys, embeddings and listed probes. A fifth is missing, and with it some mates."""
    keys = np.array(list(itertools.product((f"{n:03d}" for n in range(1, 41)), *LAYOUTS[name])))
    keys = keys[np.random.RandomState(0).rand(len(keys)) > 0.2]
    subjects = keys[:, 0].astype(int)
    listed = ["-".join(key) for key in keys[(subjects == 7) | (np.arange(len(keys)) % 4 == 0)]]
    return keys, normal(1, 41, 3, 4)[subjects] + 0.9 * normal(2, len(keys), 3, 4), listed


def loss_inputs():
    labels = torch.arange(12) % 4
    return 0.1 * normal(3, 12, 3, 5), labels


def clips():
    return (normal(4, 2, 7, 64, 44) > 0.5).float()


def raw_frames():
    draws = np.random.RandomState(5)
    for _ in range(6):
        corners = draws.randint(20, 100, (7, 2)) + np.array([draws.randint(-20, 120), 0])
        yield cv2.fillPoly(np.zeros((130, 200), np.uint8), [corners], 255)
