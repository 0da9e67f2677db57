"""A training step through lit_tasks, against a bare loop over batches that are already loaded.

Usage: python -m benchmarks.overhead [CONFIG ROOT]...

Both sides have the same module, batch size, precision and optimiser. The ratio is the share of the
time that goes to the net and the optimiser; the rest is loading, augmentation, logging and
Lightning. Without arguments it times the four demos.
"""

import contextlib
import io
import itertools
import statistics
import sys
import tempfile
import time

import torch
from lightning import Callback

from lit_tasks.cli import main

WARM_UP_STEPS, TIMED_STEPS = 20, 100
TASKS = ("classification", "face", "gait", "pose")


class Stopwatch(Callback):
    """Times the run's steps, and then repeats its batches in a bare loop."""

    seconds: dict[str, float] = {}  # noqa: RUF012

    def __init__(self):
        self.marks, self.batches = [], []

    def mark(self, device):
        if len(self.marks) in (WARM_UP_STEPS, WARM_UP_STEPS + TIMED_STEPS):
            torch.get_device_module(device).synchronize()
        self.marks.append(time.perf_counter())

    def per_step(self):
        return (self.marks[WARM_UP_STEPS + TIMED_STEPS] - self.marks[WARM_UP_STEPS]) / TIMED_STEPS

    def on_train_batch_start(self, trainer, module, batch, batch_idx):
        self.mark(module.device)
        self.batches = [*self.batches[-3:], batch]

    def on_train_end(self, trainer, module):
        self.seconds["fit"], self.marks = self.per_step(), []
        (optimizer,) = trainer.optimizers
        for batch in itertools.islice(itertools.cycle(self.batches), trainer.max_steps):
            self.mark(module.device)
            with trainer.precision_plugin.forward_context():
                loss = sum(module.losses(batch).terms.values())
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        self.seconds["bare"] = self.per_step()


def measure(config, root):
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()):
        steps = WARM_UP_STEPS + TIMED_STEPS + 1
        main(
            [
                "fit",
                f"--config={config}",
                f"--data.root={root}",
                f"--trainer.default_root_dir={folder}",
                f"--trainer.max_steps={steps}",
                "--trainer.max_epochs=null",
                "--trainer.limit_val_batches=0",
                f"--trainer.callbacks+={__name__}.Stopwatch",
            ]
        )
    return dict(Stopwatch.seconds)


if __name__ == "__main__":
    demos = [(f"configs/{task}/demo.yaml", ":synthetic:") for task in TASKS]
    print(f"{'config':<44}{'fit ms':>8}{'bare ms':>9}{'ratio':>7}")
    for config, root in list(zip(sys.argv[1::2], sys.argv[2::2], strict=True)) or demos:
        runs = [measure(config, root) for _ in range(3)]
        fit, bare = (statistics.median(run[side] for run in runs) for side in ("fit", "bare"))
        print(f"{config:<44}{1000 * fit:>8.1f}{1000 * bare:>9.1f}{bare / fit:>7.2f}", flush=True)
