import io
import re

from rich.console import Console

from lit_tasks.runs import progress


def test_a_terminal_shows_speed_and_time_left_and_the_log_keeps_them(new_run, monkeypatch):
    screen = io.StringIO()
    monkeypatch.setattr("rich._console", Console(file=screen, force_terminal=True, width=100))
    monkeypatch.setattr(progress, "REDRAW_SECONDS", 0)
    monkeypatch.setattr(progress, "LOG_SECONDS", 0)
    run = new_run().fit("--trainer.log_every_n_steps=1")
    status = r"step 3/4  epoch 1  loss [\d.]+  [\d,]+ samples/s  0:00:\d\d left"
    assert re.search(status, screen.getvalue())
    assert re.search(status, run.log)


def test_a_frozen_backbones_first_epoch_does_not_predict_the_others(new_run, monkeypatch):
    monkeypatch.setattr(progress, "REDRAW_SECONDS", 0)
    monkeypatch.setattr(progress, "LOG_SECONDS", 0)
    frozen = "--fine_tune.freeze_backbone_epochs=9", "--data.batch_size=16"
    lines = new_run("classification").fit(*frozen, "--trainer.max_steps=6").log
    assert re.search(r"step 2/6  epoch 1 .* left in this epoch\n", lines)
    assert re.search(r"step 5/6  epoch 2 .* left\n", lines)
