import json

import cv2
import numpy as np
import pytest

from lit_tasks.core import InputError
from lit_tasks.core.data.samples import Draw
from lit_tasks.core.io.images import write_image
from lit_tasks.pose import PoseDataModule
from lit_tasks.pose.preprocessing import Framing, transform_points
from lit_tasks.pose.skeleton import COCO_SIGMAS, upper_body_mask
from lit_tasks.pose.transforms import Jitter

NAMES = list(COCO_SIGMAS)
POINTS = np.column_stack([np.arange(17) % 2 * 30 + 280, np.arange(17) * 10 + 200.0])
BOX, FRAMING = np.array([270, 190, 50, 180.0]), Framing((64, 48), 1.25)


def draws(jitter, count=1500):
    rng = np.random.default_rng(0)
    return [jitter.apply(FRAMING, BOX, POINTS, np.ones(17, bool), rng)[0] for _ in range(count)]


@pytest.mark.parametrize(
    ("kind", "zoom_spread", "angle_spread"),
    [
        ("uniform", 0.577, 0.577),
        ("clipped_normal", 0.718, 0.480),
        ("truncated_normal", 0.540, 0.540),
    ],
)
def test_draws_have_their_limits_and_spreads(kind, zoom_spread, angle_spread):
    matrices, plain = np.array(draws(Jitter(80, 0.4, 0, 1, kind, 0))), FRAMING.matrix(BOX)[0, 0]
    zooms = (plain / np.hypot(*matrices[:, :, 0].T) - 1) / 0.4
    angles = np.degrees(np.arctan2(matrices[:, 1, 0], matrices[:, 0, 0])) / 80
    assert max(np.abs(zooms).max(), np.abs(angles).max()) < 1 + 1e-6
    assert (angles != 0).mean() == pytest.approx(0.6, abs=0.04)
    assert (zooms.std(), angles[angles != 0].std()) == pytest.approx(
        (zoom_spread, angle_spread), abs=0.03
    )


def test_half_body_centres_the_upper_half_more_often_than_the_lower():
    upper = np.array(upper_body_mask(NAMES, None))
    matrices = draws(Jitter(0, 0, 0, 1, "uniform", 0.5, upper))
    shares = [
        np.mean(
            [
                np.allclose(transform_points(POINTS[half], m).mean(0), (23.5, 31.5), atol=1e-3)
                for m in matrices
            ]
        )
        for half in (upper, ~upper)
    ]
    assert upper.tolist() == [True] * 11 + [False] * 6
    assert shares == pytest.approx([0.345, 0.155], abs=0.03)
    with pytest.raises(InputError, match="upper_body"):
        upper_body_mask(["a", "b"], None)


@pytest.mark.parametrize("image_size", [(32, 24), (256, 192)])
def test_cached_cutouts_give_the_crops_of_the_photo(image_size, tmp_path):
    smooth = np.random.default_rng(0).integers(80, 256, size=(12, 12, 3), dtype=np.uint8)
    write_image(tmp_path / "a.png", cv2.resize(smooth, (900, 800), interpolation=cv2.INTER_CUBIC))
    keypoints = np.column_stack([POINTS, np.full(17, 2)]).ravel().tolist()
    document = {
        "images": [{"id": 1, "file_name": "a.png"}],
        "annotations": [{"image_id": 1, "keypoints": keypoints, "bbox": BOX.tolist()}],
        "categories": [{"id": 1, "keypoints": NAMES}],
    }
    (tmp_path / "train.json").write_text(json.dumps(document))
    settings = {
        "image_size": image_size,
        "half_body": 0.4,
        "degrees": 180,
        "draws": "clipped_normal",
    }
    whole, cut = (
        PoseDataModule(".", cache_crops=c, **settings).split("train") for c in (False, True)
    )
    assert max(cut.crop_cache.read(0, np.eye(2, 3))[0].shape) < (520 if image_size[0] > 32 else 300)
    for seed in range(60):
        (expected, points, _), (crop, same_points, _) = whole[Draw(0, seed)], cut[Draw(0, seed)]
        assert np.array_equal(points, same_points)
        assert (crop.float() - expected).abs().max() < 12
    write_image(tmp_path / "a.png", np.zeros((800, 900, 3), np.uint8))
    assert (
        PoseDataModule(".", cache_crops=True, **settings).split("train")[Draw(0, 0)][0].max() == 0
    )
