import json
import shutil
from pathlib import Path

import pytest

from lit_tasks.cli import main
from tests.pose.inputs import write_mpii
from tests.recipes import parameters, read_recipe
from tests.support import REPO

STEPS = {169: 1e-3, 170: 1e-4, 200: 1e-5}
COSINE_230, COSINE_240 = ({0: 1e-4, n // 2: 5.5e-5, n: 1e-5} for n in (230, 240))
# Batch, epochs, parameters, and lr by epoch.
RECIPES = {
    "coco_simple_baseline_r50": (128, 140, 33_999_697, {89: 1e-3, 90: 1e-4, 120: 1e-5}),
    "coco_hrnet_w32": (128, 210, 28_536_113, STEPS),
    "coco_hrnet_w48": (128, 210, 63_595_745, STEPS),
    "coco_hrnet_w32_udp": (512, 210, 28_536_113, {0: 5e-7, 2: 5e-4, 170: 5e-5, 200: 5e-6}),
    "mpii_hrnet_w32": (128, 210, 28_536_113, STEPS),
    "coco_transpose_r_a3": (28, 230, 5_195_345, COSINE_230),
    "coco_transpose_r_a4": (20, 230, 5_985_105, COSINE_230),
    "coco_transpose_h_s": (32, 240, 8_019_281, COSINE_240),
    "coco_transpose_h_a4": (14, 240, 17_306_129, COSINE_240),
    "coco_transpose_h_a6": (56, 240, 17_455_697, COSINE_240),
}


def test_every_recipe_is_checked():
    shipped = {path.stem for path in REPO.glob("configs/pose/*.yaml")}
    assert shipped - {"demo", "finetune", "lspet"} == RECIPES.keys()


@pytest.mark.parametrize("name", RECIPES)
def test_batch_length_size_and_rates_are_the_sources(name):
    batch, epochs, size, rates = RECIPES[name]
    recipe = read_recipe("pose", name, samples=149_813, num_keypoints=17)
    assert (recipe.batch, recipe.steps) == (batch, epochs * recipe.epoch)
    assert parameters(recipe.module) == size
    assert recipe.optimizer["init_args"]["weight_decay"] == 0
    assert {e: recipe.lr(e * recipe.epoch) for e in rates} == pytest.approx(rates)


def write_coco(root, tiny):
    shutil.copytree(tiny["pose"], root)
    people = json.loads((root / "annotations/val.json").read_text())["annotations"][:2]
    boxes = root / "person_detection_results/COCO_val2017_detections_AP_H_56_person.json"
    boxes.parent.mkdir()
    boxes.write_text(json.dumps([person | {"score": 0.9} for person in people]))


@pytest.mark.parametrize("name", RECIPES)
@pytest.mark.parametrize("size", ["small", pytest.param("whole", marks=pytest.mark.slow)])
def test_a_step_on_generated_files(name, size, tiny):
    write_mpii(Path("data"), count=2) if "mpii" in name else write_coco(Path("data"), tiny)
    args = [f"--config=configs/pose/{name}.yaml", "--data.root=data", "--data.batch_size=2"]
    args += ["--trainer.max_steps=1", "--model.compile=false", "--model.net.pretrained=false"]
    if size == "small":
        args += ["--data.image_size=64", "--trainer.num_sanity_val_steps=0"]
        args += ["--model.net.image_size=64"] * ("transpose" in name)
        args += ["--model.net.width=16"] * ("hrnet" in name)
    main(["fit", *args, "--trainer.default_root_dir=run"])
    metrics = json.loads(Path("run/metrics.json").read_text())
    assert metrics["step"] == 1
    assert ("val/pckh" in metrics) == ("mpii" in name) != metrics["val/detector_boxes"]
    assert Path("run/checkpoints/best.ckpt").exists()
