import pytest
import torch
from lightning import Callback

from lit_tasks.classification import ClassificationDataModule, ConvNet, ImageClassification
from lit_tasks.cli import main
from lit_tasks.core import Checkpoints
from tests.support import callbacks_arg, stock_trainer


class Scripted(Callback):
    """Logs a score that peaks at step 4."""

    def on_validation_epoch_end(self, trainer, module):
        module.log("val/scripted", -abs(trainer.global_step - 4.0))


def test_best_follows_the_score_and_last_the_newest_state(new_run):
    args = [callbacks_arg(f"{__name__}.Scripted"), "--checkpoints.monitor=val/scripted"]
    run = new_run("face", *args, "--trainer.val_check_interval=2")
    run.fit("--trainer.max_steps=5").fit("--trainer.max_steps=9")
    assert run.checkpoint("best")["global_step"] == 4
    assert run.checkpoint("last")["global_step"] == 9
    main(run.command("--ckpt_path=best", subcommand="validate"))
    assert run.metrics["step"] == 4


def test_a_stock_trainer_finds_the_best_checkpoint(tiny):
    data = ClassificationDataModule(tiny["classification"], image_size=16, batch_size=8)
    trainer = stock_trainer(max_steps=2, callbacks=[Checkpoints()])
    trainer.fit(ImageClassification(ConvNet(), 8), data)
    trainer.test(datamodule=data, ckpt_path="best", verbose=False)
    assert trainer.ckpt_path.endswith("best.ckpt")


def test_snapshots_fall_on_their_steps_and_epochs(new_run):
    args = ["--checkpoints.every_n_steps=6", "--checkpoints.every_n_epochs=2"]
    run = new_run("face", *args).fit("--trainer.max_steps=18")
    names = sorted(path.stem for path in run.path().parent.glob("*-*.ckpt"))
    steps = {name: run.checkpoint(name)["global_step"] for name in names}
    assert steps == {"epoch-0002": 16, "step-0000006": 6, "step-0000012": 12, "step-0000018": 18}


def test_the_average_is_what_is_scored_and_saved(new_run):
    plain = new_run("pose", name="plain").fit().checkpoint()["state_dict"]
    run = new_run("pose", "--average.decay=0.9", "--model.sigmas=0.5").fit()
    fitted, checkpoint = run.metrics, run.checkpoint()
    live, key = checkpoint["callbacks"]["AverageWeights"]["live"], "net.final_layer.weight"
    assert torch.equal(live[key], plain[key])
    assert not torch.equal(checkpoint["state_dict"][key], plain[key])
    main(run.command(subcommand="validate"))
    assert run.metrics == pytest.approx(fitted, abs=0)
