"""What a loop may not carry across: rights, secrets, and one repository's memories."""

import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import mcp_server
from mcp_server.devloop.engine import session
from mcp_server.devloop.store import loops
from mcp_server.host.grants import Grant
from mcp_server.host.records import workspaces
from tests.devloop.playing import RUNNER, Play, case, sdd, unit, write
from tests.support.clients import Direct, eventually
from tests.support.repos import commit, git, make_repo

SECRET = "s3cret-0f-the-registry"
NEW = {"name": "A", "requirement": "B", "testCommand": RUNNER, "prd": "brief"}


def hosted(host, agent, *toolsets):
    place = workspaces.get(host.db, agent.call("session.status")["binding"]["workspaceId"])
    grant = Grant("medium", frozenset(each.name for each in host.tools(toolsets)))
    return Direct(host, host.worker(host.open_session(place, "agent", grant).id))


def holders(home):
    return [path.name for path in home.rglob("*") if path.is_file() and SECRET.encode() in path.read_bytes()]


def test_only_the_host_makes_a_caller_or_a_grant():
    package = Path(mcp_server.__file__).parent
    makers = [path for path in package.rglob("*.py") if re.search(r"\b(Caller|Grant)\(", path.read_text())]
    assert {path.relative_to(package).parts[0] for path in makers} == {"host"}


def test_a_caller_that_may_not_run_commands_cannot_have_a_loop_run_them(host, agent, start):
    limited = hosted(host, agent, "devloop")
    assert "activity.start" in limited.refused("devloop.create", **NEW, setupCommand="touch ran").message
    theirs = Play(limited, start().id)
    for name, arguments in {
        "next": {},
        "finishStep": {"stepId": "any"},
        "feedback": {"text": "More."},
        "writeDoc": {"doc": "sdd", "pages": sdd(unit("one-be"))},
    }.items():
        assert theirs.refused(name, **arguments).code == "PERMISSION_DENIED"

    able = hosted(host, agent, "devloop", "activity", "workspace")
    loop = Play(able)
    assert session.grant_of(loops.read(host, loop.id)) == able.caller.grant
    loop.design()
    loop.build()
    loop.ship()


def test_a_repeated_next_that_had_to_wait_gives_the_same_step(start, host):
    loop = start()
    step = loop.step("architect")
    asking = {"another": True, "operationId": "once", "waitSeconds": 45}
    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(loop.call, "next", **asking)
        eventually(lambda: host.db.value("SELECT outcome FROM operations WHERE operation_id = 'once'"))
        loop.design(unit("one-be"), unit("two-be"))
        loop.finish(step)
    assert loop.call("next", **asking)["step"] == waiting.result()["step"]
    assert len(loop.json("loop.json")["steps"]) == 1


def test_a_commit_that_would_add_a_secret_is_refused(start, repo, home, monkeypatch, resolve):
    monkeypatch.setenv("NPM_TOKEN", SECRET)
    loop = start(setupCommand='echo "//registry/:_authToken=$NPM_TOKEN" > .npmrc')
    loop.design()
    assert ".npmrc" in loop.question()["reason"]
    (repo / ".git/info").mkdir(exist_ok=True)
    (repo / ".git/info/exclude").write_text(".npmrc\n")
    resolve(loop, "retry")
    step = loop.step("coder", "one-be")
    write(step, {"client.py": f"connect({SECRET!r})", "tests/one-be/mine.sh": f"echo {SECRET}"})
    assert "Undone" in loop.refused("finishStep", stepId=step["id"]).message
    assert "client.py" in loop.refused("finishStep", stepId=step["id"]).message
    loop.finish(step, {"client.py": "connect(TOKEN)", "one-be.json": "good"}, summary=f"Dropped {SECRET}")
    loop.test()
    loop.ship()
    assert SECRET not in git(repo, "log", "--all", "-p")
    assert set(holders(home)) <= {".npmrc"}


def test_a_secret_that_the_repository_has_committed_holds_nothing_up(start, repo):
    commit(repo, {".env.test": f"API_TOKEN={SECRET}\n"})
    loop = start()
    loop.design()
    assert loop.finish(loop.step("coder", "one-be"), {"client.py": f"connect({SECRET!r})"})["accepted"]


def test_no_record_of_a_loop_keeps_a_secret(start, agent, host, home, monkeypatch):
    inline = f"DB_PASSWORD={SECRET} make test"
    assert "environment" in agent.refused("devloop.create", **{**NEW, "testCommand": inline}).recovery
    monkeypatch.setenv("DB_PASSWORD", SECRET)
    report = (
        "<testsuite><testcase name='a[$DB_PASSWORD]'><failure message='$DB_PASSWORD'/></testcase></testsuite>"
    )
    loop = start(
        name=SECRET,
        requirement=f"Use {SECRET}.",
        testCommand=f'echo $DB_PASSWORD; echo "{report}" > {{junit}}',
    )
    change = {"loopId": loop.id, "action": "setCommands", "setupCommand": f"login {SECRET}"}
    assert Direct(host, host.person()).refused("devloop.resolve", **change).code == "INVALID_ARGUMENT"
    assert loop.refused("writeIntegrationSpec", cases=[case(says=SECRET)]).code == "INVALID_ARGUMENT"
    loop.design(unit("one-be", contract=f"It sends {SECRET}."))
    loop.build()
    step = loop.step("coder", "one-be")
    assert "a[***]" in step["brief"]
    loop.call("updateTodo", stepId=step["id"], items=[{"description": SECRET}])
    loop.call("recordMemory", agent="coder", topic=SECRET + " use", content=SECRET)
    loop.call("feedback", text=SECRET)
    assert holders(home) == []


def test_a_memory_stays_in_its_repository_unless_a_person_sets_a_company(
    start, agent, host, home, tmp_path, configure
):
    other = Direct(host, host.client(make_repo(tmp_path / "other")))
    mine, person = start(), Direct(host, host.person())

    def remembered(client):
        return set(re.findall(r"lesson \w+", Play(client).step("architect")["brief"]))

    def record(client, topic, word):
        return client.call("devloop.recordMemory", agent="architect", topic=topic, content=f"lesson {word}")

    record(agent, "style", "mine")
    record(other, "style", "theirs")
    # As 0.1.0 stored them: in one folder, with the loops that they were recorded in, if any.
    old = home / "data/companies/default/memory/devloop/architect"
    old.mkdir(parents=True)
    Path(record(other, "loopless", "loopless")["path"]).rename(old / "loopless.md")
    (old / "named.md").write_text(
        f"---\nagent: architect\ntopic: named\nlast_updated: 2026-01-01\nproject_refs: [{mine.id}]\n---\nlesson named"
    )
    assert remembered(agent) == {"lesson mine", "lesson named"}
    assert remembered(other) == {"lesson theirs", "lesson loopless"}
    assert len(agent.call("devloop.memories")["memories"]) == 2
    assert len(person.call("devloop.memories")["memories"]) == 4

    forget = {"action": "deleteMemory", "agent": "architect", "topic": "style"}
    assert "--loop" in person.refused("devloop.resolve", **forget).recovery
    person.call("devloop.resolve", **forget, loopId=mine.id)
    assert "lesson theirs" in str(other.call("devloop.memories"))

    configure('[devloop]\ncompany = "acme"')
    record(agent, "style", "shared")
    assert remembered(other) == {"lesson shared"}
