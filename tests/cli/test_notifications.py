"""Notifications: what is announced, what the person's command is told, and what becomes of a faulty command."""

import json
import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from examples.scripted_model import fail
from mcp_server.base import announcing
from mcp_server.catalog.notifying import notifier, sending
from mcp_server.cli.clients.doctor import examine
from mcp_server.devloop.store import loops
from mcp_server.workspaces import client_states
from tests.devloop.playing import Play
from tests.planning import steps
from tests.planning.doing.conftest import backlog, crew, suite  # noqa: F401
from tests.planning.doing.crew import Says
from tests.support.clients import Direct, eventually, moorage
from tests.support.repos import git

RECORDER = """#!{python}
import json, os, sys
told = {{"title": os.environ["MOORAGE_TITLE"], "text": os.environ["MOORAGE_TEXT"], "arguments": sys.argv[1:]}}
with open({log!r}, "a") as log:
    log.write(json.dumps(told) + "\\n")
"""


class Recorder:
    """A program that notes what it is told."""

    def __init__(self, path):
        self.path = path
        self.log = path.with_name("told")
        path.parent.mkdir()
        path.write_text(RECORDER.format(python=sys.executable, log=str(self.log)))
        path.chmod(0o755)
        self.log.touch()

    @property
    def told(self):
        return [json.loads(line) for line in self.log.read_text().splitlines()]


@pytest.fixture
def recorder(tmp_path, configure):
    made = Recorder(tmp_path / "bin/record")
    configure(f'[notify]\ncommand = "{made.path}"\n')
    return made


@pytest.fixture
def desktop(tmp_path, monkeypatch):
    made = Recorder(tmp_path / "desktop" / ("osascript" if sys.platform == "darwin" else "notify-send"))
    monkeypatch.setenv("PATH", f"{made.path.parent}:{os.environ['PATH']}")
    monkeypatch.delenv(announcing.DESKTOP_VARIABLE)
    return made


@pytest.fixture
def announced(monkeypatch):
    """The subjects for which this process would have started a notifier. A test plays that, without its wait."""
    subjects = []
    monkeypatch.setattr(
        announcing, "_start_notifier", lambda home, variables, subject: subjects.append(subject)
    )
    return subjects


@pytest.fixture
def agent(host, repo):
    return Direct(host, host.client(repo, key="main", allow="low"))


def ask(agent, command="true"):
    return agent.refused("activity.start", command=command).details["requestId"]


def notifiers(home):
    processes = psutil.process_iter(["cmdline"])
    return [each for each in processes if {"notifier", str(home)} <= set(each.info["cmdline"] or ())]


def notify_finding(repo):
    (finding,) = [each for each in examine(repo) if each.check == "notify"]
    return finding


def test_a_request_is_told_with_the_command_that_answers_it(host, agent, recorder, announced):
    request_id = ask(agent, "make dist")
    notifier.notify(host, *announced)
    (told,) = recorder.told
    assert told["title"] == "An agent needs your approval: repo"
    assert "make dist" in told["text"]
    assert told["text"].endswith(f"\nmoorage approve {request_id}")


def test_a_request_that_is_repeated_is_announced_once(agent, recorder, announced):
    ask(agent)
    ask(agent)
    assert len(announced) == 1


def test_of_many_who_announce_one_thing_only_one_starts_a_notifier(home, recorder, announced):
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda _: announcing.announce(home, os.environ, "request", "req-1"), range(32)))
    assert announced == [("request", "req-1")]


def test_what_was_answered_at_once_is_not_told(host, agent, recorder, announced):
    moorage("deny", ask(agent))
    notifier.notify(host, *announced)
    assert recorder.told == []


def test_an_agents_words_are_masked_and_stay_text(host, repo, agent, recorder, announced, tmp_path):
    (repo / ".env").write_text("SHOP_TOKEN=hunter2-hunter2\n")
    ask(agent, f"echo hunter2-hunter2 $(touch {tmp_path}/ran)")
    notifier.notify(host, *announced)
    assert "hunter2" not in recorder.told[0]["text"]
    assert "$(touch " in recorder.told[0]["text"]
    assert not (tmp_path / "ran").exists()


