import itertools
import json
import pickle
from pathlib import Path

import numpy as np
import pytest

from lit_tasks.cli import main
from tests.gait.inputs import LAYOUTS
from tests.recipes import parameters, read_recipe
from tests.support import REPO

CLASSES = {"casia_b": 74, "oumvlp": 5153, "gait3d": 3000, "grew": 20000}
PARTITIONS = {"oumvlp": "OUMVLP", "gait3d": "Gait3D", "grew": "GREW"}
# P, K, lr, milestones and length in thousands of steps, and millions of parameters.
RECIPES = {
    "casia_b_baseline": (8, 16, 0.1, [20, 40, 60], 3.78),
    "casia_b_gaitset": (8, 16, 0.1, [10, 20, 30, 40], 2.59),
    "casia_b_gaitpart": (8, 16, 1e-4, [100, 120], 1.20),
    "casia_b_gaitgl": (8, 8, 1e-4, [70, 80], 3.10),
    "casia_b_gaitbase": (8, 16, 0.1, [20, 40, 50, 60], 7.31),
    "oumvlp_gaitbase": (32, 8, 0.1, [60, 80, 100, 120], 28.11),
    "gait3d_gaitbase": (32, 4, 0.1, [20, 40, 50, 60], 19.29),
    "grew_gaitbase": (32, 4, 0.1, [80, 120, 150, 180], 88.92),
    "casia_b_deepgaitv2": (8, 16, 0.1, [20, 40, 50, 60], 8.34),
    "gait3d_deepgaitv2": (32, 4, 0.1, [20, 40, 50, 60], 25.49),
    "grew_deepgaitv2": (32, 4, 0.1, [80, 120, 150, 180], 95.12),
}


def test_every_recipe_is_checked():
    shipped = {path.stem for path in REPO.glob("configs/gait/*.yaml")}
    assert shipped - {"demo", "finetune", "casia_a"} == RECIPES.keys()


@pytest.mark.parametrize("name", RECIPES)
def test_batch_length_size_and_rates_are_the_sources(name):
    subjects, each, lr, ends, millions = RECIPES[name]
    recipe = read_recipe("gait", name, 8000, num_classes=CLASSES[name.rpartition("_")[0]])
    assert recipe.config["data"]["init_args"]["sequences_per_subject"] == each
    assert (recipe.batch, recipe.steps) == (subjects * each, 1000 * ends[-1])
    assert round(parameters(recipe.module) / 1e6, 2) == millions
    for drops, (start, end) in enumerate(itertools.pairwise([0, *ends])):
        assert recipe.lr(1000 * start) == recipe.lr(1000 * end - 1) == pytest.approx(lr / 10**drops)


def write_tree(data_set):
    """Two subjects to train on and two to score, as OpenGait lays them out."""
    types, views = LAYOUTS[data_set]
    types = ["nm-01", "nm-05", "bg-01", "cl-01"] if data_set == "casia_b" else types
    keys = list(itertools.product(("001", "002", "003", "004"), types, views[:1]))
    for number, key in enumerate([*keys, ("probe", "03", "video")]):
        Path("data", *key).mkdir(parents=True)
        frames = np.random.default_rng(number).integers(
            256, size=(1 + number % 3, 64, 64), dtype=np.uint8
        )
        Path("data", *key, "frames.pkl").write_bytes(pickle.dumps(frames))
    sets = {
        "TRAIN_SET": ["001", "002"],
        "TEST_SET": ["003", "004", "probe"],
        "PROBE_SET": ["-".join(keys[-1])],
    }
    Path(f"data/{PARTITIONS.get(data_set)}.json").write_text(json.dumps(sets))


@pytest.mark.parametrize("name", RECIPES)
@pytest.mark.parametrize("size", ["short", pytest.param("whole", marks=pytest.mark.slow)])
def test_a_step_on_generated_files(name, size):
    write_tree(name.rpartition("_")[0])
    args = [
        f"--config=configs/gait/{name}.yaml",
        "--data.root=data",
        "--trainer.default_root_dir=run",
    ]
    args += ["--data.batch_size=2", "--data.sequences_per_subject=1", "--data.val_subjects=3"]
    args += ["--trainer.max_steps=1", "--model.compile=false"]
    if size == "short":
        args += ["--data.frames=[3, 4]"] + ["--model.net.width=8"] * name.endswith(("base", "v2"))
    main(["fit", *args])
    metrics = json.loads(Path("run/metrics.json").read_text())
    assert metrics["step"] == 1
    assert "val/rank1" in metrics
    if name.startswith("grew"):
        main(["test", *args])
        assert Path("run/test_submission.csv").read_text().splitlines()[1].startswith("video,")
