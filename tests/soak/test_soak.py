from tests.soak.run import soak


def test_twenty_seconds_of_kills_lose_nothing_and_double_nothing(tmp_path):
    problems, summary = soak(tmp_path, seconds=20, seed=1)
    assert problems == []
    assert summary["kills"]["servers"] and summary["answers"]["activity.start", "ok"]
