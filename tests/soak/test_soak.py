import pytest

from tests.soak.landings import land_under_fire
from tests.soak.run import soak


def test_ten_seconds_of_kills_lose_nothing_and_double_nothing(tmp_path):
    problems, summary = soak(tmp_path, seconds=10, seed=1)
    assert problems == []
    assert summary["kills"]["servers"]
    assert summary["answers"]["activity.start", "ok"]


@pytest.mark.parametrize(
    ("branches", "seed"), [(6, 1), *(pytest.param(15, n, marks=pytest.mark.slow) for n in (2, 3))]
)
def test_landings_under_fire_move_the_target_only_to_passed_trees_and_only_once(tmp_path, branches, seed):
    problems, kills = land_under_fire(tmp_path, branches, seed)
    assert problems == []
    assert kills
