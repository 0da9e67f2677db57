"""Start-up and ``predict`` at ten times the data. A ratio of 1 or more is no worse than linear."""

import os
import shutil
import sys
from functools import partial

import numpy as np

from benchmarks import files
from benchmarks.harness import Case, Rival

TENTH, LISTED = 1500, 200_000


def write_sets(scratch):
    """Faces in folders of ten, a tenth of them again, and a small checkpoint."""
    from lit_tasks.cli import main

    face = files.jpeg(np.random.default_rng(0), 112, 112)
    for share in (1, 10):
        for number in range(share * TENTH):
            files.write(scratch / f"scaling/{share}/{number // 10}/{number}.jpg", face)
    main(_fit(scratch, 1))
    shutil.copy("run/checkpoints/last.ckpt", scratch / "scaling.ckpt")


def _fit(scratch, share):
    command = ["fit", "--config=configs/face/demo.yaml", f"--data.root={scratch}/scaling/{share}"]
    return [
        *command,
        "--trainer.max_steps=1",
        "--trainer.default_root_dir=run",
        "--trainer.devices=1",
    ]


def _predict(scratch, share):
    return [
        "predict",
        f"--ckpt_path={scratch}/scaling.ckpt",
        f"--input={scratch}/scaling/{share}",
        "--output=out",
    ]


def run(command, share, meter):
    """After the imports, and as if it were repeated until it had seen the whole set."""
    from lit_tasks import inference  # noqa: F401
    from lit_tasks.cli import main

    meter.start()
    timing = meter.time(lambda: main(command(meter.scratch, share)), repeats=1, warm_up=False)
    return timing | {"seconds": timing["seconds"] * 10 / share}


def write_listed(scratch):
    """The same small images in class folders, and in one folder with a list of their bare names."""
    rng, rows = np.random.default_rng(0), ["id,label"]
    for number in range(LISTED):
        image = files.jpeg(rng, 32, 32)
        files.write(scratch / f"listed/folders/class{number % 100}/img_{number}.jpg", image)
        files.write(scratch / f"listed/list/train_images/img_{number}.jpg", image)
        rows.append(f"img_{number},class{number % 100}")
    (scratch / "listed/list/train.csv").write_text("\n".join(rows))


def first_step(layout, meter):
    """From the command to its first step, with nothing in the cache, and after importing torch."""
    from lit_tasks.cli import main

    os.environ["LIT_TASKS_CACHE"] = "cache"
    root = meter.scratch / "listed" / layout
    sys.argv[1:] = ["fit", "--config=configs/classification/demo.yaml", f"--data.root={root}"]
    meter.start()
    timing = meter.time_steps(main, steps=1, warm_up_steps=1)
    return meter.timing(timing["warm_up"])


CASES = [
    Case(
        f"scaling/{name}",
        partial(run, command, 10),
        [Rival("ten times a tenth", partial(run, command, 1), 1)],
        write_sets,
    )
    for name, command in (("start-up", _fit), ("predict", _predict))
]


CASES.append(
    Case(
        "scaling/listed files",
        partial(first_step, "list"),
        [Rival("in class folders", partial(first_step, "folders"), 1)],
        write_listed,
    )
)