def test_a_loops_question_is_told_once_though_it_is_asked_again(host, repo, recorder, announced):
    loop_id = Play(Direct(host, host.client(repo, key="main"))).id
    for reason in ("The disk is full.", "The disk is still full."):
        with loops.editing(host, loop_id) as loop:
            loop.escalate("host_failed", reason)
    (subject,) = announced
    notifier.notify(host, subject)
    assert recorder.told[0]["text"].endswith(f"The disk is still full.\nmoorage loop resolve {loop_id}")


@pytest.mark.parametrize(
    "config", ['[notify]\ncommand = ""', "notify = 3", "[notify", "[notify]\ncommand = 3"]
)
def test_no_process_is_started_when_it_is_off_or_misconfigured(home, desktop, configure, announced, config):
    configure(config)
    announcing.announce(home, os.environ, "request", "req-1")
    assert announced == []


def test_a_config_with_a_byte_order_mark_and_crlf_is_read(home, configure, announced):
    configure('\ufeff[notify]\r\n\r\ncommand = "true"\r\n')
    announcing.announce(home, os.environ, "request", "req-1")
    assert len(announced) == 1


def test_without_a_notifier_nothing_is_started_or_stored(home, announced):
    announcing.announce(home, {"PATH": str(home)}, "request", "req-1")
    assert announced == []
    assert not home.exists()


def test_the_test_suite_never_uses_the_desktop(desktop, monkeypatch):
    path = os.environ["PATH"]
    monkeypatch.undo()
    assert announcing.desktop_program({**os.environ, "PATH": path}) is None


def test_the_desktop_is_the_default(host, agent, desktop, announced):
    ask(agent)
    notifier.notify(host, *announced)
    assert desktop.told[0]["arguments"][-3:-1] == ["--", "An agent needs your approval: repo"]


def test_notify_send_gets_no_option_markup_or_escape():
    words = sending.Sender(program="/bin/notify-send").command_line("-t", '-u <a href="x">&\\n')
    assert words[2:] == ["--", "-t", '-u &lt;a href="x"&gt;&amp;\\\\n']


def test_osascript_gets_the_words_outside_its_script():
    words = sending.Sender(program="/bin/osascript").command_line("-e", '" & (beep) & "')
    assert words[-3:] == ["--", "-e", '" & (beep) & "']


def test_the_doctor_tells_of_a_command_that_failed_without_its_secret(repo, configure):
    configure("[notify]\ncommand = 'echo refused $SHOP_TOKEN >&2; exit 7'")
    moorage("notify", env={"SHOP_TOKEN": "hunter2-hunter2"}, code=1)
    finding = notify_finding(repo)
    assert finding.status == "warning"
    assert "exited 7. refused" in finding.detail
    assert "hunter2" not in finding.detail


def test_a_failure_is_not_held_against_another_command(repo, configure):
    configure("[notify]\ncommand = 'false'")
    moorage("notify", code=1)
    configure("[notify]\ncommand = 'true'")
    assert "has not been tried" in notify_finding(repo).detail
    moorage("notify")
    assert notify_finding(repo).status == "ok"


def test_a_command_that_hangs_is_killed(repo, configure, monkeypatch):
    monkeypatch.setattr(sending, "COMMAND_SECONDS", 0.1)
    configure("[notify]\ncommand = 'sleep 600 | cat'")
    assert "was killed" in moorage("notify", code=1).stderr


def test_a_trial_with_no_notifier_says_how_to_get_one():
    assert "[notify] command" in moorage("notify", code=1).stderr


def test_old_claims_are_forgotten(host, home, agent, recorder, announced):
    ask(agent)
    (claim,) = (home / announcing.CLAIMS).iterdir()
    os.utime(claim, (0, time.time() - notifier.CLAIM_SECONDS - 1))
    notifier.notify(host, *announced)
    assert not claim.exists()


