"""Muon (Jordan et al., 2024) for a CNN's filters, with AdamW for everything else."""

from collections.abc import Callable, Iterable
from typing import Any

import torch
from timm.optim.muon import zeropower_via_newtonschulz
from torch import Tensor
from torch.optim import Optimizer
from torch.optim.adamw import adamw

NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)
# With fewer channels than this, a filter reads pixels, works depthwise or gives the outputs.
MIN_CHANNELS = 16


class Muon(Optimizer):
    """Turns each filter by an orthogonalised update, and keeps its norm.

    A filter's step is relative to its norm, so one rate suits new and pretrained layers. Unlike
    timm's Muon, it leaves matrices to AdamW: orthogonalising a face head takes longer than the net.

    Args:
        params: The parameters, or groups of them.
        lr: AdamW's learning rate.
        filter_lr_scale: A filter's step, as a share of its norm, is lr times this.
        momentum: The filters' Nesterov momentum.
        betas: AdamW's.
        weight_decay: AdamW's. The filters need none.
    """

    def __init__(
        self,
        params: Iterable,
        lr: float = 1e-3,
        filter_lr_scale: float = 10.0,
        momentum: float = 0.9,
        betas: tuple[float, float] = (0.9, 0.99),
        weight_decay: float = 0.0,
    ) -> None:
        options = {"filter_lr_scale": filter_lr_scale, "momentum": momentum, "betas": betas}
        # "fused" has load_state_dict put the step counts beside their parameters.
        super().__init__(params, {"lr": lr, "weight_decay": weight_decay, "fused": True} | options)

    @torch.no_grad()
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        with torch.enable_grad():
            loss = closure() if closure else None
        for group in self.param_groups:
            others = []
            for parameter in (p for p in group["params"] if p.grad is not None):
                if parameter.ndim > 3 and min(parameter.shape[:2]) >= MIN_CHANNELS:
                    self._turn(parameter, group)
                else:
                    others.append(parameter)
            if others:
                self._adamw(others, group)
        return loss

    def _turn(self, weight: Any, group: dict[str, Any]) -> None:
        state, momentum = self.state[weight], group["momentum"]
        if not state:
            state["momentum_buffer"] = torch.zeros_like(weight)
        velocity = state["momentum_buffer"].mul_(momentum).add_(weight.grad)
        # In channels-last this copies nothing, and the columns' order does not matter.
        ahead = weight.grad.add(velocity, alpha=momentum).movedim(1, -1)
        rows = zeropower_via_newtonschulz(ahead.flatten(1), 3, [NEWTON_SCHULZ])
        norm = weight.norm()
        rate = group["lr"] * group["filter_lr_scale"] / min(rows.shape) ** 0.5
        weight.addcmul_(rows.reshape(ahead.shape).movedim(-1, 1), norm, value=-rate)
        weight.mul_(norm / weight.norm().clamp_min(1e-12))

    def _adamw(self, parameters: list[Any], group: dict[str, Any]) -> None:
        states = [self.state[parameter] for parameter in parameters]
        for parameter, state in zip(parameters, states, strict=True):
            if not state:
                state["step"] = parameter.new_zeros((), dtype=torch.float32)
                state["exp_avg"] = torch.zeros_like(parameter)
                state["exp_avg_sq"] = torch.zeros_like(parameter)

        def of_all(key: str) -> list[Tensor]:
            return [state[key] for state in states]

        adamw(
            parameters,
            [parameter.grad for parameter in parameters],
            of_all("exp_avg"),
            of_all("exp_avg_sq"),
            [],
            of_all("step"),
            fused=parameters[0].device.type in ("cpu", "cuda"),
            amsgrad=False,
            beta1=group["betas"][0],
            beta2=group["betas"][1],
            lr=group["lr"],
            weight_decay=group["weight_decay"],
            eps=1e-8,
            maximize=False,
        )
