"""`work.agents` for clients with hooks: what is stored, and what is believed of it."""

import json
import os
import random
import subprocess
import sys
import time
from contextlib import ExitStack, closing
from pathlib import Path

import pytest

from mcp_server.base import clock
from mcp_server.workspaces import client_states, client_transcripts, client_watch
from mcp_server.workspaces.client_transcripts import Transcript
from mcp_server.workspaces.client_watch import Report, Signs
from tests.support.clients import eventually
from tests.support.hooked_client import HookedClient


@pytest.fixture
def start(home, repo):
    with ExitStack() as stack:
        yield lambda folder=repo, **more: stack.enter_context(closing(HookedClient(home, folder, **more)))


@pytest.fixture
def claude(start):
    return start()


def agents(person, position=0):
    workspace = person.call("workspace.list", work=True)["workspaces"][position]
    return workspace.get("work", {}).get("agents", [])


def states(person, position=0):
    return [agent["state"] for agent in agents(person, position)]


def the_file(home):
    (file,) = (home / "clients").glob("*.json")
    return file


def amend(home, **fields):
    file = the_file(home)
    file.write_text(json.dumps({**json.loads(file.read_text()), **fields}))


def claude_entry(text, kind="user", **more):
    message = {"role": kind, "content": [{"type": "text", "text": text}]}
    return json.dumps({"type": kind, "message": message, "timestamp": clock.iso(time.time() + 0.002), **more})


@pytest.mark.parametrize("state", client_states.STATES)
def test_the_primary_shows_what_its_client_reported(claude, person, state):
    claude.report(state, detail="Bash")
    (agent,) = agents(person)
    assert (agent["name"], agent["state"], agent["detail"]) == ("claude-code", state, "Bash")


def test_a_client_belongs_to_the_innermost_workspace(start, person, repo):
    subprocess.run(["git", "worktree", "add", "-q", "inner"], cwd=repo, check=True)
    start(repo / "inner/src").report("working")
    assert [states(person, 0), states(person, 1)] == [[], ["working"]]


def test_another_projects_client_is_not_listed(start, person, repo):
    start(f"{repo}-other").report("working")
    assert agents(person) == []


def test_since_moves_only_with_the_state(claude, person):
    seen = []
    for state in ("working", "working", "idle"):
        claude.report(state)
        seen.append(agents(person)[0]["since"])
    assert seen[0] == seen[1] < seen[2]


def test_a_killed_client_is_not_listed_even_before_it_is_reaped(claude, person):
    claude.report("working")
    claude.process.kill()
    os.waitid(os.P_PID, claude.process.pid, os.WEXITED | os.WNOWAIT)
    assert agents(person) == []


def test_a_dead_clients_file_is_pruned(claude, person, home):
    claude.report("waiting")
    claude.close()
    agents(person)
    assert list((home / "clients").iterdir()) == []


def test_another_process_with_the_clients_pid_is_not_the_client(claude, person, home):
    claude.report("working")
    amend(home, birth="an earlier boot/1")
    assert agents(person) == []


def test_an_ended_session_is_not_listed_while_its_client_goes_on(claude, person):
    claude.report("idle")
    claude.end_session()
    assert agents(person) == []


@pytest.mark.parametrize(("later", "expected"), [("idle", ["idle"]), ("ended", [])])
def test_a_slow_hook_does_not_undo_a_later_one(claude, person, tmp_path, later, expected):
    claude.report("waiting")
    os.mkfifo(tmp_path / "gate")
    eventually(claude.begin_slow_report("working", tmp_path / "gate", tmp_path / "done").exists)
    if later == "ended":
        claude.end_session()
    else:
        claude.report(later)
    (tmp_path / "gate").write_text("")
    eventually((tmp_path / "done").exists)
    assert states(person) == expected


def test_of_one_process_only_the_latest_resting_chat_is_listed(claude, person):
    for session, state in [("a", "idle"), ("b", "working"), ("../c", "idle"), ("d", "waiting")]:
        claude.report(state, session=session)
    assert states(person) == ["waiting", "working", "idle"]


def test_a_newer_releases_file_is_left_untouched(claude, person, home):
    claude.report("working")
    amend(home, format=client_states.FORMAT + 1)
    before = the_file(home).read_bytes()
    claude.report("idle")
    claude.end_session()
    claude.close()
    agents(person)
    assert the_file(home).read_bytes() == before


@pytest.mark.parametrize("damage", ["", "[]", '{"format": 1}', '{"format": "x"}'])
def test_the_next_hook_replaces_a_damaged_file(claude, person, home, damage):
    claude.report("working")
    the_file(home).write_text(damage)
    claude.report("idle")
    assert states(person) == ["idle"]


