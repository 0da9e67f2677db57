import json
import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from torch import nn

from lit_tasks.cli import main
from lit_tasks.pose import KeypointScores, PoseDataModule, PoseEstimation, UDPCodec
from lit_tasks.pose.nms import suppress
from lit_tasks.pose.protocol import COCO_FIGURES
from lit_tasks.pose.skeleton import COCO_SIGMAS, oks_sigmas
from tests.pose import inputs
from tests.references import numbers
from tests.support import refusal, stock_trainer


def scored(protocol, points, peaks=None):
    metric = KeypointScores(oks_sigmas(None, points.shape[1], protocol.names), protocol)
    points = torch.as_tensor(points).float()
    peaks = torch.rand(points.shape[:2]) if peaks is None else peaks
    metric.update(points, peaks, points, peaks, torch.arange(len(points)))
    return {name: value.item() for name, value in metric.compute().items()}, metric.results


def check_against_pycocotools(root, name, noise, boxes=None):
    """Predict the labelled pose that is nearest to each box, with noise."""
    protocol = PoseDataModule(root, val_annotations=name, val_boxes=boxes).split("val").protocol
    ours, theirs = (
        np.column_stack([1e4 * b.images, b.xywh]) for b in (protocol.boxes, protocol.truth.boxes)
    )
    points = torch.tensor(protocol.truth.keypoints[np.abs(ours[:, None] - theirs).sum(2).argmin(1)])
    scores, results = scored(
        protocol, points + noise * torch.rand(len(points), 1, 1) * torch.randn(points.shape)
    )
    truth = COCO(root / name)
    evaluation = COCOeval(truth, truth.loadRes(json.loads(json.dumps(results))), "keypoints")
    if points.shape[1] != 17:
        evaluation.params.kpt_oks_sigmas = np.full(points.shape[1], 0.05)
    evaluation.evaluate()
    evaluation.accumulate()
    evaluation.summarize()
    assert 0.05 < scores["ap"] < 0.95
    assert [scores.get(key, -1) for key in COCO_FIGURES] == pytest.approx(evaluation.stats)
    assert scores["detector_boxes"] == (boxes is not None) != ("pck" in scores)
    return len(results), len(points)


