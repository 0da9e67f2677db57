"""The devices and strategies on which a run would go wrong."""

import torch
from lightning.pytorch.strategies import (
    DeepSpeedStrategy,
    FSDPStrategy,
    ModelParallelStrategy,
    Strategy,
    StrategyRegistry,
)

from lit_tasks.core.errors import InputError

# They split the net, which scoring in uneven batches, clipping and our checkpoints need whole.
SPLITTING_STRATEGIES = (DeepSpeedStrategy, FSDPStrategy, ModelParallelStrategy)
# Before it, an fp16 overflow reaches the weights, and some kernels are missing.
OLDEST_TORCH_FOR_MPS = (2, 13)


def refuse_unsupported(device: str, strategy: Strategy | str) -> None:
    """``device`` is a kind, such as ``cuda``. ``strategy`` is as a Trainer takes it."""
    kind: type = type(strategy)
    if isinstance(strategy, str) and strategy.lower() in StrategyRegistry:
        kind = StrategyRegistry[strategy.lower()]["strategy"]
    if issubclass(kind, SPLITTING_STRATEGIES):
        raise InputError(
            f"{kind.__name__} is not supported. Set trainer.strategy to auto or ddp. To save "
            "memory, use accumulate_grad_batches or the net's checkpoint_activations."
        )
    if device == "mps" and torch.__version__ < OLDEST_TORCH_FOR_MPS:  # type: ignore[operator]
        raise InputError(
            f"Apple's GPU needs torch {'.'.join(map(str, OLDEST_TORCH_FOR_MPS))} or newer, and "
            f"this is {torch.__version__}. Upgrade torch, or set trainer.accelerator to cpu."
        )
