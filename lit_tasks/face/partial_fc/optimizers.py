"""SGD and Adam on only the rows that have a gradient. Torch's own refuse sparse ones with decay."""

from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.optim import SGD, Adam, AdamW, Optimizer
from torch.optim.adam import adam
from torch.optim.sgd import sgd

from lit_tasks.core.errors import InputError
from lit_tasks.face.partial_fc.negatives import chunk_rows

OptimizerT = TypeVar("OptimizerT", bound=Optimizer)
SHARED_OPTIONS = ("lr", "weight_decay", "maximize", "fused")


def row_wise(optimizer: OptimizerT) -> OptimizerT:
    """Let a torch SGD, Adam or AdamW take sparse gradients, and return it.

    A row without a gradient keeps its value and its moments: it is not decayed either. Adam's bias
    correction counts the table's steps, not each row's. ``step`` consumes a sparse gradient.
    """
    if type(optimizer) not in (SGD, Adam, AdamW):
        raise InputError(
            f"Sampled centres cannot be trained with {type(optimizer).__name__}. "
            "Use torch.optim.SGD, Adam or AdamW, or set sample_rate to 1."
        )
    optimizer.register_step_pre_hook(_with_row_updates)
    return optimizer


def gradient_values(parameter: Tensor) -> Tensor:
    """The numbers in a dense or sparse gradient, each row once. They can be changed in place."""
    assert parameter.grad is not None
    if not parameter.grad.is_sparse:
        return parameter.grad
    parameter.grad = parameter.grad.coalesce()
    return parameter.grad.values()


def _with_row_updates(optimizer: Optimizer, args: Any, kwargs: Any) -> tuple[Any, Any]:
    # Lightning runs backward inside the closure, so the rows can only be updated after it.
    closure: Callable[[], Any] | None = args[1] if len(args) > 1 else kwargs.get("closure")

    def closure_and_rows() -> Any:
        loss = closure() if closure else None
        for group in optimizer.param_groups:
            for table in group["params"]:
                if table.grad is not None and table.grad.is_sparse:
                    _update_rows(optimizer, group, table)
                    table.grad = None
        return loss

    return args[:1], {"closure": closure_and_rows}


@torch.no_grad()
def _update_rows(optimizer: Optimizer, group: dict[str, Any], table: Tensor) -> None:
    """Torch's own update, on copies of a few rows at a time."""
    state = optimizer.state[table]
    options = {name: group[name] for name in SHARED_OPTIONS}
    # fp16's scaler leaves these for a fused kernel, which unscales, or skips the step.
    options |= {name: getattr(optimizer, name, None) for name in ("grad_scale", "found_inf")}
    if isinstance(optimizer, SGD):
        moments = ["momentum_buffer"] if group["momentum"] else []
        options |= {name: group[name] for name in ("momentum", "dampening", "nesterov")}
    else:
        moments = ["exp_avg", "exp_avg_sq", *["max_exp_avg_sq"] * group["amsgrad"]]
        options |= {name: group[name] for name in ("eps", "amsgrad", "decoupled_weight_decay")}
        options |= {"beta1": group["betas"][0], "beta2": group["betas"][1]}
        if "step" not in state:
            state["step"] = torch.zeros((), device=table.device if group["fused"] else "cpu")
    state.update({name: torch.zeros_like(table) for name in moments if name not in state})

    tables, size = [table, *(state[name] for name in moments)], chunk_rows(table)
    gradients = gradient_values(table).split(size)
    for rows, gradient in zip(table.grad.indices()[0].split(size), gradients, strict=True):  # type: ignore[union-attr]
        parts = [whole.index_select(0, rows) for whole in tables]
        if isinstance(optimizer, SGD):
            sgd(parts[:1], [gradient], [*parts[1:]] or [None], **options)
        else:
            step = state["step"].clone()
            adam(parts[:1], [gradient], parts[1:2], parts[2:3], parts[3:], [step], **options)
        for whole, part in zip(tables, parts, strict=True):
            whole.index_copy_(0, rows, part)
    if "step" in state:
        state["step"] = step
