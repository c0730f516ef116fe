import json
import multiprocessing
import os
import signal
import threading
from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mcp_server import open_host
from mcp_server.devloop import status
from mcp_server.devloop.store import logs, loops, progress
from tests.devloop.playing import sdd, unit
from tests.support.clients import Direct


def test_a_line_torn_inside_a_chinese_character_is_closed_reported_and_skipped(start):
    loop = start()
    timeline = loop.dir / "timeline.ndjson"
    before = timeline.read_bytes() + '{"ts":1,"source":"human","kind":"x","summary":"项目'.encode()[:-1]
    timeline.write_bytes(before)
    loop.call("feedback", text="再来一次")
    assert timeline.read_bytes().startswith(before + b"\n")
    events = [json.loads(line) for line in loop.call("readDoc", path="timeline")["text"].splitlines()]
    assert [event["kind"] for event in events[-3:]] == ["torn_line", "human_feedback", "project_prd_drafting"]
    assert events[-2]["summary"] == "再来一次"


def test_a_long_event_keeps_to_a_kilobyte_and_names_the_rest(start):
    loop = start()
    loop.call("feedback", text="😀" * 270)
    assert max(map(len, (loop.dir / "timeline.ndjson").read_bytes().splitlines(keepends=True))) <= 1000
    event = next(event for event in loop.lines("timeline") if event["kind"] == "human_feedback")
    assert loop.json(event["payload"]["full_ref"])["summary"] == "😀" * 270


def test_the_timeline_pages_both_ways(start):
    loop = start()
    with open(loop.dir / "timeline.ndjson", "a") as file:
        file.writelines(logs.event_line("system", "tick", str(number), None, {})[0] for number in range(900))
    forward, backward, cursor = [], [], None
    while cursor or not forward:
        page = loop.call("readDoc", path="timeline", cursor=cursor)
        forward, cursor = (
            forward + [json.loads(line) for line in page["text"].splitlines()],
            page.get("nextCursor"),
        )
    while cursor or not backward:
        page = loop.call("timeline", cursor=cursor, limit=333)
        backward, cursor = backward + page["events"], page.get("nextCursor")
    assert forward == backward[::-1] == loop.lines("timeline")


@given(st.text(max_size=2000), st.text(max_size=2000))
def test_any_event_is_one_short_line(summary, extra):
    line, _ = logs.event_line("human", "kind", summary, None, {"extra": extra})
    assert len(line.encode()) <= 1000
    assert line.count("\n") == 1
    assert len(json.loads(line)["summary"]) <= 280


def _write_and_die(repo, loop_id, pages, after):
    """A process that is killed just before its nth sync."""
    syncs = iter(range(after))
    os.fsync = lambda _: next(syncs, None) is None and os.kill(os.getpid(), signal.SIGKILL)
    with open_host() as host:
        arguments = {"loopId": loop_id, "doc": "sdd", "pages": pages, "operationId": f"write-{after}"}
        host.call(host.client(repo, key="main"), "devloop.writeDoc", arguments)


@pytest.mark.slow
def test_a_write_that_is_killed_is_whole_or_absent_and_its_repeat_adds_nothing(start, repo):
    loop = start()
    loop.design()
    for rev, after in enumerate((0, 1, 9, 16), 2):
        pages = sdd(unit("one-be", contract=f"Version {rev}"))
        writer = multiprocessing.get_context("spawn").Process(
            target=_write_and_die, args=(repo, loop.id, pages, after)
        )
        writer.start()
        writer.join()
        assert writer.exitcode == -signal.SIGKILL
        seen = loop.status()["revisions"]["sdd"]
        assert seen == (rev if after else rev - 1)
        assert loop.json("units.json")["sdd_rev"] == f"sdd@rev{seen}"
        assert loop.units("contract_hash")["one-be"] == loop.json("units/one-be/contract.json")["version"]
        again = loop.call("writeDoc", doc="sdd", pages=pages, operationId=f"write-{after}")
        assert (again["rev"], again["diff"]["units_changed"]) == (rev, ["one-be"])
    assert [entry["rev"] for entry in loop.lines("changelog") if entry["kind"] == "sdd_rev"] == list(
        range(1, 6)
    )


