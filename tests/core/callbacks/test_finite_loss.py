import pytest
import torch
from lightning import Callback
from lightning.pytorch.plugins import MixedPrecision
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from lit_tasks.classification import ImageClassification
from lit_tasks.core import Checkpoints, FiniteLoss, RunError
from tests.support import callbacks_arg, refusal, stock_trainer


class Overflow(Callback):
    """Makes the logits, or only their gradients, non-finite at some steps."""

    def __init__(self, steps, in_backward=False):
        self.steps, self.in_backward = steps, in_backward

    def on_train_start(self, trainer, module):
        def spoil(values):
            return values * torch.inf if trainer.global_step + 1 in self.steps else values

        if self.in_backward:
            module.net[1].weight.register_hook(spoil)
        else:
            module.net.register_forward_hook(lambda net, inputs, output: spoil(output))


def fit(callback, fp16, steps=60):
    plugins = [MixedPrecision("16-mixed", "cpu")] * fp16
    callbacks = [FiniteLoss(), callback, Checkpoints()]
    trainer = stock_trainer(max_steps=steps, plugins=plugins, callbacks=callbacks)
    data = DataLoader(TensorDataset(torch.rand(8, 1, 2, 2), torch.arange(8) % 2), batch_size=4)
    trainer.fit(ImageClassification(nn.Sequential(nn.Flatten(), nn.Linear(4, 2)), 2), data)
    return trainer


@pytest.mark.parametrize(
    "saving", ["--trainer.val_check_interval=4", "--checkpoints.every_n_steps=4"]
)
def test_a_nan_stops_the_run_and_spares_the_last_good_checkpoint(saving, new_run, capsys):
    run = new_run("face", saving, "--trainer.max_steps=100", callbacks_arg("PoisonAtStep", step=6))
    message = refusal(run.command(), capsys)
    assert "non-finite at step 6" in message
    assert "lr" in message
    assert run.checkpoint()["global_step"] == 4
    assert all(tensor.isfinite().all() for tensor in run.checkpoint()["state_dict"].values())


@pytest.mark.parametrize("in_backward", [False, True])
def test_routine_fp16_overflow_is_no_stop(in_backward):
    assert fit(Overflow({3, 30}, in_backward), fp16=True).global_step == 60


def test_lasting_fp16_overflow_is():
    with pytest.raises(RunError, match="at step 5"):
        fit(Overflow(range(5, 999)), fp16=True)


def test_weights_spoilt_by_the_very_last_step_are_not_saved(tmp_path):
    with pytest.raises(RunError, match="weights"):
        fit(Overflow({3}, in_backward=True), fp16=False, steps=3)
    assert not list(tmp_path.rglob("*.ckpt"))
