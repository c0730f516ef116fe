import socket
import sys
from urllib.request import urlopen

import pytest

from tests.support.processes import python
from tests.support.repos import git

SERVE = f"{sys.executable} -m http.server --bind 127.0.0.1 $PORT"


@pytest.mark.parametrize("tracking", ["owned-tree", "process-group"])
def test_one_call_starts_a_server_and_returns_when_it_is_ready(finish, stop, configure, tracking):
    configure(f'[activities]\ntracking = "{tracking}"\n')
    activity = finish(SERVE, allocatePort=True, readyUrl="http://127.0.0.1:$PORT/README.md")["activity"]
    assert (activity["state"], activity["readiness"]) == ("running", "ready")
    (port,) = activity["ports"]
    assert urlopen(f"http://127.0.0.1:{port}/README.md").read() == b"# Sample\n"
    assert stop(activity)["readiness"] == "not-applicable"


def test_a_port_is_stable_for_a_workspace_and_name_and_differs_between_worktrees(start, stop, repo, tmp_path):
    git(repo, "worktree", "add", "-q", "-b", "side", tmp_path / "side")
    first = start("sleep 600", name="dev", allocatePort=True)
    beside = start("sleep 600", name="dev", allocatePort=True, cwd=str(tmp_path / "side"))
    assert first["ports"] != beside["ports"]
    stop(first)
    assert start("sleep 600", name="dev", allocatePort=True)["ports"] == first["ports"]


@pytest.mark.parametrize("probe", ["readyPort", "readyUrl"])
def test_a_port_that_another_program_holds_is_never_ready(client, stop, probe):
    with socket.create_server(("127.0.0.1", 0)) as stranger:
        port = stranger.getsockname()[1]
        target = port if probe == "readyPort" else f"http://127.0.0.1:{port}/"
        result = client.call("activity.start", command="sleep 600", waitSeconds=0.5, **{probe: target})
    assert (result["timedOut"], result["activity"]["readiness"]) == (True, "pending")
    assert stop(result["activity"])["readiness"] == "failed"


def test_a_server_that_closes_its_port_is_no_longer_ready(client, finish, status, printed):
    program = "import os, socket; s = socket.create_server(('127.0.0.1', int(os.environ['PORT'])))\n"
    activity = finish(
        python(program + "input(); s.close(); print('closed'); input()"), allocatePort=True, stdin=True
    )
    client.call("activity.write", activityId=activity["activity"]["id"], text="\n")
    printed(activity["activity"], "closed")
    assert status(activity["activity"])["readiness"] == "pending"


def test_other_listeners_of_the_tree_are_listed(finish):
    program = (
        "import socket, time; s = socket.create_server(('127.0.0.1', 0)); print('on', s.getsockname()[1])\n"
    )
    result = finish(f"(setsid {python(program + 'time.sleep(600)')} &)", readyPattern=r"on \d+\b")
    assert result["activity"]["ports"] == [int(result["tail"].split()[1])]


def test_a_pattern_sees_through_colour_and_an_unfinished_line(finish):
    result = finish(r"printf '\033[32mready\033[0m in 5 ms'; sleep 600", readyPattern=r"ready in \d+ ms")
    assert result["activity"]["readiness"] == "ready"


def test_a_command_probe(client, start, status, repo):
    activity = start("sleep 600", readyCommand="test -e flag")
    assert status(activity)["readiness"] == "pending"
    (repo / "flag").touch()
    assert (
        client.call("activity.wait", activityId=activity["id"], until="ready")["activity"]["readiness"]
        == "ready"
    )


def test_an_exit_ends_the_wait_for_readiness(finish):
    result = finish("echo no such module; exit 1", readyCommand="sleep 600")
    assert (result["activity"]["state"], result["activity"]["readiness"]) == ("failed", "failed")
    assert result["tail"] == "no such module\n"


def test_waiting_for_readiness_needs_a_probe(client, start):
    assert (
        client.refused("activity.wait", activityId=start("sleep 600")["id"], until="ready").code
        == "INVALID_STATE"
    )


def test_a_port_that_another_program_holds_at_another_address_is_not_ready(client, start, printed):
    with socket.create_server(("127.0.0.1", 0)) as stranger:
        port = stranger.getsockname()[1]
        listen = f"import socket, time; s = socket.create_server(('127.0.0.2', {port})); print('up'); time.sleep(600)"
        activity = start(python(listen), readyPort=port)
        printed(activity, "up")
        assert client.call("activity.wait", activityId=activity["id"], until="ready", waitSeconds=1)[
            "timedOut"
        ]


@pytest.mark.parametrize(("line", "readiness"), [("postgres is ready", "not-applicable"), ("no", "failed")])
def test_a_line_printed_just_before_the_end_counts(client, start, line, readiness):
    env = {"DATABASE_URL": "postgres://postgres:postgres@localhost/x"}
    activity = start(f"echo {line}", readyPattern="postgres is ready", env=env)
    assert client.call("activity.wait", activityId=activity["id"])["activity"]["readiness"] == readiness


@pytest.mark.parametrize("probe", ["touch tried; sleep 600 | cat", "(sleep 600 &); touch tried; false"])
def test_what_a_probe_leaves_behind_does_not_keep_the_activity_alive(client, start, probe):
    activity = start("until [ -e tried ]; do sleep 0.02; done", readyCommand=probe)
    assert client.call("activity.wait", activityId=activity["id"])["activity"]["state"] == "exited"


def has_ipv6_loopback():
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        return False
    return True


@pytest.mark.parametrize("address", ["127.0.0.1", "::1"])
def test_localhost_is_either_loopback_address(finish, address):
    if address == "::1" and not has_ipv6_loopback():
        pytest.skip("needs IPv6")
    serve = SERVE.replace("127.0.0.1", address)
    assert (
        finish(serve, allocatePort=True, readyUrl="http://localhost:$PORT/")["activity"]["readiness"]
        == "ready"
    )


def test_a_pattern_matches_after_a_very_long_line(finish):
    program = python("print('x' * 200_000 + '\\nweb listening', flush=True); input()")
    assert finish(program, readyPattern=r"\w+ listening", stdin=True)["activity"]["readiness"] == "ready"
