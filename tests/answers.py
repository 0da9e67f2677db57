"""Scores computed from the files that ``predict`` writes, apart from the modules' own metrics."""

import csv
import json
import shutil
from pathlib import Path

import numpy as np
import torch
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from lit_tasks.face.pairs import draw_pairs
from lit_tasks.face.protocols import Pairs


def inputs_of(task, root):
    """A folder with the validation split's files."""
    if task != "pose":
        return root if task == "gait" else root / "val"
    Path("photos").mkdir(exist_ok=True)
    for image in json.loads((root / "annotations/val.json").read_text())["images"]:
        shutil.copy(root / "images" / image["file_name"], "photos")
    return Path("photos")


def poses_of(output, root):
    """The results under the labels' ids."""
    images = json.loads((root / "annotations/val.json").read_text())["images"]
    id_of = {image["file_name"]: image["id"] for image in images}
    found = json.loads((output / "results.json").read_text())
    return [pose | {"image_id": id_of[pose["file_name"]]} for pose in found]


def pixel_error(output, root):
    labels = json.loads((root / "annotations/val.json").read_text())["annotations"]
    truth = {label["image_id"]: label["keypoints"] for label in labels}
    gaps = [np.subtract(p["keypoints"], truth[p["image_id"]]) for p in poses_of(output, root)]
    return np.linalg.norm(np.reshape(gaps, (-1, 3))[:, :2], axis=1).mean()


def table(folder, name="predictions.csv"):
    with (folder / name).open(encoding="utf-8") as file:
        return list(csv.DictReader(file))


def top1_of(output, root, checkpoint):
    rows = table(output)
    return np.mean([row["path"].split("/")[0] == row["class_1"] for row in rows])


def accuracy_of(output, root, checkpoint):
    people = np.unique([row["path"].split("/")[0] for row in table(output)], return_inverse=True)[1]
    embeddings = torch.from_numpy(np.load(output / "embeddings.npy"))
    pairs = Pairs(draw_pairs(people), len(people))
    return pairs.evaluate(embeddings, torch.ones(len(people))).scores["accuracy"]


def rank1_of(output, root, checkpoint):
    keys = np.array([row["path"].split("/") for row in table(output)])
    parts = torch.from_numpy(np.load(output / "embeddings.npy")).transpose(0, 1)
    saved = torch.load(checkpoint, weights_only=True)["lit_tasks"]
    if saved["model"]["init_args"].get("distance") == "cosine":
        distances = 1 - torch.cosine_similarity(parts[:, None], parts[:, :, None], dim=3)
    else:
        distances = torch.cdist(parts, parts)
    distances, unseen = distances.mean(0).numpy(), ~np.isin(keys[:, 0], saved["names"])
    types, views = np.unique(keys[:, 1]), np.unique(keys[:, 2])
    known, cells = np.isin(keys[:, 1], types[: len(types) // 2]), []
    for first, second in ((a, b) for a in views for b in views if a != b):
        probes, gallery = (
            unseen & ~known & (keys[:, 2] == first),
            unseen & known & (keys[:, 2] == second),
        )
        nearest = distances[probes][:, gallery].argmin(1)
        cells.append(np.mean(keys[gallery][nearest, 0] == keys[probes, 0]))
    return np.mean(cells)


def ap_of(output, root, checkpoint):
    labels = root / "annotations/val.json"
    coco = COCO(labels)
    coco.dataset.setdefault("info", {})
    evaluation = COCOeval(coco, coco.loadRes(poses_of(output, root)), "keypoints")
    evaluation.params.kpt_oks_sigmas = np.full(
        len(coco.dataset["categories"][0]["keypoints"]), 0.05
    )
    for stage in (evaluation.evaluate, evaluation.accumulate, evaluation.summarize):
        stage()
    return evaluation.stats[0]


SCORES = {"classification": top1_of, "face": accuracy_of, "gait": rank1_of, "pose": ap_of}
