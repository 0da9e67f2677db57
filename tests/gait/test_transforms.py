import cv2
import numpy as np
import pytest
import torch

from lit_tasks.core import RandomAffine
from lit_tasks.gait import RandomOutline, RandomPerspective, transforms
from lit_tasks.gait.preprocessing import cut_sides
from lit_tasks.gait.transforms import FrameChoice


@pytest.mark.parametrize(
    ("shape", "kept"), [((64, 64), 44), ((64, 44), 44), ((128, 128), 88), ((128, 88), 88)]
)
def test_the_cut_follows_the_height(shape, kept):
    columns = np.broadcast_to(np.arange(shape[1]), (1, *shape))
    assert cut_sides(columns)[0, 0].tolist() == list(
        range((shape[1] - kept) // 2, (shape[1] + kept) // 2)
    )


@pytest.mark.parametrize("length", [1, 5, 12, 40])
def test_an_ordered_clip_keeps_its_order_within_a_window(length):
    rng, starts = np.random.default_rng(0), set()
    for _ in range(300):
        chosen = FrameChoice(8, ordered=True, skip=3).choose(length, rng)
        steps = np.diff(chosen) % length
        starts.add(chosen[0])
        assert len(chosen) == 8
        assert steps.sum() <= 10
        assert length == 1 or steps.min() >= 1
    assert length < 40 or starts >= set(range(30))


def test_unfixed_and_whole_clips():
    rng = np.random.default_rng(0)
    clips = [FrameChoice((3, 6)).choose(20, rng) for _ in range(100)]
    assert {len(clip) for clip in clips} == {len(set(clip)) for clip in clips} == {3, 4, 5, 6}
    assert FrameChoice(None, limit=4).choose(9, rng).tolist() == [0, 1, 2, 3]
    assert FrameChoice(2).choose(9, None).tolist() == list(range(9))


def test_perspective_equals_opencvs_on_the_uncut_frame(monkeypatch):
    inward = iter([2, 7, 8, 1])
    monkeypatch.setattr(
        transforms, "uniform", lambda *_: torch.full((1, 1, 1, 1), next(inward) / 64)
    )
    frame = cv2.resize(np.random.default_rng(0).random((6, 6), np.float32), (64, 64))
    corners = (
        np.float32([[[2, 0], [56, 0], [63, 64], [7, 64]], [[0, 0], [64, 0], [64, 64], [0, 64]]])
        - 0.5
    )
    expected = cv2.warpPerspective(frame, cv2.getPerspectiveTransform(*corners), (64, 64))
    warped = RandomPerspective(1)(torch.tensor(frame[:, 10:54]).expand(1, 2, -1, -1))
    np.testing.assert_allclose(warped[0, 1, 1:-1, 1:-1], expected[1:-1, 11:53], atol=0.01)


@pytest.mark.parametrize(
    "warp", [RandomPerspective(1), RandomAffine(0, shear=0.3, black_border=True)]
)
def test_each_clip_gets_one_draw_of_its_own(warp):
    warped = warp(torch.rand(16, 11).expand(4, 3, -1, -1))
    assert torch.equal(warped[:, 0], warped[:, 2])
    assert len(warped[:, 0].unique(dim=0)) == 4


def test_an_outline_moves_both_ways_by_a_pixel_at_most_and_holes_take_their_share():
    torch.manual_seed(0)
    clips = torch.zeros(64, 2, 64, 44)
    clips[..., 10:50, 12:32] = 1
    moved = RandomOutline(1, holes=0)(clips)
    assert (moved[..., 11:49, 13:31].min() >= 0.5, moved[..., :9, :].max() <= 0.5) == (True, True)
    assert (moved[..., 9, 14:30].max() > 0.5, moved[..., 10, 14:30].min() < 0.5) == (True, True)
    lost = RandomOutline(1, shift=0, holes=0.05)(clips)[..., 12:48, 14:30] == 0
    assert lost.float().mean() == pytest.approx(0.05, abs=0.02)
