"""Poses in videos of real subjects."""

import json
from pathlib import Path

import cv2
import pytest

from lit_tasks import inference
from lit_tasks.cli import main
from tests.answers import ap_of
from tests.support import REPO

pytestmark = [pytest.mark.realdata, pytest.mark.slow]


def test_a_video_of_the_validation_frames_scores_as_validation_did(real_data):
    root = real_data / "pose/openfield"
    config = f"--config={REPO}/configs/pose/finetune.yaml"
    main(["fit", config, f"--data.root={root}", "--trainer.default_root_dir=run"])
    images = json.loads((root / "annotations/val.json").read_text())["images"]
    writer = cv2.VideoWriter("val.mkv", cv2.VideoWriter.fourcc(*"FFV1"), 30, (640, 480))
    for image in images:
        writer.write(cv2.imread(str(root / "images" / image["file_name"])))
    writer.release()
    inference.predict("run/checkpoints/last.ckpt", "val.mkv", "out")
    results = Path("out/results.json")
    poses = json.loads(results.read_text())
    results.write_text(
        json.dumps([p | {"file_name": images[p["frame"]]["file_name"]} for p in poses])
    )
    validated = json.loads(Path("run/metrics.json").read_text())["val/ap"]
    assert validated > 0.8
    assert ap_of(Path("out"), root, None) == pytest.approx(validated, abs=0.01)
