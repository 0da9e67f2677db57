import json
import sys

import pytest
import torch

from lit_tasks.core.callbacks.fine_tuning import load_for_new_labels
from lit_tasks.core.checkpoint.format import read_checkpoint
from lit_tasks.face import AdaFace, FaceRecognition, Margin
from tests.support import callbacks_arg, finish, start

SGD = {"class_path": "torch.optim.SGD", "init_args": {"momentum": 0.9, "weight_decay": 0.01}}
# Without what differs by rank anyway: batch statistics and the device's draws.
ALIKE = (
    "--fine_tune.freeze_batch_norm=true",
    "--model.net.dropout=0",
    "--data.augmentations=[]",
    "--trainer.precision=32-true",
    f"--model.optimizer={json.dumps(SGD)}",
    "--model.lr=0.01",
    "--trainer.gradient_clip_val=1",
)


def test_three_ranks_equal_one_in_a_users_own_module():
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=3"]
    torchrun += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    assert finish(start([*torchrun, "-m", "tests.face.sharded_program"])).count("checked") == 3


@pytest.mark.slow
def test_a_sampled_run_resumes_on_other_numbers_of_ranks(new_run, monkeypatch):
    args = (
        *ALIKE,
        # Only the batch's own centres, which are the same on any number of ranks.
        "--model.sample_rate=0.01",
        "--average.decay=0.9",
        "--trainer.accumulate_grad_batches=2",
        "--trainer.max_steps=6",
        callbacks_arg("SignalAtStep"),
    )
    whole, moved = new_run("face", *args, name="whole").fit(), new_run("face", *args)
    monkeypatch.setenv("SIGNAL_AT_STEP", "2")
    with pytest.raises(SystemExit):
        moved.fit()
    monkeypatch.setenv("SIGNAL_AT_STEP", "4")
    finish(moved.start("--trainer.devices=2"), code=143)
    monkeypatch.delenv("SIGNAL_AT_STEP")
    moved.fit()
    ours, expected = (
        [c["state_dict"], c["optimizer_states"][0]["state"], c["callbacks"]["AverageWeights"]]
        for c in (moved.checkpoint(), whole.checkpoint())
    )
    torch.testing.assert_close(ours, expected, atol=1e-4, rtol=1e-3)
    assert FaceRecognition.load_from_checkpoint(moved.path()).head.centres.shape == (6, 64)


@pytest.mark.slow
def test_fine_tuning_on_two_ranks_starts_from_the_trained_centres(new_run):
    trained = new_run(name="trained").fit()
    run = new_run("face", f"--fine_tune.weights={trained.path()}", "--model.lr=0")
    assert "New for" not in finish(run.start("--trainer.devices=2"))
    assert torch.equal(*(r.checkpoint()["state_dict"]["head.centres"] for r in (run, trained)))


def test_a_step_on_noise_moves_only_the_sampled_centres(new_run):
    args = ("--data.root=:noise:5000", "--model.sample_rate=0.01", "--checkpoints.every_n_steps=1")
    run = new_run("face", *args, "--trainer.max_steps=2", "--model.schedule=null").fit()
    before, after = (
        run.checkpoint(n)["state_dict"]["head.centres"] for n in ("step-0000001", "last")
    )
    assert (before != after).any(1).sum() == 50


@pytest.mark.parametrize("algorithm", ["norm", "value"])
@pytest.mark.parametrize("clip_head", [False, True])
def test_clipping_covers_the_centres_unless_told_not_to(algorithm, clip_head):
    module = FaceRecognition(
        torch.nn.Linear(3, 4), 9, embedding_size=4, sample_rate=0.5, clip_head=clip_head
    )
    module.head(module.net(torch.randn(3, 3)), torch.arange(3))[0].backward()
    module.configure_gradient_clipping(None, 1e-3, algorithm)
    assert 0 < module.net.weight.grad.abs().max() <= 1.001e-3
    assert (module.head.centres.grad.to_dense().abs().max() <= 1.001e-3) == clip_head


@pytest.mark.slow
def test_the_head_stays_whole_under_lightnings_averaging(new_run):
    run = new_run("face", callbacks_arg("lightning.pytorch.callbacks.WeightAveraging"))
    finish(run.start("--trainer.devices=2"))
    assert run.checkpoint()["state_dict"]["head.centres"].shape == (6, 64)


@pytest.mark.parametrize("margins", [(Margin, AdaFace), (AdaFace, Margin)])
def test_centres_carry_over_to_another_margin(margins):
    old, new = (FaceRecognition(torch.nn.Linear(3, 4), 9, m(), embedding_size=4) for m in margins)
    torch.save(old.state_dict(), "old.pt")
    load_for_new_labels(new, read_checkpoint("old.pt"))
    assert torch.equal(new.head.centres, old.head.centres)
