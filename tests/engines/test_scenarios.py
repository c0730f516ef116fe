"""One set of scenarios for this machine and for real engines: `make test-engines`.

An engine's tests run when MOORAGE_TEST_ENGINE names it, and MOORAGE_TEST_IMAGE an image with busybox's tools.
"""

import os
import re
import shutil
import signal
import subprocess
import urllib.request
import uuid
from pathlib import Path

import pytest

from mcp_server.activities.keeper import record
from tests.activities.reporting import writing
from tests.devloop.playing import Play, case, unit
from tests.support.clients import eventually, moorage
from tests.support.repos import commit, git

ENGINE, IMAGE = os.environ.get("MOORAGE_TEST_ENGINE", "local"), os.environ.get("MOORAGE_TEST_IMAGE")
pytestmark = pytest.mark.engines
containers = pytest.mark.skipif(ENGINE not in ("docker", "podman"), reason="needs Docker or Podman")
cluster = pytest.mark.skipif(ENGINE != "kubernetes", reason="needs Kubernetes")
elsewhere = pytest.mark.skipif(ENGINE == "local", reason="needs an engine")
WHERE = "local" if ENGINE == "local" else "box"
SERVER = "exec busybox httpd -f -p $PORT"


def ask_engine(*arguments):
    return subprocess.run(
        ["kubectl" if ENGINE == "kubernetes" else ENGINE, *arguments], capture_output=True, text=True
    ).stdout


def held():
    return ask_engine(*(("get", "jobs", "-oname") if ENGINE == "kubernetes" else ("ps", "-aq"))).split()


@pytest.fixture(autouse=True)
def declare(configure):
    def write(more=""):
        configure(
            "" if ENGINE == "local" else f'[environments.box]\nengine = "{ENGINE}"\nimage = "{IMAGE}"\n{more}'
        )

    write()
    yield write
    assert ENGINE == "local" or eventually(lambda: not held())


@pytest.fixture
def run(client):
    return lambda command, **more: client.call(
        "activity.start", **{"command": command, "environment": WHERE, "waitSeconds": 45, **more}
    )


def wait(client, started, **more):
    return client.call("activity.wait", activityId=started["activity"]["id"], **{"waitSeconds": 50, **more})


def state(client, started):
    return client.call("activity.status", activityId=started["activity"]["id"])["activity"]["state"]


def test_output_exit_code_variables_and_masking(run, client, repo, monkeypatch):
    (repo / "new file.txt").write_text("uncommitted\n")
    done = run(
        'cat "new file.txt"; echo "$ODD $API_TOKEN" >&2; exit 3',
        env={"ODD": "$$ $(HOME) it's", "API_TOKEN": "s3cr3t-value-1"},
    )
    activity = wait(client, done)["activity"]
    assert done["tail"] == "uncommitted\n$$ $(HOME) it's ***\n"
    assert (activity["state"], activity["exit"]["code"], activity["environmentId"]) == ("failed", 3, WHERE)
    assert activity["trackingCoverage"] == ("owned-tree" if ENGINE == "local" else "container")


def test_a_server_becomes_ready_answers_and_stops(run, client):
    started = run(
        SERVER, allocatePort=True, readyUrl="http://127.0.0.1:$PORT/README.md", readyCommand="test -n $PORT"
    )
    assert started["activity"]["readiness"] == "ready", started
    assert (
        urllib.request.urlopen(f"http://127.0.0.1:{started['activity']['ports'][0]}/README.md").status == 200
    )
    assert (
        client.call("activity.stop", activityId=started["activity"]["id"], waitSeconds=30)["activity"][
            "state"
        ]
        == "stopped"
    )


def test_a_command_that_ignores_term_is_killed_and_a_timeout_is_no_success(run, client):
    started = run("trap '' TERM; echo up; while :; do sleep 1; done", readyPattern="up")
    stopped = client.call(
        "activity.stop", activityId=started["activity"]["id"], graceSeconds=1, waitSeconds=30
    )
    assert stopped["activity"]["state"] == "stopped"
    late = wait(client, run("sleep 600", timeoutSeconds=6))["activity"]
    assert (late["exit"]["reason"], late["succeeded"]) == ("timeout", False)


@elsewhere
@pytest.mark.parametrize("victim", ["keeper", "pid"])
def test_after_a_kill_the_true_result_and_the_whole_log_arrive_and_nothing_runs_twice(
    run, client, home, victim
):
    started = run("echo one; sleep 3; echo two; exit 7", readyPattern="one")
    os.kill(int(record.read(str(home / "activities" / started["activity"]["id"]))[victim]), signal.SIGKILL)
    done = eventually(lambda: "exit" in (seen := wait(client, started))["activity"] and seen, 60)
    assert (done["activity"]["exit"]["code"], done["tail"]) == (7, "one\ntwo\n")


