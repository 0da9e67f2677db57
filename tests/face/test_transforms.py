import cv2
import numpy as np
import pytest
import torch

from lit_tasks.face import RandomLowResolution, RandomWindow
from lit_tasks.face.transforms import resampling


@pytest.mark.parametrize(
    ("kernel", "method", "sizes"),
    [
        (0, cv2.INTER_NEAREST_EXACT, (40, 13)),
        (1, cv2.INTER_LINEAR, (40, 13)),
        (1, cv2.INTER_LINEAR, (13, 40)),
        (2, cv2.INTER_AREA, (40, 13)),
        (3, cv2.INTER_CUBIC, (13, 40)),
    ],
)
def test_resampling_equals_opencvs_away_from_the_border(kernel, method, sizes):
    values = torch.rand(40)
    matrix = resampling(*(torch.full((1, 1, 1, 1), float(n)) for n in (*sizes, kernel)), 40)
    expected = cv2.resize(values[None, : sizes[0]].numpy(), (sizes[1], 1), interpolation=method)
    ours = (matrix[0, 0] @ values)[: sizes[1]]
    np.testing.assert_allclose(ours[5:-5], expected[0, 5:-5], atol=1e-4)


def test_low_resolution_blurs_a_share_of_the_samples_each_by_its_own_amount():
    pixels = torch.rand(1, 3, 24, 20).expand(200, -1, -1, -1)
    changed = RandomLowResolution(0.5)(pixels)
    errors = (changed - pixels).abs().mean((1, 2, 3))
    assert 70 < (errors > 0).sum() < 130
    assert len(errors.unique()) > 50
    assert (changed.mean((1, 2, 3)) - pixels.mean()).abs().max() < 0.15


def test_a_window_keeps_a_rectangle_in_place():
    changed = RandomWindow(1, area=(0.2, 0.6))(torch.ones(100, 3, 50, 50))[:, 0]
    rows, columns = changed.amax(2), changed.amax(1)
    assert torch.equal(changed, rows[:, :, None] * columns[:, None])
    assert 0.17 < changed.mean((1, 2)).min() < 0.25 < 0.55 < changed.mean((1, 2)).max() < 0.63
