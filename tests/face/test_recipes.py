import json
from pathlib import Path

import pytest

from lit_tasks.cli import main
from lit_tasks.face import make_pair_bin, pack_faces
from tests.recipes import parameters, read_recipe
from tests.support import REPO

R50, R100 = 43_590_848, 65_156_160
LINEAR = {0: 0.1, 5: 0.075, 10: 0.05, 20: 0}
# Training images, batch, epochs, the net's parameters, weight decay, and lr by epoch.
RECIPES = {
    "ms1mv3_r50": (5_179_510, 1024, 20, R50, 5e-4, LINEAR),
    "ms1mv3_r100": (5_179_510, 1024, 20, R100, 5e-4, LINEAR),
    "ms1mv3_mobilefacenet": (5_179_510, 1024, 40, 2_059_520, 1e-4, {0: 0.1, 30: 0.025}),
    "glint360k_r100": (17_091_657, 1024, 20, R100, 1e-4, LINEAR),
    "webface42m_r100": (42_474_557, 1024, 20, R100, 5e-4, LINEAR),
    "webface42m_vit_b": (42_474_557, 24576, 40, 113_833_472, 0.1, {1: 2.5e-4, 4: 1e-3, 22: 5e-4}),
    "adaface_r100": (5_822_653, 512, 26, R100, 5e-4, {11: 0.1, 12: 0.01, 20: 1e-3, 24: 1e-4}),
    "oneflow_ms1mv3_r50": (5_179_510, 1024, 25, R50, 5e-4, {9: 0.1, 10: 0.01, 16: 1e-3, 22: 1e-4}),
    # Its epochs are 100,000 steps, and it has no PReLU weights.
    "tensorflow_ms1m_r50": (
        10_000_000,
        100,
        20,
        R50 - 5888,
        5e-4,
        {1: 8e-4, 2: 4e-4, 3: 2.4e-4, 4: 8e-5},
    ),
}


def test_every_recipe_is_checked():
    shipped = {path.stem for path in REPO.glob("configs/face/*.yaml")}
    assert shipped - {"demo", "finetune", "orl"} == RECIPES.keys()


@pytest.mark.parametrize("name", RECIPES)
def test_batch_length_size_and_rates_are_the_sources(name):
    images, batch, epochs, size, decay, rates = RECIPES[name]
    recipe = read_recipe("face", name, images, num_classes=10)
    assert (recipe.batch, recipe.steps) == (batch, epochs * (images // batch))
    assert parameters(recipe.module.net) == size
    assert recipe.optimizer["init_args"]["weight_decay"] == decay
    assert {e: recipe.lr(e * recipe.epoch) for e in rates} == pytest.approx(rates, rel=1e-5)


@pytest.fixture(scope="module")
def pack(tiny, tmp_path_factory):
    root = tmp_path_factory.mktemp("pack")
    pack_faces(tiny["face"], root)
    (root / "list.txt").write_text(
        "".join(
            f"{tiny['face']}/val/val-000/0.png {tiny['face']}/val/val-00{k}/1.png {1 - k}\n"
            for k in (0, 1)
        )
    )
    for name in ("lfw", "cfp_fp", "agedb_30"):
        make_pair_bin(root / "list.txt", root / f"{name}.bin")
    return root


@pytest.mark.parametrize("name", RECIPES)
@pytest.mark.parametrize("size", ["narrow", pytest.param("whole", marks=pytest.mark.slow)])
def test_a_step_on_a_generated_pack(name, size, pack):
    args = [f"--config=configs/face/{name}.yaml", f"--data.root={pack}", "--data.batch_size=2"]
    args += ["--trainer.max_steps=1", "--model.compile=false", "--trainer.default_root_dir=run"]
    main(["fit", *args, *["--model.net.width=8"] * (size == "narrow" and "mobile" not in name)])
    metrics = json.loads(Path("run/metrics.json").read_text())
    assert metrics["step"] == 1
    assert {"val/accuracy", "val/lfw/accuracy", "val/cfp_fp/accuracy"} <= metrics.keys()