@elsewhere
def test_work_that_somebody_removes_is_lost_and_an_absent_image_fails_with_the_reason(
    run, client, declare, configure
):
    started = run("echo up; sleep 600", readyPattern="up")
    ask_engine(
        *(("delete", "job") if ENGINE == "kubernetes" else ("rm", "-f")),
        f"moorage-{started['activity']['id']}",
    )
    assert wait(client, started)["activity"]["succeeded"] is False
    configure(f'[environments.box]\nengine = "{ENGINE}"\nimage = "localhost/absent:1"\nstart_seconds = 8')
    done = run("true")
    assert done["activity"]["exit"]["reason"] == "environment-failed"
    assert "absent" in done["tail"]


@elsewhere
def test_limits_are_passed_on_and_no_variable_of_this_machine_goes_in_unnamed(connect, declare, monkeypatch):
    monkeypatch.setenv("NAMED", "yes")
    monkeypatch.setenv("UNNAMED", "no")
    declare('cpus = 0.5\nmemory = "64m"\npass_env = ["NAMED"]')
    client = connect()
    asked = {
        "command": 'echo "$NAMED/$UNNAMED."; sleep 600',
        "env": {"API_TOKEN": "s3cr3t-value-1"},
        "readyPattern": "/",
    }
    started = client.call("activity.start", environment="box", waitSeconds=45, **asked)
    name = f"moorage-{started['activity']['id']}"
    if ENGINE == "kubernetes":
        spec = ask_engine("get", "job", name, "-ojson")
        assert '"cpu": "500m"' in spec
        assert '"memory": "64Mi"' in spec
        assert "s3cr3t" not in spec
    else:
        assert ask_engine("inspect", "--format={{.HostConfig.Memory}}", name).strip() in (
            str(64 * 2**20),
            "0",
        )
    assert started["tail"].endswith("yes/.\n")
    assert "box: " in moorage("doctor").stdout
    client.call("activity.stop", activityId=started["activity"]["id"], waitSeconds=30)


@elsewhere
def test_a_mandatory_environment_takes_every_command_and_a_landings_check(client, declare, repo):
    declare(f'mandatory_for = ["{repo}"]')
    assert client.refused("activity.start", command="true", environment="local").code == "PERMISSION_DENIED"
    commit(
        repo,
        {
            ".moorage.toml": 'setup = "touch ready"\ncheck = "test -e ready && test ! -e /etc/debian_version"',
            ".gitignore": "ready",
        },
    )
    moorage("init", "--yes", cwd=repo)
    side = client.call("workspace.createWorktree", branch="side")
    wait(client, {"activity": {"id": side["setupActivityId"]}})
    commit(side["workspace"]["root"], {"new.txt": "new"})
    moorage("land", "side", cwd=repo)
    assert (repo / "new.txt").exists()


@elsewhere
def test_a_loop_ships_with_its_tests_and_its_service_there(client):
    loop = Play(client, environment="box", serveCommand=SERVER, setupCommand="test ! -e /etc/debian_version")
    loop.design(unit("one-be"), cases=[case(says="good")])
    loop.build()
    assert loop.ship()


def test_a_report_written_there_gives_the_activity_its_tests(run):
    assert run(writing(test_a="passed"))["activity"]["tests"]["passed"] == 1


@containers
def test_edits_show_on_both_sides_and_git_commits_but_cannot_prune(run, client, repo):
    sides = [client.call("workspace.createWorktree", branch=name)["workspace"] for name in ("a,b", "other")]
    tools = Path(sides[0]["root"], "tools")
    tools.mkdir()
    program = shutil.which("git")
    libraries = re.findall(r"/\S+", subprocess.run(["ldd", program], capture_output=True, text=True).stdout)
    for path in (program, *libraries):
        shutil.copy(path, tools)
    inner = "tools/ld-linux* --library-path tools tools/git -c user.name=T -c user.email=t@example.com"
    done = run(
        f"echo hi >inside.txt && {inner} add inside.txt && {inner} commit -qm Inside; {inner} worktree prune",
        workspaceId=sides[0]["id"],
    )
    assert git(repo, "show", "a,b:inside.txt") == "hi", done["tail"]
    assert git(sides[1]["root"], "branch", "--show-current") == "other"


@containers
def test_input_a_terminal_no_network_and_a_server_on_the_wrong_address(run, client, declare):
    for options, typed, shown in (
        ({"stdin": True}, "hello\n", "hello"),
        ({"kind": "shell"}, "echo $((6*7)) $(stty size)\n", "42 50 200"),
    ):
        started = run("cat" if "stdin" in options else "sh", waitSeconds=0, **options)
        eventually(lambda: state(client, started) == "running")  # noqa: B023
        client.call("activity.write", activityId=started["activity"]["id"], text=typed)
        assert not wait(client, started, pattern=shown, waitSeconds=15)["timedOut"]
        client.call("activity.write", activityId=started["activity"]["id"], close=True)
        assert wait(client, started)["activity"]["succeeded"]
    hidden = run("exec httpd -f -p 127.0.0.1:$PORT", allocatePort=True, waitSeconds=5)["activity"]
    assert hidden["readiness"] == "pending"
    assert "loopback" in hidden["note"]
    client.call("activity.stop", activityId=hidden["id"], waitSeconds=30)
    declare("network = false")
    assert "eth" not in run("cat /proc/net/dev")["tail"]