@pytest.mark.parametrize("state", ["working", "waiting"])
def test_an_interrupt_is_seen_in_the_transcript(claude, person, tmp_path, state):
    transcript = tmp_path / "transcript.jsonl"
    claude.report(state, transcript_path=str(transcript))
    transcript.write_text(
        claude_entry("[Request interrupted by user for tool use]") + '\n{"type": "summary"}\n{"ty'
    )
    (agent,) = agents(person)
    assert (agent["state"], agent["detail"]) == ("idle", "interrupted")


@pytest.mark.parametrize(
    ("lines", "is_interrupted"),
    [
        (lambda: [claude_entry("[Request interrupted by user]"), claude_entry("Go on")], False),
        (lambda: [claude_entry("[Request interrupted by user]", "assistant")], False),
        (lambda: [claude_entry("[Request interrupted by user]", isSidechain=True)], False),
        (lambda: [claude_entry("[Request interrupted by user]"), "", "3", "[]", '{"type": "user"}'], True),
        (
            lambda: [
                json.dumps(
                    {"type": "event_msg", "payload": {"type": "turn_aborted"}, "timestamp": clock.now()}
                )
            ],
            True,
        ),
    ],
)
def test_only_a_conversation_that_ends_with_an_interrupt_is_interrupted(tmp_path, lines, is_interrupted):
    (tmp_path / "transcript").write_text("\ufeff" + "\r\n".join(lines()))
    transcript = client_transcripts.read(str(tmp_path / "transcript"))
    assert (transcript.interrupted_at is not None) == is_interrupted


def test_a_command_that_began_after_the_question_shows_that_it_was_answered(claude, person, monkeypatch):
    monkeypatch.setattr(client_watch, "SETTLING_SECONDS", 0)
    claude.report("waiting")
    claude.start_command()
    assert eventually(lambda: states(person) == ["working"])


def test_a_child_from_before_the_question_is_no_answer(claude, person, monkeypatch):
    monkeypatch.setattr(client_watch, "SETTLING_SECONDS", 0)
    claude.start_command()
    claude.report("waiting")
    assert states(person) == ["waiting"]


@pytest.mark.parametrize("state", ["working", "waiting"])
def test_a_long_silence_is_unknown(claude, person, home, state):
    claude.report(state)
    amend(home, seenAt=time.time() - 3600)
    (agent,) = agents(person)
    assert (agent["state"], agent["detail"]) == ("unknown", f"last seen {state}")


def test_a_long_command_is_no_silence(claude, person, home, monkeypatch):
    monkeypatch.setattr(client_watch, "SETTLING_SECONDS", 0)
    claude.report("working")
    claude.start_command()
    amend(home, seenAt=time.time() - 3600)
    assert eventually(lambda: states(person) == ["working"])


def test_writing_imports_nothing_heavy():
    program = "import sys, mcp_server.workspaces.client_states; print(*sys.modules)"
    loaded = subprocess.check_output(
        [sys.executable, "-S", "-c", program], cwd=Path(__file__).parents[2], text=True
    )
    assert not {"psutil", "pydantic", "sqlite3", "subprocess", "dataclasses", "typing"} & set(loaded.split())


@pytest.mark.parametrize("seed", range(5))
def test_in_whatever_order_hooks_finish_the_last_event_stands(seed):
    chance = random.Random(seed)
    for _ in range(200):
        events = [
            chance.choice([*client_states.STATES, client_states.ENDED]) for _ in range(chance.randint(1, 8))
        ]
        arrivals = chance.sample(range(len(events)), len(events))
        stored = None
        for moment, number in enumerate(arrivals):
            report = {"state": events[number], "order": [number], "seenAt": moment, "pid": 1, "birth": "b"}
            before = stored
            stored = client_states.after(stored, report) or stored
            if before:
                assert (stored["since"] == before["since"]) == (stored["state"] == before["state"])
        assert stored["state"] == events[-1]


@pytest.mark.parametrize("seed", range(5))
def test_with_no_further_event_no_client_is_busy_for_ever(seed):
    chance = random.Random(seed)
    for _ in range(200):
        state = chance.choice(client_states.STATES)
        report = Report(
            client="c", session_id="s", cwd="/", state=state, since=90, seen_at=100, pid=1, birth="b"
        )
        written = chance.uniform(80, 120)
        transcript = chance.choice(
            [None, Transcript(written), Transcript(written, True), Transcript(written, True, written)]
        )
        signs = Signs(transcript, chance.choice([None, 105]))
        moments = sorted([*(120 + 10 ** chance.uniform(0, 5) for _ in range(8)), 200_000])
        judged = [client_watch.judge(report, signs, now).state for now in moments]
        is_busy = [each in ("working", "waiting") for each in judged]
        assert is_busy == sorted(is_busy, reverse=True)  # Time alone makes nobody busy again.
        assert not is_busy[-1]
        assert state == "waiting" or "waiting" not in judged
        assert state in ("working", "waiting") or set(judged) == {state}
