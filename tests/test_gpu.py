import json

import pytest
import torch
from lightning import Callback

from lit_tasks.cli import main
from tests.support import HEADLINES, TASKS, callbacks_arg
from tests.test_inference import SCORES

pytestmark = pytest.mark.gpu
CUDA = "--trainer.accelerator=cuda"


class ForbidSyncs(Callback):
    """Fails a step, from the device's augmentation to the optimiser, that waits for the GPU."""

    def on_train_batch_start(self, trainer, module, batch, batch_idx):
        if trainer.global_step >= 2:
            torch.cuda.set_sync_debug_mode("error")
            labels = batch[1] if batch[1].ndim != 2 else batch[1].argmax(1)
            trainer.datamodule.augment_batch((batch[0], labels))

    def on_train_batch_end(self, *_):
        torch.cuda.set_sync_debug_mode("default")

    on_exception = on_train_batch_end


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize(("precision", "clip"), [("16-mixed", 5), ("bf16-mixed", 0)])
def test_a_step_does_not_wait_for_the_device(task, precision, clip, new_run):
    forbid = callbacks_arg("tests.test_gpu.ForbidSyncs")
    run = new_run(task, CUDA, f"--trainer.precision={precision}", "--trainer.max_steps=6", forbid)
    assert run.fit(f"--trainer.gradient_clip_val={clip}").metrics["step"] == 6


@pytest.mark.parametrize("task", TASKS)
def test_a_run_moves_between_devices_and_precisions(task, new_run):
    run = new_run(task, "--average.decay=0.9").fit()
    run.fit(CUDA, "--trainer.precision=16-mixed", "--trainer.max_steps=11")
    run.fit(
        CUDA, "--trainer.strategy=ddp", "--trainer.sync_batchnorm=false", "--trainer.max_steps=14"
    )
    torch.distributed.destroy_process_group()
    assert run.fit("--trainer.max_steps=18").metrics["step"] == 18
    assert run.log.count("Resuming") == 3


def test_fused_sgd_survives_an_overflow_at_the_first_step(new_run):
    optimizer = {"class_path": "torch.optim.SGD", "init_args": {"momentum": 0.9}}
    run = new_run("face", f"--model.optimizer={json.dumps(optimizer)}", "--trainer.max_steps=30")
    checkpoint = run.fit(CUDA, "--trainer.precision=16-mixed").checkpoint()
    assert checkpoint["MixedPrecision"]["scale"] < 2**16
    states = checkpoint["optimizer_states"][0]["state"].values()
    assert all(state["momentum_buffer"].isfinite().all() for state in states)


@pytest.mark.parametrize("task", TASKS)
def test_predictions_on_the_gpu_reproduce_the_score(task, new_run):
    run = new_run(task, CUDA, "--trainer.precision=32-true").fit("--trainer.max_steps=24")
    score = SCORES[task](run.path(), run.root, "--accelerator=cuda", "--precision=32-true")
    assert score == pytest.approx(run.metrics[f"val/{HEADLINES[task]}"], abs=0.07)


@pytest.mark.parametrize(
    ("task", "args"),
    [
        ("classification", ["--data.mixup=0.2", "--data.cutmix=1", "--data.train_sizes=[24, 32]"]),
        ("gait", ["--data.reshape_subjects=0.08"]),
    ],
)
def test_a_tasks_own_augmentation_does_not_wait_for_the_device(task, args, new_run):
    forbid = callbacks_arg("tests.test_gpu.ForbidSyncs")
    assert new_run(task, CUDA, forbid, *args).fit("--trainer.max_steps=6").metrics["step"] == 6


# The longest come last, since a report has little time for tests.
@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize(
    "args",
    [
        ["--trainer.precision=16-mixed", "--trainer.gradient_clip_val=5", "--average.decay=0.99"],
        ["--trainer.precision=16-mixed"],
        ["--trainer.precision=bf16-mixed"],
        ["--model.compile=true"],
    ],
    ids=["fp16-clipped-averaged", "fp16", "bf16", "compiled"],
)
def test_the_demo_learns(task, args, tmp_path):
    main(["fit", f"--config=configs/{task}/demo.yaml", CUDA, "--data.num_workers=2", *args])
    metrics = json.loads((tmp_path / f"runs/{task}/demo/metrics.json").read_text())
    assert metrics[f"val/{HEADLINES[task]}"] > 0.8
