import sys
from typing import ClassVar
from unittest.mock import Mock

import pytest
import torch
from lightning import Callback
from lightning.pytorch.strategies import ModelParallelStrategy
from torch.torch_version import TorchVersion

from lit_tasks.classification import ConvNet, ImageClassification
from lit_tasks.core import InputError
from lit_tasks.core.nn.transfer import upload
from lit_tasks.runs import hardware
from lit_tasks.runs.compiling import can_compile
from lit_tasks.runs.hardware import fastest_precision, hardware_arguments
from tests.support import REPO, callbacks_arg, finish, refusal, start, stock_trainer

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


DEFAULTS = {
    "benchmark": None,
    "deterministic": None,
    "devices": "auto",
    "plugins": None,
    "precision": "32-true",
    "strategy": "auto",
    "sync_batchnorm": False,
}
PASCAL, VOLTA, AMPERE = range(3)


@pytest.fixture
def three_gpus(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 3)
    monkeypatch.setattr(torch.cuda, "get_device_capability", [(6, 1), (7, 0), (8, 0)].__getitem__)


def changes_on(accelerator, fixed_shapes=True, **given):
    return hardware_arguments(DEFAULTS | {"accelerator": accelerator} | given, fixed_shapes)


@pytest.mark.parametrize(
    ("devices", "expected"),
    [([AMPERE], "bf16-mixed"), ("2,", "bf16-mixed"), ([2, 1], "16-mixed"), ("auto", "16-mixed")],
)
def test_gpus_get_bf16_only_if_all_the_chosen_have_it(devices, expected, three_gpus):
    assert changes_on("cuda", precision=None, devices=devices)["precision"] == expected


@pytest.mark.parametrize(("native", "expected"), [(True, "bf16-mixed"), (False, "32-true")])
def test_a_cpu_gets_bf16_only_if_it_is_native(native, expected, monkeypatch):
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: native)
    monkeypatch.setattr(torch.cpu, "_is_amx_tile_supported", lambda: False)
    assert fastest_precision("cpu") == expected


def test_sync_batch_norm_stays_on_where_the_device_has_it():
    assert "sync_batchnorm" not in changes_on("cuda", sync_batchnorm=True)
    assert changes_on("cpu", sync_batchnorm=True) == {"sync_batchnorm": False}


def test_cudnn_is_tuned_unless_the_user_has_chosen():
    assert changes_on("cuda")["benchmark"] is True
    assert "benchmark" not in changes_on("cuda", benchmark=False)
    assert "benchmark" not in changes_on("cuda", deterministic=True)


class RecordMatmuls(Callback):
    seen: ClassVar[dict] = {}

    def on_before_backward(self, *_):
        self.seen["training"] = torch.get_float32_matmul_precision()

    def on_validation_batch_end(self, *_):
        self.seen["scoring"] = torch.get_float32_matmul_precision()


@pytest.mark.parametrize(("task", "fast"), [("face", True), ("gait", False)])
def test_autotuning_and_tf32_are_for_training_but_not_for_gait(task, fast, new_run, monkeypatch):
    monkeypatch.setattr(hardware, "device_type", lambda accelerator: "cuda")
    monkeypatch.setattr(torch.backends.cudnn, "benchmark", not fast)
    args = "--trainer.precision=32-true", callbacks_arg(f"{__name__}.RecordMatmuls")
    new_run(task, *args).fit("--trainer.max_steps=1")
    assert torch.backends.cudnn.benchmark == fast
    assert RecordMatmuls.seen == {"training": "high" if fast else "highest", "scoring": "highest"}


@pytest.mark.parametrize("strategy", ["fsdp", "deepspeed_stage_2"])
def test_a_strategy_that_splits_the_net_is_refused(strategy, new_run, capsys):
    run = new_run()
    assert "auto or ddp" in refusal(run.command(f"--trainer.strategy={strategy}"), capsys)
    assert not run.folder.exists()


def test_a_stock_trainers_strategy_is_refused_too():
    module = ImageClassification(ConvNet(), 2)
    module.trainer = stock_trainer(strategy=ModelParallelStrategy(), devices=1)
    with pytest.raises(InputError, match="ModelParallelStrategy"):
        module.setup("fit")


def test_mps_is_refused_on_a_torch_that_is_too_old_for_it(monkeypatch):
    monkeypatch.setattr(torch, "__version__", TorchVersion("2.13.0"))
    assert changes_on("mps") == {}
    monkeypatch.setattr(torch, "__version__", TorchVersion("2.9.1"))
    with pytest.raises(InputError, match=r"torch 2\.13 or newer"):
        changes_on("mps")


def test_copies_to_mps_block():
    values = Mock()
    for device, non_blocking in (("cuda", True), ("mps", False)):
        upload(values, torch.device(device))
        assert values.to.call_args.kwargs == {"non_blocking": non_blocking}
    unguarded = (p.name for p in REPO.glob("lit_tasks/**/*.py") if "blocking=True" in p.read_text())
    # A poll copies the other way, and never on MPS.
    assert list(unguarded) == ["poll.py"]


@pytest.mark.parametrize(
    ("device", "gpus", "synchronised", "missing", "reason"),
    [
        ("cuda", [VOLTA, AMPERE], False, None, None),
        ("cuda", [AMPERE], True, None, None),
        ("cuda", [VOLTA, AMPERE], True, None, "sync_batchnorm"),
        ("cuda", [AMPERE, PASCAL], False, None, "Volta"),
        ("cuda", [AMPERE], False, "triton", "Triton is not installed"),
        ("cuda", [AMPERE], False, "gcc", "no C compiler"),
        ("npu", [0], False, None, "triton-ascend"),
        ("mps", [0], False, None, "mps"),
    ],
)
def test_where_a_net_is_compiled(
    device, gpus, synchronised, missing, reason, three_gpus, monkeypatch, caplog
):
    monkeypatch.setattr("importlib.util.find_spec", lambda name: name != missing or None)
    monkeypatch.setattr("shutil.which", lambda name: missing != "gcc")
    strategy = Mock(root_device=Mock(type=device), _layer_sync=synchronised)
    assert can_compile(Mock(strategy=strategy, device_ids=gpus, world_size=len(gpus))) == (
        reason is None
    )
    assert reason is None or reason in caplog.text


def test_a_run_without_a_compiler_goes_on_uncompiled(new_run, monkeypatch):
    monkeypatch.setattr("torch._inductor.config.cpp.cxx", ("no-such-compiler",))
    run = new_run("face", "--model.compile=true").fit("--trainer.max_steps=1")
    assert "not compiled: there is no C++ compiler" in run.log
    assert "compile: true" in (run.folder / "config.yaml").read_text()


def test_a_strategy_that_an_npu_would_ignore_is_refused():
    with pytest.raises(InputError, match=r"Remove trainer\.strategy"):
        changes_on("npu", strategy="ddp_spawn")


def test_a_missing_npu_is_an_error_and_not_the_cpu(new_run, capsys):
    run = new_run()
    assert "torch-npu" in refusal(run.command("--trainer.accelerator=npu"), capsys)
    assert not run.folder.exists()


def test_npu_arguments_put_the_trainer_and_autocast_on_the_device():
    finish(start([sys.executable, "-c", STAND_IN_NPU]))
