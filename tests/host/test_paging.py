"""No list skips an item that has not changed, whatever happens to the others between two pages."""

import shutil

import pytest

from mcp_server.host import wire
from tests.agents.hosting import Hosted
from tests.planning import steps
from tests.support.clients import Direct

NAMES = ["a", "b", "c", "d", "e"]


def walk(caller, operation, field, change, **arguments):
    """The items of every page of two, with `change` applied to each item as soon as its page has come."""
    items = []
    cursor = None
    while True:
        page = caller.call(operation, limit=2, cursor=cursor, **arguments)
        for item in page[field]:
            items.append(item)
            change(item)
        cursor = page.get("nextCursor")
        if cursor is None:
            return items


def column(items, name):
    return [item[name] for item in items]


@pytest.fixture
def agent(host, repo):
    return Direct(host, host.client(repo, key="main"))


def test_tasks_that_are_advanced(person):
    for name in NAMES:
        person.call("task.create", title=name)

    def begin(task):
        person.call("task.advance", taskId=task["id"], to="in_progress", expectedStatus="todo")

    assert column(walk(person, "task.list", "tasks", begin, status="todo"), "title") == NAMES


def test_ideas_that_are_dismissed(person):
    for name in NAMES:
        idea = person.call("idea.create", title=name)["idea"]
        if name < "d":
            person.call("idea.evaluate", ideaId=idea["id"], useModel=False)

    def dismiss(idea):
        person.call("idea.update", ideaId=idea["id"], dismissed=True)

    assert column(walk(person, "idea.list", "ideas", dismiss), "title") == ["c", "b", "a", "e", "d"]


def test_projects_that_are_trashed(host):
    me = Direct(host, host.person())
    for name in ["a", "B", "c", "D", "e"]:
        me.call("project.create", name=name)

    def trash(project):
        me.call("project.trash", projectId=project["id"])

    assert column(walk(me, "project.list", "projects", trash), "name") == ["a", "B", "c", "D", "e"]


def test_discovered_folders_that_are_deleted(person, tmp_path):
    for name in NAMES:
        (tmp_path / "code" / name).mkdir(parents=True)
        (tmp_path / "code" / name / "package.json").write_text("{}")

    def delete(candidate):
        shutil.rmtree(candidate["path"])

    assert len(walk(person, "project.discover", "candidates", delete, path=str(tmp_path / "code"))) == 5


@pytest.mark.parametrize(
    ("operation", "arguments", "status"),
    [
        ("knowledge.inbox", {}, "candidate"),
        ("knowledge.list", {"status": "published"}, "published"),
        ("overview.knowledge", {"shelf": "inbox"}, "candidate"),
        ("overview.knowledge", {"shelf": "published", "query": "runbook"}, "published"),
    ],
)
def test_knowledge_that_is_archived(person, operation, arguments, status):
    titles = [f"Lesson {number}" for number in range(25)]
    for title in titles:
        entry = person.call(
            "knowledge.createCandidate", title=title, content="See the runbook.", kind="pitfall"
        )
        if status == "published":
            person.call("knowledge.updateStatus", id=entry["entry"]["id"], status=status)

    def archive(entry):
        person.call("knowledge.updateStatus", id=entry["id"], status="archived")

    entries = walk(person, operation, "entries", archive, **arguments)
    assert sorted(column(entries, "title")) == sorted(titles)


def test_requests_that_are_answered(host, repo, person):
    asker = Direct(host, host.client(repo, key="low", allow="low"))
    for name in NAMES:
        asker.refused("activity.start", command=f"echo {name}")

    def deny(request):
        person.call("approval.answer", requestId=request["id"], approve=False)

    assert len(walk(person, "approval.list", "approvals", deny)) == 5


def test_workspaces_that_are_removed(person):
    for name in NAMES[:3]:
        person.call("workspace.createWorktree", branch=name)

    def remove(workspace):
        if workspace.get("branch") == "a" and workspace["availability"] == "available":
            check = person.call("workspace.inspectCleanup", workspaceId=workspace["id"])
            person.call(
                "workspace.cleanup",
                workspaceId=workspace["id"],
                checkVersion=check["checkVersion"],
                intent="remove-worktree",
            )

    assert column(walk(person, "workspace.list", "workspaces", remove), "branch")[:4] == [
        "main",
        "a",
        "b",
        "c",
    ]


def test_agents_that_are_deleted(host, agent, person):
    made = [Hosted(agent).id for _ in NAMES]

    def delete(view):
        person.call("agent.delete", sessionId=view["sessionId"])

    assert column(walk(person, "agent.list", "agents", delete), "sessionId") == made[::-1]


def test_sessions_that_are_closed(host, agent, person):
    made = [Hosted(agent).id for _ in NAMES]
    project_id = person.call("workspace.list")["workspaces"][0]["projectId"]

    def close(session):
        if session["id"] in made:
            person.call("agent.delete", sessionId=session["id"])

    sessions = walk(person, "overview.sessions", "sessions", close, projectId=project_id)
    assert column(sessions, "id")[:5] == made[::-1]


def test_skills_that_are_deleted(agent, repo):
    (repo / ".claude/commands").mkdir(parents=True)
    for name in NAMES:
        (repo / f".claude/commands/{name}.md").write_text("Do it.")

    def delete(skill):
        (repo / skill["path"]).unlink()

    assert column(walk(agent, "skill.list", "skills", delete), "name") == NAMES


@pytest.mark.parametrize(
    ("operation", "field", "arguments"),
    [("files.list", "entries", {}), ("files.search", "matches", {"pattern": "TODO"})],
)
def test_files_that_are_deleted(agent, repo, operation, field, arguments):
    (repo / "notes").mkdir()
    for name in NAMES:
        (repo / "notes" / name).write_text("TODO\n")

    def delete(item):
        (repo / item["path"]).unlink()

    items = walk(agent, operation, field, delete, path="notes", **arguments)
    assert column(items, "path") == [f"notes/{name}" for name in NAMES]


def test_failures_are_given_once_while_more_happen(person):
    def fail(_item=None):
        return person.call("activity.start", command="exit 1", waitSeconds=30)["activity"]["id"]

    made = [fail() for _ in range(3)]
    failures = walk(person, "overview.failures", "activities", fail, since="2020-01-01T00:00:00Z")
    assert column(failures, "id") == made[::-1]


def test_executions_are_given_once_while_more_begin(agent):
    def begin():
        return agent.call("workflow.start", name="Build", nodes=[steps.script("build")])["execution"]["id"]

    made = [begin() for _ in range(3)]
    first = agent.call("workflow.list", limit=2)
    begin()
    rest = agent.call("workflow.list", cursor=first["nextCursor"])
    assert column(first["executions"] + rest["executions"], "id") == made[::-1]


def test_a_loop_s_memories_come_best_first_while_others_are_deleted(agent, home):
    for relevance, topic in zip((0.9, 0.7, 0.5, 0.3, 0), NAMES, strict=True):
        agent.call("devloop.recordMemory", agent="coder", topic=topic, content="Yes.", relevance=relevance)

    def delete(memory):
        next(home.glob(f"data/**/coder/{memory['topic']}.md")).unlink()

    assert column(walk(agent, "devloop.memories", "memories", delete), "topic") == NAMES


@pytest.mark.parametrize(
    "cursor", ["7", "-1", "é", wire.cursor_of(("a", "b", "c")), wire.cursor_of((0, 0, 2**63))]
)
def test_a_cursor_of_another_list_is_refused(person, cursor):
    assert person.refused("task.list", cursor=cursor).message == "cursor is not one that this list gave."
