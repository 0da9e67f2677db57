"""Track ids of synthetic walkers."""

import numpy as np
import pytest

from lit_tasks.core.tracking.tracker import NO_TRACK, Tracker


def walkers(time):
    """Two who cross at 3 s, on nearly the same line."""
    return np.array([[60 * time, 100, 40, 100], [360 - 60 * time, 104, 40, 100]])


@pytest.mark.parametrize("stride", [1, 5])
@pytest.mark.parametrize("seed", range(5))
def test_crossing_walkers_keep_their_ids_through_jitter_and_misses(stride, seed):
    rng, tracker, seen = np.random.default_rng(seed), Tracker(), set()
    for time in np.arange(0, 150, stride) / 25:
        hidden = [False, abs(time - 3) < 0.25] | (rng.random(2) < 0.1 * (time > 0.5))
        found = rng.permutation(np.flatnonzero(~hidden))
        boxes = walkers(time)[found] + rng.normal(0, 1, (len(found), 4))
        ids = tracker.update(time, boxes)
        # While the two boxes coincide, either id fits.
        if abs(time - 3) > 0.1:
            seen |= set(zip(found, ids, strict=True))
    assert len(seen) == len({key for _, key in seen}) == 2


def test_a_low_score_carries_a_track_on_but_starts_none():
    tracker = Tracker()
    assert tracker.update(0, walkers(0), [0.9, 0.3]) == [1, NO_TRACK]
    assert tracker.update(0.1, walkers(0.1), [0.3, 0.3]) == [1, NO_TRACK]
    np.testing.assert_allclose(tracker.expected(1)[1], walkers(1)[0])


def test_a_track_ends_when_it_is_missed_for_long_but_not_when_frames_are_skipped():
    tracker = Tracker(patience=1)
    assert tracker.update(0, walkers(0)) == tracker.update(5, walkers(0)) == [1, 2]
    assert tracker.update(7, []) == []
    assert tracker.update(7.1, walkers(0)) == [3, 4]


def test_the_assignment_is_the_best_for_all_and_not_for_the_first():
    tracker = Tracker()
    tracker.update(0, [[0, 0, 10, 10], [6, 0, 10, 10]])
    assert tracker.update(1, [[2, 0, 10, 10], [-4, 0, 10, 10]]) == [2, 1]