def test_a_task_is_told_of_though_its_worker_has_gone(backlog, recorder):  # noqa: F811
    backlog.do(backlog.add("Add a page", "touch page"))
    (told,) = eventually(lambda: recorder.told)
    assert told["title"] == "A task is done: repo"
    assert told["text"].startswith("Add a page\n")


@pytest.mark.slow
def test_a_held_task_and_a_blocked_one_are_each_told_once(backlog, suite, recorder, home):  # noqa: F811
    suite.set(auto=False)
    backlog.do(backlog.add("Add a page", "touch page"), backlog.add("Idle", Says("No.")), retries=0)
    eventually(lambda: not notifiers(home))
    headlines = sorted(told["title"].partition(":")[0] for told in recorder.told)
    assert headlines == ["A landing waits for you", "A task is blocked"]


@pytest.mark.slow
def test_a_task_that_is_out_of_credit_is_told(backlog, recorder, configure):  # noqa: F811
    configure(f'[planning]\npause_seconds = []\n[notify]\ncommand = "{recorder.path}"\n')
    backlog.do(
        backlog.add("Add a page", Says(fail(400, "Your credit balance is too low to access the API.")))
    )
    assert eventually(lambda: recorder.told)[0]["title"] == "A task is paused: repo"


@pytest.mark.slow
def test_a_notifier_is_no_part_of_the_activity_that_started_it(person, home, configure, tmp_path):
    gate = tmp_path / "gate"
    configure(f"[notify]\ncommand = 'until [ -e {gate} ]; do sleep 0.05; done'")
    script = "from mcp_server import open_host as o; h = o(); h.call(h.client('.', allow='low'), 'activity.start', {'command': 'true'})"  # noqa: E501
    started = person.call("activity.start", command=sys.executable, args=["-c", script], waitSeconds=45)
    survivors = notifiers(home)
    gate.touch()
    assert "exit" in started["activity"]
    assert survivors


def hook(repo, event, **fields):
    payload = {"hook_event_name": event, "session_id": "one", "cwd": str(repo), **fields}
    moorage("hook", "claude-code", stdin=json.dumps(payload))


def test_a_client_that_waits_is_told_of_once(repo, home, recorder):
    hook(repo, "PermissionRequest", tool_name="Bash")
    hook(repo, "Notification", notification_type="permission_prompt")
    eventually(lambda: recorder.told and not notifiers(home))
    (told,) = recorder.told
    assert told["title"].endswith(" waits for you: repo")


def test_a_client_in_a_worktree_is_named_by_its_branch(repo, tmp_path, recorder):
    worktree = tmp_path / "fix-salt"
    git(repo, "worktree", "add", "-q", "-b", "fix/salt", worktree)
    (worktree / "deep").mkdir()
    hook(worktree / "deep", "PermissionRequest", tool_name="Bash")
    assert eventually(lambda: recorder.told)[0]["title"].endswith(" waits for you: fix/salt")


@pytest.mark.slow
def test_a_client_that_has_gone_on_is_not_told_of(repo, home, recorder):
    hook(repo, "PermissionRequest", tool_name="Bash")
    client_states.record(home, client="claude-code", session_id="one", cwd=repo, state="working")
    assert notifiers(home)
    eventually(lambda: not notifiers(home))
    assert recorder.told == []


def test_a_command_that_floods_its_errors_is_not_held_up(configure, monkeypatch):
    monkeypatch.setattr(sending, "COMMAND_SECONDS", 3)
    configure("[notify]\ncommand = 'yes noise | head -n 100000 >&2'")
    assert moorage("notify", code=None).returncode == 0


def test_a_workflows_question_is_told(recorder, host, repo):
    client = Direct(host, host.client(repo, key="main", allow="medium"))
    task_id = steps.task_at(client, "in_review")
    execution = steps.start(client, taskId=task_id, template="review", nodes=[steps.ask("approval")])
    request_id = steps.question_of(client, execution)
    (told,) = eventually(lambda: recorder.told, 30)
    moorage("deny", request_id)
    assert told["title"] == "A workflow has a question: repo"
    assert request_id in told["text"]
