"""Huawei Ascend NPUs as a Lightning accelerator. Needs ``torch_npu``, which torch autoloads."""

from typing import Any

import torch
from lightning.pytorch.accelerators import Accelerator
from lightning.pytorch.plugins import MixedPrecision
from lightning.pytorch.strategies import DDPStrategy, SingleDeviceStrategy
from torch.nn.parallel import DistributedDataParallel

from lit_tasks.core.errors import InputError


def _npu() -> Any:
    return getattr(torch, "npu", None)


class NPUAccelerator(Accelerator):
    """Ascend devices."""

    def setup_device(self, device: torch.device) -> None:
        _npu().set_device(device)

    def teardown(self) -> None:
        _npu().empty_cache()

    @staticmethod
    def parse_devices(devices: int | str | list[int]) -> list[int]:
        """A count, a list of indices, or "auto" for all."""
        present = NPUAccelerator.auto_device_count()
        if devices in ("auto", -1, "-1"):
            return list(range(present))
        if isinstance(devices, str) and "," in devices:
            devices = [int(index) for index in devices.split(",") if index.strip()]
        indices = devices if isinstance(devices, list) else list(range(int(devices)))
        if not indices or not all(0 <= index < present for index in indices):
            raise InputError(f"trainer.devices is {devices}, but this machine has {present} NPUs.")
        return indices

    @staticmethod
    def get_parallel_devices(devices: list[int]) -> list[torch.device]:
        return [torch.device("npu", index) for index in devices]

    @staticmethod
    def auto_device_count() -> int:
        return _npu().device_count()

    @staticmethod
    def is_available() -> bool:
        return _npu() is not None and _npu().is_available()

    @staticmethod
    def name() -> str:
        return "npu"


class NPUStrategy(DDPStrategy):
    """DDP over hccl."""

    def __init__(self) -> None:
        super().__init__(process_group_backend="hccl")

    def _setup_model(self, model: torch.nn.Module) -> DistributedDataParallel:
        # Lightning's opens a CUDA stream.
        return DistributedDataParallel(model, device_ids=self.determine_ddp_device_ids())

    def reduce(self, tensor: Any, group: Any = None, reduce_op: Any = "mean") -> Any:
        # Lightning's mean uses ReduceOp.AVG, which hccl is not known to have.
        if isinstance(tensor, torch.Tensor) and reduce_op in ("mean", "avg"):
            return super().reduce(tensor, group, "sum") / self.world_size
        return super().reduce(tensor, group, reduce_op)


def npu_trainer_arguments(
    devices: int | str | list[int] = "auto",
    num_nodes: int = 1,
    precision: Any = "16-mixed",
    plugins: Any = None,
) -> dict[str, Any]:
    """Arguments that put a stock ``Trainer`` on NPUs.

    Left to itself, Lightning would put a single unknown device on the CPU, and autocast for CUDA.
    """
    if not NPUAccelerator.is_available():
        raise InputError(
            "trainer.accelerator is npu, but no Ascend NPU is usable here. Install the CANN "
            "toolkit and the torch-npu release that matches torch, or choose another accelerator."
        )
    indices = NPUAccelerator.parse_devices(devices)
    alone = len(indices) * num_nodes == 1
    plugins = list(plugins) if isinstance(plugins, list) else [plugins] if plugins else []
    precision = {"16": "16-mixed", "bf16": "bf16-mixed"}.get(str(precision), precision)
    if precision in ("16-mixed", "bf16-mixed"):
        plugins, precision = [*plugins, MixedPrecision(precision, "npu")], None
    return {
        "accelerator": NPUAccelerator(),
        "devices": indices,
        "num_nodes": num_nodes,
        "strategy": SingleDeviceStrategy(f"npu:{indices[0]}") if alone else NPUStrategy(),
        "precision": precision,
        "plugins": plugins,
    }
