"""Detectors of people, and following them with few detections."""

import json
import sys
from pathlib import Path
from urllib.error import URLError

import numpy as np
import pytest
import torch
from torchvision import models

from lit_tasks.core import InputError
from lit_tasks.core.tracking.detector import Detector
from lit_tasks.core.tracking.following import Follower

FPS, STRETCH = 30, 15


def followed(scene, count):
    """Each frame's boxes, and the number of detections. A frame's image is its number."""
    follower = Follower(lambda n: np.reshape(scene(n), (-1, 5)).astype(float), 0.5)
    frames = np.split(np.arange(count), range(1, count, STRETCH))
    boxes = [one for own in frames for one in follower.follow(own / FPS, own)]
    return boxes, follower.detections


def test_people_who_cross_keep_their_ids_and_cost_few_detections():
    def scene(n):
        return [[2 * n, 0, 30, 80, 0.9], [300 - 2 * n, 10, 30, 80, 0.9]]

    boxes, detections = followed(scene, 151)
    np.testing.assert_allclose([[own[1], own[2]] for own in boxes], [scene(n) for n in range(151)])
    assert detections < 15


def test_a_runner_who_turns_is_looked_for_more_often():
    def scene(n):
        return [[12 * abs(n - 50), 0, 30, 80, 0.9]]

    boxes, detections = followed(scene, 91)
    assert all(list(own) == [1] for own in boxes[:50])
    assert (
        max(abs(box[0] - scene(n)[0][0]) for n, own in enumerate(boxes) for box in own.values())
        < 13
    )
    assert all(len(own) == 1 for own in boxes)
    assert detections < 30


def test_a_cut_is_found_to_the_frame():
    boxes, _ = followed(lambda n: [[0 if n < 21 else 200, 0, 30, 80, 0.9]], 46)
    assert [list(own) for own in boxes] == [[1]] * 21 + [[2]] * 25


def test_an_unsure_box_carries_a_track_on_and_starts_none():
    boxes, _ = followed(lambda n: [[0, 0, 30, 80, 0.3 if n else 0.9], [99, 0, 30, 80, 0.3]], 31)
    assert [list(own) for own in boxes] == [[1]] * 31


@pytest.fixture
def yolos():
    """A tiny detector whose every query boxes the middle of the photo as its second class."""
    transformers = pytest.importorskip("transformers")
    config = transformers.YolosConfig(
        **{"hidden_size": 8, "intermediate_size": 8, "image_size": [32, 32]},
        **{"num_hidden_layers": 2, "num_attention_heads": 1, "num_detection_tokens": 3},
        id2label={0: "cat", 1: "Person"},
    )
    net = transformers.YolosForObjectDetection(config)
    with torch.no_grad():
        net.class_labels_classifier.layers[-1].bias[1] = 9
    net.save_pretrained("models/tiny")
    settings = {"image_processor_type": "YolosImageProcessor", "size": {"height": 32, "width": 32}}
    Path("models/tiny/preprocessor_config.json").write_text(json.dumps(settings))
    return Path("models/tiny")


@pytest.mark.parametrize("name", ["models/tiny", "owner/tiny"])
def test_a_transformers_detector_boxes_each_person_once(name, yolos, monkeypatch):
    monkeypatch.setenv("LIT_TASKS_MODELS", "models")
    with torch.inference_mode():
        found = Detector(name)(np.zeros((100, 200, 3), np.uint8), torch.device("cpu"))
    np.testing.assert_allclose(found, [[50, 25, 100, 50, 1]], atol=0.5)


def test_a_detectors_pickles_and_code_are_not_run(yolos):
    from safetensors.torch import load_file

    torch.save(load_file(yolos / "model.safetensors"), yolos / "pytorch_model.bin")
    weights = (yolos / "model.safetensors").rename("aside")
    with pytest.raises(InputError, match=r"no file named model\.safetensors"):
        Detector(yolos)
    weights.rename(yolos / "model.safetensors")
    (yolos / "own.py").write_text("open('ran', 'w')")
    classes = {"AutoConfig": "own.Config", "AutoModelForObjectDetection": "own.Net"}
    (yolos / "config.json").write_text(json.dumps({"model_type": "own", "auto_map": classes}))
    with pytest.raises(InputError, match="custom code"):
        Detector(yolos)
    assert not Path("ran").exists()


def test_a_detector_of_other_things_is_refused(yolos):
    config = yolos / "config.json"
    config.write_text(config.read_text().replace("Person", "dog"))
    with pytest.raises(InputError, match="no class 'person', only cat, dog"):
        Detector(yolos)


def test_what_is_missing_is_named(monkeypatch):
    def offline(*_, **__):
        raise URLError("no route")

    monkeypatch.setitem(sys.modules, "transformers", None)
    monkeypatch.setattr(models, "get_model", offline)
    with pytest.raises(InputError, match=r"lit_tasks\[detect\]"):
        Detector("owner/name")
    with pytest.raises(InputError, match=r"no route.*LIT_TASKS_MODELS.*from the hub"):
        Detector()
    with pytest.raises(InputError, match="no detector 'yolo'"):
        Detector("yolo")