@pytest.fixture
def crowded(tiny, tmp_path):
    """Several people and crowds per image, two categories, and three detector boxes for each."""
    shutil.copytree(tiny["pose"], tmp_path / "data")
    document = json.loads((tiny["pose"] / "annotations/train.json").read_text())
    document["categories"].append(document["categories"][0] | {"id": 7})
    for number, annotation in enumerate(document["annotations"]):
        annotation.update(image_id=1 + number // 4, category_id=7 if number % 5 else 1)
        annotation["area"] *= 1 + number % 2 * 9
        if number % 8 == 0:
            annotation.update(iscrowd=number % 16 // 8, keypoints=[0] * 27, num_keypoints=0)
    fields = ("image_id", "category_id", "bbox")
    boxes = [
        {k: a[k] for k in fields} | {"score": s}
        for a in document["annotations"]
        for s in (0.9, 0.5, 0.2)
    ]
    boxes += [boxes[0] | {"image_id": 40}, boxes[0] | {"category_id": 3}]
    (tmp_path / "data/shared.json").write_text(json.dumps(document))
    (tmp_path / "data/boxes.json").write_text(json.dumps(boxes))
    return tmp_path / "data"


def test_the_ten_figures_equal_pycocotools_on_labelled_and_detected_boxes(crowded):
    assert check_against_pycocotools(crowded, "shared.json", noise=6) == (42, 42)
    kept, boxes = check_against_pycocotools(crowded, "shared.json", noise=6, boxes="boxes.json")
    assert 42 < kept < boxes == 145


@pytest.mark.realdata
@pytest.mark.parametrize("boxes", [None, "test_coco_det_AP_H_56.json"])
def test_the_ten_figures_equal_pycocotools_on_coco_labels(boxes, real_data):
    check_against_pycocotools(real_data / "pose/mmpose_samples/coco", "test_coco.json", 8, boxes)


def test_a_pose_scores_its_box_times_the_mean_of_its_confident_peaks(crowded):
    protocol = (
        PoseDataModule(crowded, val_annotations="shared.json", val_boxes="boxes.json")
        .split("val")
        .protocol
    )
    peaks = torch.tensor([[0.9, 0.5, *[0.2] * 7]] * 3)
    _, results = scored(protocol, 100 * torch.rand(3, 9, 2), peaks)
    assert [record["score"] for record in results] == pytest.approx([0.63, 0.35, 0.14])


@pytest.mark.parametrize("kind", ["hard", "soft"])
def test_suppression_equals_hrnets(kind):
    kept = suppress(*inputs.repeated_poses(), list(COCO_SIGMAS.values()), kind, 0.9)
    assert kept == numbers("pose", "HRNet")["nms"][kind]
    assert 3 < len(kept) < 30


def test_mpii_crops_and_pckh_equal_hrnets(tmp_path):
    points, expected = inputs.write_mpii(tmp_path), numbers("pose", "HRNet")["mpii"]
    data = PoseDataModule(tmp_path, image_size=256, convention="hrnet")
    crops = data.split("val")
    np.testing.assert_allclose(
        data.framing.matrix(crops.boxes.xywh[0]), expected["matrix"], atol=1e-4
    )
    scores, _ = scored(crops.protocol, points)
    wrists = (scores["pckh_left_wrist"] + scores["pckh_right_wrist"]) / 2
    assert [scores["pckh"], scores["pckh_head_top"], wrists] == pytest.approx(
        [expected[k] for k in ("Mean", "Head", "Wrist")]
    )
    assert data.preprocessing["mirror_order"] == [
        5,
        4,
        3,
        2,
        1,
        0,
        6,
        7,
        8,
        9,
        15,
        14,
        13,
        12,
        11,
        10,
    ]
    assert data.split("test") is None


def test_test_dev_gets_a_results_file_and_validation_its_pictures(new_run, crowded, capsys):
    images = json.loads((crowded / "shared.json").read_text())["images"]
    listing = {"images": images, "categories": [{"id": 1, "name": "person"}]}
    (crowded / "image_info_test-dev.json").write_text(json.dumps(listing))
    run = new_run(
        "pose", f"--data.root={crowded}", "--data.test_annotations=image_info_test-dev.json"
    ).fit()
    assert "7 whole frames" in run.log
    for name in ("poses", "heatmaps"):
        assert cv2.imread(str(run.folder / f"pictures/val_{name}.png")).std() > 10
    assert "data.test_boxes" in refusal(run.command(subcommand="test"), capsys)
    main(run.command("--data.test_boxes=boxes.json", "--model.nms=none", subcommand="test"))
    results = json.loads(Path(run.folder, "scores/data/test_results.json").read_text())
    assert "31 detector boxes of boxes.json" in capsys.readouterr().out
    assert len(results) == 31
    assert results[-1]["image_id"] == 40
    assert results[0].keys() == {"image_id", "category_id", "keypoints", "score"}
    assert "test/ap" not in run.other_scores


def test_pck_counts_labelled_points_within_a_tenth_of_the_longer_side():
    metric, keypoints = (
        KeypointScores([0.05] * 4),
        torch.tensor([[[0, 0], [50, 0], [0, 200], [900, 0]]]),
    )
    errors = torch.tensor([[[0, 19.0], [15, 15], [0, 0], [99, 99]]])
    metric.update(keypoints + errors, torch.ones(1, 4), keypoints, torch.tensor([[1, 1, 1, 0]]))
    assert metric.compute()["pck"].item() == pytest.approx(2 / 3)


@pytest.mark.parametrize("convention", ["udp", "hrnet", "transpose"])
def test_perfect_heatmaps_score_one_through_the_whole_way_back(convention, tiny):
    data = PoseDataModule(tiny["pose"], image_size=(128, 96), convention=convention)
    _, keypoints, visible, *_ = next(iter(data.val_dataloader()))
    module = PoseEstimation(nn.Sequential(nn.Conv2d(3, 9, 1)), 9, sigmas=0.01)
    heatmaps = UDPCodec().encode(keypoints, visible, (128, 96), (64, 48))[0]
    module.net.register_forward_hook(lambda *_: heatmaps)
    (scores,) = stock_trainer().validate(module, data, verbose=False)
    assert scores["val/ap"] == scores["val/pck"] == 1


def test_perfect_poses_score_one_in_a_herd_and_on_a_lone_files_held_out_detections(tiny):
    shutil.copytree(tiny["pose"] / "images", "images")
    document = json.loads((tiny["pose"] / "annotations/train.json").read_text())
    for number, annotation in enumerate(document["annotations"]):
        annotation.update(image_id=1 + number % 2, score=1)
    Path("labels.json").write_text(json.dumps(document))
    Path("boxes.txt").write_text(json.dumps(document["annotations"]))
    protocol = PoseDataModule(".", val_share=0.5, val_boxes="boxes.txt").split("val").protocol
    assert len(protocol.detections) == len(protocol.truth.boxes) == 24
    assert scored(protocol, protocol.truth.keypoints)[0]["ap"] == 1
