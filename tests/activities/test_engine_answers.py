"""What Moorage makes of an engine's answers, with a script in the engine's place. `tests/engines` has real ones."""

import json
import os

import pytest

from mcp_server.activities.environments import engine, recovery, settings
from mcp_server.activities.environments.cluster import Cluster
from mcp_server.activities.environments.containers import Container
from tests.support.clients import eventually

SECRET = "zq81vk-" * 5


@pytest.fixture
def script(tmp_path, monkeypatch):
    """Puts a program on PATH that notes its arguments in `calls`, and answers by these cases of a shell's `case`."""
    folder = tmp_path / "programs"
    folder.mkdir()
    monkeypatch.setenv("PATH", f"{folder}:{os.environ['PATH']}")

    def write(program, cases):
        draft = tmp_path / "draft"  # The program may be running, so it is replaced whole.
        draft.write_text(f'#!/bin/sh\necho "$*" >>{tmp_path}/calls\ncase "$*" in\n{cases}\nesac\n')
        draft.chmod(0o755)
        draft.replace(folder / program)

    return write


@pytest.fixture
def start(connect, configure):
    def start_in(name, **more):
        configure(f'[environments.box]\nengine = "{name}"\nimage = "image"')
        client = connect()
        return client, client.call("activity.start", command="true", environment="box", **more)["activity"]

    return start_in


@pytest.fixture
def creation(script, start, tmp_path):
    """The arguments that create a container, where the engine has these security options."""

    def arguments(program, *security):
        script(program, f"info*) echo '{json.dumps(security)}';;\ncreate*) exit 1;;")
        start(program, waitSeconds=30)
        calls = (tmp_path / "calls").read_text().splitlines()
        return next(call for call in calls if call.startswith("create")).split()

    return arguments


@pytest.mark.parametrize(
    ("security", "expected"),
    [
        ("name=cgroupns", ["--user={caller}"]),
        ("name=rootless", ["--user=0:0"]),
        ("name=userns", ["--user={caller}", "--userns=host"]),
    ],
)
def test_dockers_container_runs_as_whoever_is_the_caller_outside(script, monkeypatch, security, expected):
    monkeypatch.setattr(os, "getuid", lambda: 501)
    monkeypatch.setattr(os, "getgid", lambda: 20)
    script("docker", f"""info*) echo '["name=seccomp,profile=builtin","{security}"]';;""")
    container = Container({"name": "box", "engine": "docker"}, {}, dict(os.environ))
    assert engine.options(container._as_the_caller()) == [
        option.format(caller="501:20") for option in expected
    ]


def test_rootless_podman_keeps_the_callers_id(monkeypatch):
    monkeypatch.setattr(os, "getuid", lambda: 501)
    assert Container({"name": "box", "engine": "podman"}, {}, {})._as_the_caller()["userns"] == "keep-id"


@pytest.mark.parametrize("program", ["docker", "podman"])
def test_selinux_lets_a_container_in_and_no_file_is_relabelled(creation, program):
    arguments = creation(program, "name=selinux")
    assert "--security-opt=label=disable" in arguments
    mounts = [argument for argument in arguments if argument.startswith(("--mount", "--volume"))]
    fields = {field.partition("=")[0] for mount in mounts for field in mount.split(",")}
    assert fields == {"--mount", "source", "target", "readonly"}


def waiting_pod(message):
    state = {"waiting": {"reason": "ErrImagePull", "message": message}}
    status = {"phase": "Pending", "containerStatuses": [{"name": "work", "state": state}]}
    return json.dumps({"items": [{"metadata": {"name": "pod"}, "status": status}]})


@pytest.mark.parametrize(
    ("name", "program", "cases"),
    [
        ("docker", "docker", f"*inspect*) echo 'bad {SECRET}' >&2; exit 1;;"),
        ("kubernetes", "kubectl", f"*'get pods'*) echo 'bad {SECRET}' >&2; exit 1;;"),
        ("kubernetes", "kubectl", f"*'get pods'*) echo '{waiting_pod('x' * 370 + f' bad {SECRET}')}';;"),
    ],
    ids=["no-container", "no-cluster", "long-wait"],
)
def test_a_secret_in_an_engines_words_is_neither_stored_nor_shown(script, start, home, name, program, cases):
    script(program, cases)
    client, activity = start(name, env={"API_TOKEN": SECRET}, waitSeconds=0)
    folder = home / "activities" / activity["id"]
    try:
        eventually(lambda: engine.read(str(folder), engine.REPORT).get("note"))
        shown = client.call("activity.wait", activityId=activity["id"], pattern="bad ", waitSeconds=10)
        stored = b"".join(path.read_bytes() for path in folder.iterdir() if path.is_file())
    finally:
        script(
            program, """*inspect*) echo "no such container" >&2; exit 1;;\n*pods*) echo '{"items": []}';;"""
        )
        client.call("activity.wait", activityId=activity["id"], waitSeconds=30)
    assert "zq81" not in json.dumps(shown)
    assert b"zq81" not in stored
    assert "bad ***" in shown["tail"]


def test_a_secret_in_an_engines_answer_to_a_health_check_is_masked(script, home):
    script("docker", f"ps*) echo 'bad {SECRET}' >&2; exit 1;;")
    environment = settings.Environment(engine="docker", image="image")
    with pytest.raises(engine.Refused) as refusal:
        recovery.held_by(environment, home, {**os.environ, "API_TOKEN": SECRET})
    assert str(refusal.value) == "bad ***"


@pytest.fixture
def cluster(script, tmp_path):
    def answering(cases):
        script("kubectl", cases)
        return Cluster(str(tmp_path), {"name": "job", "namespace": None}, {"began": 0}, dict(os.environ))

    return answering


def without_a_pod(why):
    events = json.dumps({"items": [{"message": f"Error creating: {why}"}]})
    return f"""*'get pods'*) echo '{{"items": []}}';;\n*'get job'*) echo job;;\n*events*) echo '{events}';;"""


@pytest.mark.parametrize(
    "why",
    [
        "pods job-x is forbidden: violates PodSecurity",
        "pods job-x is forbidden: exceeded quota: small",
        "admission webhook policy.example denied the request",
        "Pod job-x is invalid: must be less than or equal to cpu limit",
    ],
)
def test_a_refusal_of_the_pod_is_a_failure_with_its_reason(cluster, why):
    with pytest.raises(engine.Refused, match=why):
        cluster(without_a_pod(why)).observe()


@pytest.mark.parametrize(
    "why", ["pods job-x is forbidden: status unknown for quota: new", "Internal error occurred: timeout"]
)
def test_a_passing_failure_to_make_the_pod_is_waited_out(cluster, why):
    assert cluster(without_a_pod(why)).observe().state == "waiting"


def test_no_day_is_promised_for_a_job_that_may_not_be_changed(cluster):
    assert not cluster("*patch*) exit 1;;").remove_in_a_day()
