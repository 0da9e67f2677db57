"""OpenGait's checkpoints, as state dicts of ``GaitRecognition``."""

import re
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

GL_STAGES = {"A0": 0, "A1": 1, "B2": 2}
Replacement = str | Callable[[re.Match[str]], str]
# Each is applied in turn to every name.
RENAMES: list[tuple[str, Replacement]] = [
    (r"\.forward_block|\.conv(3d)?(?=\.weight)", ""),
    (r"^(FCs|Head0?)\.fc_bin", "net.part_weights"),
    (r"^(BNNecks|Head1)\.fc_bin", "head.centres"),
    (r"^BNNecks\.bn1d", "head.norm"),
    # Baseline, GaitPart and GaitBase
    (r"^Backbone\.feature", "net.backbone"),
    (r"^Backbone\.conv1", "net.backbone.0.0"),
    (r"^Backbone\.bn1", "net.backbone.0.1"),
    (r"^Backbone\.layer(\d)\.0", r"net.backbone.\1"),
    (
        r"^TFA\.pooling_func\.conv1d3x(\d)\.(\d+)\.(\d)\.weight",
        lambda m: (
            f"net.motions.{int(m[1]) // 2}.{'squeeze' if m[3] == '0' else 'expand'}.weight#{m[2]}"
        ),
    ),
    # GaitSet
    (r"^set_block(\d)", lambda m: f"net.frame_stages.{int(m[1]) - 1}"),
    (r"^gl_block(\d)", lambda m: f"net.set_stages.{int(m[1]) - 2}"),
    # GaitGL
    (r"^conv3d\.(\d)", lambda m: f"net.stem.{int(m[1]) // 2}"),
    (r"^LTA\.0", "net.shorten"),
    (r"^GLConv(A0|A1|B2)(\.\d)?", lambda m: f"net.stages.{GL_STAGES[m[1]]}{m[2] or '.0'}"),
    (r"global_conv3d", "whole"),
    (r"local_conv3d", "local"),
    (r"^HPP\.p$", "net.power"),
    (r"^Bn\.", "net.norm."),
    # DeepGaitV2
    (r"^layer0", "net.stem"),
    (r"^layer(\d)", lambda m: f"net.stages.{int(m[1]) - 1}"),
    (r"\.conv(\d)\.0\.", r".conv\1."),
    (r"\.conv(\d)\.1\.", r".bn\1."),
    (r"shortcut3d", "temporal"),
    (r"\.sbn\.", ".temporal_bn."),
]


def is_opengait(weights: dict[str, Any]) -> bool:
    return any(name.endswith(".fc_bin") for name in weights)


def from_opengait(weights: dict[str, Tensor]) -> dict[str, Tensor]:
    """Every tensor under our name and in our layout."""
    pieces: dict[str, dict[int, Tensor]] = defaultdict(dict)
    for name, tensor in weights.items():
        for pattern, replacement in RENAMES:
            name = re.sub(pattern, replacement, name)
        # GaitPart has a convolution for each part, where we have one with groups.
        name, _, part = name.partition("#")
        pieces[name][int(part or 0)] = tensor
    ours = {
        name: torch.cat([parts[n] for n in sorted(parts)]) if len(parts) > 1 else parts[0]
        for name, parts in pieces.items()
    }
    for name, tensor in ours.items():
        if tensor.ndim == 5 and (".downsample." in name or ".temporal." in name):
            ours[name] = tensor.squeeze(4)
        elif tensor.ndim == 1 and name.startswith("head.norm.") and "head.centres" in ours:
            # Its norm has the parts of a channel side by side; ours the channels of a part.
            ours[name] = tensor.view(-1, len(ours["head.centres"])).T.flatten()
    return ours
