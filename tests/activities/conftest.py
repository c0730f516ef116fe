import pytest


@pytest.fixture
def start(client):
    def start_activity(command, **arguments):
        return client.call("activity.start", command=command, **arguments)["activity"]

    return start_activity


@pytest.fixture
def status(client):
    return lambda activity: client.call("activity.status", activityId=activity["id"])["activity"]


@pytest.fixture
def finish(client):
    """Run a command to its end, and return the whole result."""

    def run(command, **arguments):
        result = client.call("activity.start", command=command, waitSeconds=40, **arguments)
        assert not result["timedOut"]
        return result

    return run


@pytest.fixture
def stop(client):
    def stop_activity(activity, **arguments):
        return client.call("activity.stop", activityId=activity["id"], waitSeconds=30, **arguments)[
            "activity"
        ]

    return stop_activity


@pytest.fixture
def printed(client):
    """Wait for a line of the log, and return it."""

    def wait_for(activity, pattern):
        result = client.call("activity.wait", activityId=activity["id"], pattern=pattern, waitSeconds=30)
        assert "match" in result, result
        return result["match"]

    return wait_for
