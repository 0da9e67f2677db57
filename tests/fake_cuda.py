"""Runs configs on CUDA tensors that hold no data, and prints what would go wrong on a GPU.

It changes torch for good, so it is a program: ``python -m tests.fake_cuda CONFIGS.json OUT.json``.
It sees no values, no real kernel and no optimiser, and of backward only our own formulas.
"""

import json
import sys
import traceback
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import Mock

import torch
from jsonargparse import ArgumentParser
from torch._subclasses.fake_tensor import FakeTensor, FakeTensorMode, unset_fake_temporarily
from torch.autograd.function import BackwardCFunction
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from lit_tasks.core import TaskDataModule, TaskModule
from lit_tasks.core.module import COUNT_ARGUMENTS
from tests.support import REPO

aten, CUDA = torch.ops.aten, torch.device("cuda:0")
INDEXING = (aten.index, aten.index_put, aten.index_put_)


class Watch(TorchDispatchMode):
    """Notes faults. Tensors on the CPU stay real, since steps are planned from their values."""

    def __init__(self):
        super().__init__()
        self.faults = set()

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if func.namespace == "prim":
            return func(*args, **kwargs)
        on_device = any(isinstance(x, FakeTensor) for x in tree_leaves((args, kwargs)))
        target = kwargs.get("device")
        if not on_device and (target is None or target.type == "cpu"):
            with unset_fake_temporarily():
                return func(*args, **kwargs)
        if func is aten._local_scalar_dense.default:
            self.note("waits for a value")
            return 0.5 if args[0].is_floating_point() else 1
        if blocks_on_a_copy(func, args, kwargs):
            self.note("waits for a copy")
        if (generator := kwargs.get("generator")) and generator.device.type == "cpu":
            self.note("mixes devices")
        # This raises on a mix of devices, and on a shape that depends on values.
        result = func(*args, **kwargs)
        if any(getattr(x, "dtype", None) == torch.float64 for x in tree_leaves(result)):
            self.note("float64")
        return result

    def note(self, fault, frames=None):
        ours = (Path(frame.filename) for frame in reversed(frames or traceback.extract_stack()))
        file = next((path for path in ours if path.is_relative_to(REPO / "lit_tasks")), Path())
        self.faults.add(f"{fault} in {file.parent.name}/{file.name}")


def blocks_on_a_copy(func, args, kwargs):
    if func is aten._to_copy.default:
        crosses = kwargs.get("device", args[0].device).type != args[0].device.type
        return crosses and not kwargs.get("non_blocking")
    if func is aten.copy_.default:
        crosses = args[0].device.type != args[1].device.type and args[1].ndim
        return crosses and not any(args[2:])
    if func.overloadpacket in INDEXING:
        indices = [index for index in args[1] if index is not None]
        return any(index.device.type == "cpu" for index in indices)
    return False


def build(config):
    """Its data, and its module without weights."""
    parser = ArgumentParser(exit_on_error=False)
    parser.add_subclass_arguments(TaskDataModule, "data", fail_untyped=False)
    data = parser.instantiate_classes(parser.parse_object({"data": config["data"]})).data
    parser = ArgumentParser(exit_on_error=False)
    parser.add_subclass_arguments(TaskModule, "model", fail_untyped=False, skip=COUNT_ARGUMENTS)
    settings = parser.parse_object({"model": config["model"]})
    count = "num_keypoints" if "pose" in config["model"]["class_path"] else "num_classes"
    settings.model.dict_kwargs = {count: config.get("classes") or len(data.names)}
    with torch.device("meta"):
        return parser.instantiate_classes(settings).model, data


def attach_trainer(module, data):
    trainer = Mock(datamodule=data, lightning_module=module, ckpt_path=None, world_size=1)
    trainer.configure_mock(global_rank=0, current_epoch=0, global_step=1, log_every_n_steps=20)
    trainer.configure_mock(estimated_stepping_batches=100, strategy=Mock(root_device=CUDA))
    trainer.configure_mock(optimizers=[SimpleNamespace(param_groups=[{"lr": 0.1}])])
    trainer.barebones, trainer.state.fn, module._current_fx_name = False, "fit", "training_step"
    module._trainer = data.trainer = trainer
    module.setup("fit")


def run_own_backward_formulas(loss):
    """Autograd's engine asks for a real GPU, so each of our functions is called on its own."""
    seen, nodes = set(), [loss.grad_fn]
    while nodes:
        node = nodes.pop()
        if node is None or node in seen:
            continue
        seen.add(node)
        nodes += [earlier for earlier, _ in node.next_functions]
        if isinstance(node, BackwardCFunction):
            outputs = node._input_metadata
            node.apply(*(torch.zeros(x.shape, dtype=x.dtype, device=CUDA) for x in outputs))


def take_steps(module, data, watch):
    module._apply(lambda t: torch.empty_strided(t.shape, t.stride(), dtype=t.dtype, device=CUDA))
    module._device = CUDA
    train, val = data.train_dataloader(), data.val_dataloader()
    module._start_scoring(val)

    def first_batch(loader, training):
        data.trainer.training = training
        batch = data.transfer_batch_to_device(next(iter(loader)), CUDA, 0)
        return data.on_after_batch_transfer(batch, 0)

    # Once in a run, data moves to the device and the range of the pixels is checked.
    module.normalize(first_batch(train, True)[0])
    first_batch(val, False)
    watch.faults.clear()

    batch = first_batch(train, True)
    # Without a GPU, the context manager would turn itself off.
    torch.set_autocast_enabled("cuda", True)
    loss = module.training_step(batch, 1)
    torch.set_autocast_enabled("cuda", False)
    run_own_backward_formulas(loss)

    batch = first_batch(val, False)
    torch.set_autocast_enabled("cuda", True)
    with torch.no_grad():
        module.eval().validation_step(batch, 0)


def faults_of(config):
    module, data = build(config)
    attach_trainer(module, data)
    torch.set_autocast_enabled("cuda", False)
    with FakeTensorMode(allow_non_fake_inputs=True), Watch() as watch:
        try:
            take_steps(module, data, watch)
        except Exception as error:
            traceback.print_exc()
            watch.note(f"raises {error!r:.200}", traceback.extract_tb(error.__traceback__))
    return sorted(watch.faults)


if __name__ == "__main__":
    torch.__future__.set_overwrite_module_params_on_conversion(True)
    torch.cuda.get_device_properties = lambda _: SimpleNamespace(total_memory=2**34)
    configs = json.loads(Path(sys.argv[1]).read_text())
    Path(sys.argv[2]).write_text(json.dumps({k: faults_of(v) for k, v in configs.items()}))
