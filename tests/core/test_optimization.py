import copy
import math
from functools import partial
from types import SimpleNamespace

import pytest
import torch
import torch.nn.functional as F
from lightning import Callback
from lightning.pytorch.plugins import MixedPrecision
from torch import nn
from torch.optim import lr_scheduler
from torch.utils.data import DataLoader, TensorDataset

from lit_tasks.classification import ImageClassification, TimmNet
from lit_tasks.core import AverageWeights, Constant, Cosine, InputError, Polynomial, Steps
from lit_tasks.core.optim.optimizers import fuse, parameter_groups
from lit_tasks.core.optim.schedules import Timeline
from tests.support import assert_identical, stock_trainer


class Rates(Callback):
    def __init__(self):
        self.seen = []

    def on_before_optimizer_step(self, trainer, module, optimizer):
        self.seen.append(optimizer.param_groups[0]["lr"])


def mlp():
    return nn.Sequential(nn.Flatten(), nn.Linear(16, 8), nn.Tanh(), nn.Linear(8, 3))


def loader(batch_size):
    generator = torch.Generator().manual_seed(1)
    images, labels = torch.rand(32, 1, 4, 4, generator=generator), torch.arange(32) % 3
    return DataLoader(TensorDataset(images, labels), batch_size)


@pytest.mark.parametrize(
    ("schedule", "reference"),
    [
        (Constant(0.2), partial(lr_scheduler.ConstantLR, factor=1)),
        (
            Cosine("2 epochs", final=0.1),
            partial(lr_scheduler.CosineAnnealingLR, T_max=40, eta_min=0.1),
        ),
        (Polynomial("10 steps"), partial(lr_scheduler.PolynomialLR, total_iters=40)),
        (Polynomial(0.2, power=2), partial(lr_scheduler.PolynomialLR, total_iters=40, power=2)),
        (
            Steps([0.4, "6 epochs", "45 steps"], warmup=0.2),
            partial(lr_scheduler.MultiStepLR, milestones=[10, 20, 35]),
        ),
    ],
)
def test_schedules_equal_torchs(schedule, reference):
    optimizer = torch.optim.SGD([nn.Parameter(torch.zeros(1))], lr=1)
    stages = [lr_scheduler.LinearLR(optimizer, 0.001, total_iters=10), reference(optimizer)]
    scheduler = lr_scheduler.SequentialLR(optimizer, stages, [10])
    factor = schedule.over(Timeline(total_steps=50, steps_per_epoch=5))
    for step in range(50):
        assert factor(step) == pytest.approx(optimizer.param_groups[0]["lr"])
        optimizer.step()
        scheduler.step()


def test_a_schedule_says_what_it_cannot_use():
    for point in (5, "5", "5 days", -0.1):
        with pytest.raises(InputError, match="5 epochs"):
            Cosine(warmup=point)
    endless = Timeline(math.inf, 10)
    assert Steps(["1 epoch"], warmup="2 steps").over(endless)(10) == 0.1
    with pytest.raises(InputError, match="max_steps"):
        Cosine().over(endless)(0)


def test_a_reference_batch_rescales_lr_and_step_milestones_only():
    schedule = Steps(["2 steps", "2 epochs"])
    module = ImageClassification(mlp(), 3, lr=1, schedule=schedule, reference_batch_size=16)
    rates = Rates()
    stock_trainer(max_steps=10, accumulate_grad_batches=2, callbacks=[rates]).fit(module, loader(4))
    assert rates.seen == pytest.approx([0.5] * 4 + [0.05] * 4 + [0.005] * 2)


def test_norms_biases_and_timms_named_weights_can_be_exempt_from_decay():
    module = ImageClassification(TimmNet("test_vit"), 3)
    names = {parameter: name for name, parameter in module.named_parameters()}
    decayed, exempt = parameter_groups(module, decay_norms_and_biases=False)
    assert exempt["weight_decay"] == 0
    words = ("norm", "bias", "pos_embed", "cls_token", "gamma")
    assert all(any(word in names[p] for word in words) for p in exempt["params"])
    assert not any(word in names[p] for word in words for p in decayed["params"])
    assert len(decayed["params"]) + len(exempt["params"]) == len(names)


