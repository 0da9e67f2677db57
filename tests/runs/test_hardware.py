import sys

import pytest
import torch

from lit_tasks.runs.hardware import fastest_precision, hardware_arguments
from tests.support import finish, refusal, start

# Renaming torch's spare device cannot be undone, so this runs in a process of its own.
STAND_IN_NPU = """
import types, torch
from lightning import Trainer
from lit_tasks.core.npu import npu_trainer_arguments

torch.utils.rename_privateuse1_backend("npu")
npu = types.SimpleNamespace(is_available=lambda: True, device_count=lambda: 4)
torch._register_device_module("npu", npu)
one = Trainer(**npu_trainer_arguments([2], precision="16-mixed"), logger=False)
assert one.strategy.root_device == torch.device("npu:2"), one.strategy.root_device
assert one.precision_plugin.device == "npu" and one.precision_plugin.scaler is not None
several = Trainer(**npu_trainer_arguments("1,3", precision="32-true"), logger=False).strategy
assert [device.index for device in several.parallel_devices] == [1, 3]
assert several.process_group_backend == "hccl"
"""


@pytest.mark.parametrize(("native", "expected"), [(True, "bf16-mixed"), (False, "16-mixed")])
def test_a_gpu_gets_bf16_only_if_it_is_native(native, expected, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(
        torch.cuda, "is_bf16_supported", lambda including_emulation: native or including_emulation
    )
    assert fastest_precision("cuda") == expected


@pytest.mark.parametrize(("native", "expected"), [(True, "bf16-mixed"), (False, "32-true")])
def test_a_cpu_gets_bf16_only_if_it_is_native(native, expected, monkeypatch):
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: native)
    monkeypatch.setattr(torch.cpu, "_is_amx_tile_supported", lambda: False)
    assert fastest_precision("cpu") == expected


@pytest.mark.parametrize(("device", "changes"), [("cuda", {}), ("cpu", {"sync_batchnorm": False})])
def test_sync_batch_norm_stays_on_where_the_device_has_it(device, changes):
    trainer = {
        "accelerator": device,
        "precision": "32-true",
        "plugins": None,
        "sync_batchnorm": True,
    }
    assert hardware_arguments(trainer) == changes


def test_a_missing_npu_is_an_error_and_not_the_cpu(new_run, capsys):
    run = new_run()
    assert "torch-npu" in refusal(run.command("--trainer.accelerator=npu"), capsys)
    assert not run.folder.exists()


def test_npu_arguments_put_the_trainer_and_autocast_on_the_device():
    finish(start([sys.executable, "-c", STAND_IN_NPU]))
