import json

import numpy as np
import pytest
import torch
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from torch import nn

from lit_tasks.pose import KeypointScores, PoseDataModule, PoseEstimation, UDPCodec
from lit_tasks.pose.formats.coco import read_coco
from lit_tasks.pose.skeleton import oks_sigmas
from tests.support import stock_trainer


def check_against_pycocotools(path, root, noise):
    labels = read_coco(path, root)
    sigmas = oks_sigmas(None, len(labels.names), labels.names)
    points = torch.tensor(labels.keypoints) + noise * torch.randn(labels.keypoints.shape)
    peaks = torch.rand(labels.visible.shape) * 0.7 + 0.3
    metric = KeypointScores(sigmas, labels.ignored)
    columns = labels.keypoints, labels.visible, labels.boxes, labels.areas, labels.images
    metric.update(points, peaks, *map(torch.tensor, columns))

    truth = COCO(path)
    results = [
        {
            "image_id": truth.dataset["images"][image]["id"],
            "category_id": 1,
            "keypoints": torch.column_stack([xy, peak]).flatten().tolist(),
            "score": peak.mean().item(),
        }
        for image, xy, peak in zip(labels.images, points, peaks, strict=True)
    ]
    evaluation = COCOeval(truth, truth.loadRes(results), "keypoints")
    if len(sigmas) != 17:
        evaluation.params.kpt_oks_sigmas = np.full(len(sigmas), 0.05)
    evaluation.evaluate()
    evaluation.accumulate()
    evaluation.summarize()
    scores = metric.compute()
    assert 0.1 < scores["ap"] < 0.9
    assert [scores[key] for key in ("ap", "ap50", "ap75")] == pytest.approx(evaluation.stats[:3])


def test_ap_equals_pycocotools_with_crowds_and_shared_images(tiny, tmp_path):
    document = json.loads((tiny["pose"] / "annotations/train.json").read_text())
    for number, annotation in enumerate(document["annotations"]):
        annotation["image_id"] = 1 + number // 4
        if number % 8 == 0:
            annotation.update(iscrowd=number % 16 // 8, keypoints=[0] * 27, num_keypoints=0)
    (tmp_path / "shared.json").write_text(json.dumps(document))
    check_against_pycocotools(tmp_path / "shared.json", tiny["pose"], noise=2.5)


@pytest.mark.realdata
def test_ap_equals_pycocotools_on_coco_labels(real_data):
    root = real_data / "pose/mmpose_samples/coco"
    check_against_pycocotools(root / "test_coco.json", root, noise=5)


def test_pck_counts_labelled_points_within_a_tenth_of_the_longer_side():
    metric, keypoints = KeypointScores([0.05] * 4), torch.zeros(1, 4, 2)
    points = torch.tensor([[[0, 19.0], [15, 15], [0, 0], [99, 99]]])
    visible, box = torch.tensor([[1, 1, 1, 0]]), torch.tensor([[0, 0, 50, 200.0]])
    metric.update(points, torch.ones(1, 4), keypoints, visible, box)
    assert metric.compute()["pck"] == pytest.approx(2 / 3)


def test_perfect_heatmaps_score_one_through_the_whole_way_back(tiny):
    data = PoseDataModule(tiny["pose"], image_size=(128, 96))
    _, keypoints, visible, *_ = next(iter(data.val_dataloader()))
    module = PoseEstimation(nn.Sequential(nn.Conv2d(3, 9, 1)), 9, sigmas=0.01)
    heatmaps = UDPCodec().encode(keypoints, visible, (128, 96), (64, 48))[0]
    module.net.register_forward_hook(lambda *_: heatmaps)
    (scores,) = stock_trainer().validate(module, data, verbose=False)
    assert scores["val/ap"] == scores["val/pck"] == 1
