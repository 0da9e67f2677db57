"""Handing a device what the host has worked out during a step."""

import torch
from torch import Tensor


def upload(values: Tensor, device: torch.device) -> Tensor:
    """Copy without waiting for the device, but for MPS, which might read ``values`` once freed."""
    return values.to(device, non_blocking=device.type not in ("cpu", "mps"))
