"""A question to all ranks that holds none of them up."""

import torch
import torch.distributed as dist


class Poll:
    """Whether any rank says yes. All ranks must open it, at the same point of a step.

    Lightning's ``reduce_boolean_decision`` has a barrier, and waits until the device is idle. Here
    the answer travels while the step runs.
    """

    def __init__(self, wish: bool, device: torch.device) -> None:
        votes = torch.full((), int(wish), device=device)
        dist.all_reduce(votes)
        self._votes = votes.to("cpu", non_blocking=True)
        self._arrival = torch.get_device_module(device).Event()
        self._arrival.record()

    def result(self) -> bool:
        """Waits only for what the device was given before the poll."""
        self._arrival.synchronize()
        return bool(self._votes)