@cluster
def test_collect_brings_results_but_nothing_outside_and_nothing_over_a_change(run, client, repo, tmp_path):
    commit(repo, {"out/mine.txt": "before", ".gitignore": ".env"})
    (repo / ".env").write_text("A=1")
    started = run(
        f"ls -a; echo new >out/new.txt; echo pod >out/mine.txt; ln -s {tmp_path} out/link; echo wrote; sleep 2",
        collect=["out", "absent"],
        readyPattern="wrote",
    )
    (repo / "out/mine.txt").write_text("edited meanwhile")
    log = wait(client, started, tailLines=50)["tail"]
    assert (repo / "out/new.txt").read_text() == "new\n"
    assert (repo / "out/mine.txt").read_text() == "edited meanwhile"
    assert "changed here meanwhile" in log
    assert ".env" not in log
    assert not (repo / "out/link").is_symlink()
    assert (
        "terminal" in client.refused("activity.start", command="sh", kind="shell", environment="box").message
    )


@pytest.fixture
def namespace(declare):
    """A new namespace, which the environment uses."""
    name = f"test-{uuid.uuid4().hex[:8]}"
    ask_engine("create", "namespace", name)
    eventually(lambda: ask_engine("get", "serviceaccount", "default", "-n", name))
    declare(f'namespace = "{name}"')
    yield name
    assert eventually(lambda: not ask_engine("get", "jobs", "-oname", "-n", name))
    ask_engine("delete", "namespace", name, "--wait=false")


@cluster
@pytest.mark.parametrize(("level", "user"), [("restricted", "1000"), ("baseline", "0")])
def test_under_pod_security_it_runs_and_gives_up_root_only_if_it_must(run, repo, namespace, level, user):
    ask_engine("label", "namespace", namespace, f"pod-security.kubernetes.io/enforce={level}")
    commit(repo, {"src/code.txt": "user "})
    done = run("id -u >>src/code.txt && mkdir out && cp src/code.txt out", collect=["out"])
    assert done["activity"]["succeeded"], done["tail"]
    assert (repo / "out/code.txt").read_text() == f"user {user}\n"


@cluster
@pytest.mark.parametrize(("hard", "why"), [("pods=0", "exceeded quota"), ("limits.cpu=1", "must specify")])
def test_a_pod_that_a_quota_refuses_fails_at_once_with_the_reason(run, namespace, hard, why):
    ask_engine("create", "quota", "small", f"--hard={hard}", "-n", namespace)
    eventually(lambda: ask_engine("get", "quota", "small", "-n", namespace, "-ojsonpath={.status.used}"))
    done = run("true")
    assert done["activity"]["exit"]["reason"] == "environment-failed"
    assert why in done["tail"]


@cluster
def test_a_job_whose_results_cannot_be_fetched_goes_after_a_day(run, namespace):
    ask_engine("label", "namespace", namespace, "pod-security.kubernetes.io/enforce=restricted")
    done = run("touch unreadable; chmod 0 unreadable", collect=["unreadable"])
    job = (f"job/moorage-{done['activity']['id']}", "-n", namespace)
    assert "kept for a day" in done["tail"]
    assert 86_400 <= int(ask_engine("get", *job, "-ojsonpath={.spec.activeDeadlineSeconds}")) < 87_000
    ask_engine("patch", *job, '--patch={"spec": {"activeDeadlineSeconds": 1}}')  # As if the day had passed.
    assert eventually(lambda: not ask_engine("get", "jobs,pods", "-oname", "-n", namespace), 30)


@cluster
def test_a_node_that_is_cut_off_gives_unknown_and_then_the_true_result(run, client):
    started = run("echo one; sleep 8; echo two; exit 4", readyPattern="one")
    node = ask_engine(
        "get",
        "pods",
        f"-ljob-name=moorage-{started['activity']['id']}",
        "-ojsonpath={.items[0].spec.nodeName}",
    )
    subprocess.run(["node-link", node, "down"], check=True)
    try:
        eventually(lambda: state(client, started) == "unknown", 120)
    finally:
        subprocess.run(["node-link", node, "up"], check=True)
    done = eventually(lambda: "exit" in (seen := wait(client, started))["activity"] and seen, 120)
    assert done["activity"]["exit"]["code"] == 4
    assert [line for line in done["tail"].splitlines() if "moorage:" not in line] == ["one", "two"]