@pytest.mark.parametrize("precision", ["32-true", "bf16-mixed", "16-mixed"])
@pytest.mark.parametrize("clip", [None, 0.05])
@pytest.mark.parametrize(
    "optimizer",
    [
        partial(torch.optim.SGD, momentum=0.9, weight_decay=0.01),
        torch.optim.AdamW,
        torch.optim.RMSprop,
    ],
    ids=["SGD", "AdamW", "RMSprop"],
)
def test_accumulation_clipping_and_averaging_equal_a_plain_loop(precision, clip, optimizer):
    net = mlp()
    start = nn.utils.parameters_to_vector(net.parameters()).detach()
    plain, average = copy.deepcopy(net), start
    plain_optimizer = optimizer(plain.parameters(), 0.01)
    for step, (images, labels) in enumerate([*loader(16)] * 4, start=1):
        plain_optimizer.zero_grad()
        F.cross_entropy(plain(images * 2 - 1), labels).backward()
        if clip:
            assert nn.utils.clip_grad_norm_(plain.parameters(), clip) > clip
        plain_optimizer.step()
        decay = min(0.3, step / (step + 9))
        average = decay * average + (1 - decay) * nn.utils.parameters_to_vector(plain.parameters())

    # Lightning offers fp16 on a CPU only through the plugin.
    fp16 = {"plugins": [MixedPrecision("16-mixed", "cpu", torch.amp.GradScaler("cpu", 1024.0))]}
    trainer = stock_trainer(
        max_epochs=4,
        accumulate_grad_batches=2,
        gradient_clip_val=clip,
        callbacks=[AverageWeights(0.3)],
        **(fp16 if precision == "16-mixed" else {"precision": precision}),
    )
    trainer.fit(ImageClassification(net, 3, lr=0.01, optimizer=optimizer), loader(8))
    ours = nn.utils.parameters_to_vector(net.parameters())
    tolerance = {"32-true": 1e-3, "16-mixed": 0.03, "bf16-mixed": 0.15}[precision]
    assert (ours - average).norm() < tolerance * (average - start).norm()
    fusable = optimizer is not torch.optim.RMSprop
    assert trainer.optimizers[0].param_groups[0].get("fused", False) == fusable


@pytest.mark.parametrize("clip", [None, 0.05])
def test_fp16_skips_an_overflow_without_reading_it_back(clip):
    scaler = torch.amp.GradScaler("cpu", 2.0**40)
    # The scaler's way with other optimisers, which calls item().
    scaler._maybe_opt_step = None
    module = ImageClassification(mlp(), 3)
    start = copy.deepcopy(module.state_dict())
    plugins = [MixedPrecision("16-mixed", "cpu", scaler)]
    stock_trainer(max_steps=3, gradient_clip_val=clip, plugins=plugins).fit(module, loader(8))
    assert scaler.get_scale() == 2.0**37
    assert_identical(module.state_dict(), start)


@pytest.mark.parametrize("make", [partial(torch.optim.SGD, momentum=0.9), torch.optim.AdamW])
@pytest.mark.parametrize("devices", [("meta", "cpu"), ("cpu", "meta")], ids=["to", "from"])
def test_a_state_moves_to_and_from_a_device_with_a_fused_kernel(make, devices):
    weights = [nn.Parameter(torch.ones(2)) for _ in range(2)]
    before, after = (make(weights, 0.1) for _ in devices)
    for optimizer, device in zip((before, after), devices, strict=True):
        fuse(optimizer, torch.device(device))
    # The second is frozen at first, and so has no state.
    weights[0].grad = torch.ones(2)
    before.step()
    after.load_state_dict(before.state_dict())
    assert bool(after.param_groups[0]["fused"]) == (devices[1] == "cpu")
    weights[1].grad = torch.ones(2)
    after.step()
    assert weights[1].tolist() == pytest.approx([0.9, 0.9], abs=0.01)


def test_the_average_of_bf16_weights_moves_by_less_than_they_can():
    module, average = nn.Linear(1, 1).bfloat16().requires_grad_(False), AverageWeights(0.999)
    module.weight.fill_(1)
    average.on_train_start(SimpleNamespace(global_step=10**6), module)
    module.weight.fill_(1.5)
    for step in range(1, 1001):
        average.on_train_batch_end(SimpleNamespace(global_step=10**6 + step))
    average.on_train_end(None, module)
    assert module.weight.item() == pytest.approx(1.5 - 0.5 * 0.999**1000, abs=0.01)
