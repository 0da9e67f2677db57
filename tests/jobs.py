"""The files that each walk-through in the docs starts from, made from the demo data."""

import csv
import json
import shutil
from pathlib import Path

import numpy as np
import timm
import yaml

from lit_tasks.core.io.decoding import read_image
from tests.gait.scenes import film, walk
from tests.support import REPO
from tests.videos import write_video


def without_downloads(monkeypatch):
    """Pretrained nets start from random weights."""
    monkeypatch.setattr(timm.models._builder, "load_pretrained", lambda *_, **__: None)


def shorten_finetune(task, steps):
    """A config at hand outranks the shipped one of its name."""
    path = Path(f"configs/{task}/finetune.yaml")
    config = yaml.safe_load((REPO / path).read_text())
    config["trainer"] = {"max_steps": steps, "precision": "32-true"}
    config["data"].setdefault("init_args", {}).update({} if task == "gait" else {"image_size": 64})
    path.parent.mkdir(parents=True)
    path.write_text(yaml.safe_dump(config))


def classification(demo):
    shutil.copytree(demo / "train", "sorted")
    Path("unsorted").mkdir()
    for name, source in zip("ab", sorted(demo.glob("val/*/0.png")), strict=False):
        shutil.copy(source, f"unsorted/{name}.jpg")


def face(demo):
    shutil.copytree(demo / "train", "people")
    Path("photos").mkdir()
    for person in sorted(Path("people").iterdir())[:2]:
        shutil.copy(person / "0.png", f"photos/{person.name}.png")


def pose(demo):
    """A DeepLabCut project."""
    labels = json.loads((demo / "annotations/train.json").read_text())
    parts, folder = labels["categories"][0]["keypoints"], Path("labeled-data/monday")
    rows = [
        ["scorer", *["me"] * 2 * len(parts)],
        ["bodyparts", *np.repeat(parts, 2)],
        ["coords", *"xy" * len(parts)],
    ]
    ("project" / folder).mkdir(parents=True)
    for image, label in zip(labels["images"], labels["annotations"], strict=True):
        shutil.copy(demo / "images" / image["file_name"], "project" / folder)
        points = np.reshape(label["keypoints"], (-1, 3))[:, :2]
        rows.append([(folder / image["file_name"]).as_posix(), *points.ravel()])
    with ("project" / folder / "CollectedData_me.csv").open("w", newline="") as file:
        csv.writer(file).writerows(rows)
    Path("project/config.yaml").write_text(yaml.safe_dump({"scorer": "me", "bodyparts": parts}))
    write_video("clip.mp4", map(read_image, sorted(demo.glob("images/val-*"))[:2]))


def gait(demo):
    for number, build in enumerate(np.random.default_rng(0).uniform(size=(12, 9))):
        film(f"walks/{number}/1.mp4", walk(build, steps=20))
        film(f"walks/{number}/2.mp4", walk(build, steps=20)[..., ::-1])
    shutil.copy("walks/3/1.mp4", "street.mp4")


LAY_OUT = {"classification": classification, "face": face, "gait": gait, "pose": pose}