def test_a_status_shows_one_moment_while_a_free_step_is_being_taken(start, host, monkeypatch):
    loop = start()
    loop.step("architect")
    with loops.editing(host, loop.id) as stored:
        progress.release(stored, stored.state.steps[0], "its client has left")
    taking, describe = threading.Thread(target=loop.step, args=["architect"]), status.describe

    def slowly(*arguments):
        taking.start()
        taking.join(0.5)
        return describe(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(status, "describe", slowly)
        assert loop.status()["agents"][0]["status"] == "idle"
    taking.join()
    assert loop.status()["agents"][0]["status"] == "running"


def test_a_newer_format_is_refused_untouched(start, agent):
    loop = start()
    (loop.dir / "loop.json").write_text(json.dumps({**loop.json("loop.json"), "format": 4}))
    before = loop.files()
    assert "newer Moorage" in loop.refused("next").message
    assert "newer Moorage" in agent.call("devloop.status")["unreadable"][0]
    assert loop.files() == before


def test_a_todo_list_gives_the_agents_progress(start):
    loop = start()
    step = loop.step("architect")
    loop.call("updateTodo", stepId=step["id"], items=[{"description": f"Part {n}"} for n in range(1, 6)])
    for item, mark in (("step-001", "done"), ("step-002", "done"), ("step-003", "doing")):
        todo = loop.call("updateTodo", stepId=step["id"], id=item, status=mark, outputRef="sdd/")
    assert (todo["current"], todo["progress_pct"], todo["call_id"]) == ("step-003", 40, step["id"])
    assert loop.json("agent-state/architect-todo.json").items() <= todo.items()
    assert loop.call("updateTodo", stepId=step["id"], items=todo["items"])["items"] == todo["items"]
    state = loop.json("agent-state/architect.json")
    assert (state["status"], state["current_step"], state["total_steps"]) == ("running", 2, 5)
    assert loop.json(state["last_input_ref"])["brief"] == step["brief"]
    assert loop.status()["agents"][0]["progress"] == "Architect 3/5 Part 3"
    assert loop.refused("updateTodo", stepId=step["id"], id="step-009", status="done").code == "NOT_FOUND"
    loop.design()
    loop.finish(step, summary="Split it")
    state = loop.json("agent-state/architect.json")
    assert (state["status"], loop.json(state["last_output_ref"])["summary"]) == ("done", "Split it")


@pytest.fixture
def memories(home):
    return home / "data/companies/default/memory/devloop/architect"


def test_a_memory_is_merged_archived_and_kept_inside_its_folder(agent, home):
    def record(content, topic="../Project Conventions!"):
        return agent.call("devloop.recordMemory", agent="architect", topic=topic, content=content)

    record("- REST")
    assert record("- JWT\n- REST")["content"] == "- JWT\n- REST"
    for number in range(12):
        last = record(f"- {number} " + "长" * 300)
    (memories,) = home.glob("data/companies/default/memory/repositories/*/architect")
    assert [path.name for path in memories.glob("*.md")] == ["project-conventions.md"]
    archive = memories / "archive/project-conventions.md"
    written = ["- JWT", "- REST", *(f"- {number} " + "长" * 300 for number in range(12))]
    assert (archive.read_text() + last["content"]).splitlines() == written
    assert (memories / "project-conventions.md").stat().st_size <= 8000
    assert "JWT" not in last["content"]
    assert last["content"].splitlines()[-1].startswith("- 11 ")
    record("long " * 2000 + "end")
    assert archive.read_text().endswith("long end\n")
    assert written[-1] in archive.read_text()
    assert "hunter22" not in record("postgres://me:hunter22@db/x", "db")["content"]
    assert (
        agent.refused("devloop.recordMemory", agent="pm", topic="../", content="x").code == "INVALID_ARGUMENT"
    )


def test_a_brief_has_the_five_best_memories_and_matching_knowledge(start, memories, host, person, configure):
    assert "## Memory" not in start().step("architect")["brief"]
    memories.mkdir(parents=True)
    for name, relevance, days in [
        ("old", 1, 90),
        *((f"fresh-{n}", 0.3, 1) for n in range(4)),
        ("month", 0.9, 30),
    ]:
        when = (datetime.now(UTC) - timedelta(days)).isoformat()
        facts = f"Agent: architect\ntopic: {name}\nlast_updated: {when}\nrelevance_score: {relevance}"
        text = f"---\n{facts}\n---\n- {name}\n"
        (memories / f"{name}.md").write_text("\ufeff" + text, newline="\r\n")
    (memories / "broken.md").write_text("---\n: [\n---\n")
    entry = person.call(
        "knowledge.createCandidate",
        title="Zebra crossings",
        content="Paint zebra crossings twice.",
        kind="convention",
    )
    person.call("knowledge.updateStatus", id=entry["entry"]["id"], status="published")
    loop = start(requirement="Paint zebra crossings.")
    brief = loop.step("architect")["brief"]
    assert brief == loop.step("architect")["brief"]
    assert brief.index("## Memory") < brief.index("### month") < brief.index("### fresh-3")
    assert "### old" not in brief
    assert "Paint zebra crossings twice." in brief
    assert "hits: 1" in (memories / "month.md").read_text()
    Direct(host, host.person()).call(
        "devloop.resolve", action="deleteMemory", agent="architect", topic="month"
    )
    assert not (memories / "month.md").exists()
    configure('[devloop]\ncompany = "other"')
    assert "## Memory" not in start().step("architect")["brief"]
