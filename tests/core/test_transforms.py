import numpy as np
import pytest
import torch
import torch.nn.functional as F

from lit_tasks.core import RandomAffine, RandomErase, RandomFlip, RandomLighting, RandomShift

ALL = [RandomAffine(20, 0.1, 0.1), RandomErase(0.5), RandomFlip(), RandomLighting(), RandomShift(2)]


@pytest.mark.parametrize("transform", ALL, ids=lambda transform: type(transform).__name__)
def test_samples_get_their_own_draws_and_their_frames_share_them(transform):
    clips = torch.rand(1, 1, 12, 9).expand(32, 3, 12, 9)
    changed = transform(clips)
    assert changed.shape == clips.shape
    assert 0 <= changed.min() <= changed.max() <= 1
    assert len(changed.unique(dim=0)) > 1
    assert torch.equal(changed[:, 0], changed[:, 2])


def test_shift_gives_every_window_of_the_padded_image():
    image = torch.rand(1, 2, 6, 5)
    padded = F.pad(image[0], [1] * 4)
    windows = torch.stack([padded[:, y : y + 6, x : x + 5] for y in range(3) for x in range(3)])
    assert torch.equal(
        RandomShift(1)(image.expand(200, -1, -1, -1)).unique(dim=0), windows.unique(dim=0)
    )


def test_rotation_is_rigid_in_an_oblong_image():
    rows, columns = torch.meshgrid(torch.arange(61.0) - 30, torch.arange(41.0) - 20, indexing="ij")
    dot = torch.exp(-((rows - 12) ** 2 + columns**2) / 4).expand(50, 1, 61, 41)
    turned = RandomAffine(degrees=80)(dot)[:, 0]
    y, x = ((turned * axis).sum((1, 2)) / turned.sum((1, 2)) for axis in (rows, columns))
    torch.testing.assert_close(torch.hypot(x, y), torch.full((50,), 12.0), atol=0.1, rtol=0)
    assert 60 < torch.atan2(x, y).rad2deg().abs().max() <= 80.5


def test_erase_keeps_to_its_probability_and_area():
    erased = 1 - RandomErase(0.5, (0.1, 0.2))(torch.ones(400, 1, 50, 50)).mean((1, 2, 3))
    assert (erased > 0).float().mean() == pytest.approx(0.5, abs=0.08)
    assert 0.08 < erased[erased > 0].min() < erased.max() < 0.22


def test_a_reflected_shift_is_a_window_of_numpys_padding():
    image = torch.rand(1, 1, 5, 6)
    padded = np.pad(image[0, 0].numpy(), 2, "reflect")
    windows = np.lib.stride_tricks.sliding_window_view(padded, (5, 6))
    for shifted in RandomShift(2, reflect=True)(image.expand(20, -1, -1, -1)).numpy():
        assert (windows == shifted).all((2, 3)).any()
