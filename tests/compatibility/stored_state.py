"""Makes a stored-state fixture: a state directory with every kind of record, and the repository it speaks of.

The archive also holds the answers that this version gives about that state, for later versions to match.
"""

import io
import json
import os
import shutil
import sys
import tarfile
import tempfile
from pathlib import Path

from benchmarks.harness import sandbox
from examples.scripted_model import ScriptedModel, use
from mcp_server import open_host
from mcp_server.base.database import MIGRATIONS
from mcp_server.host.callers import Channel
from tests.support.clients import Direct, eventually
from tests.support.repos import commit, git, make_repo

PLACE = Path("/tmp/moorage-state-00000000")
"""Stores hold absolute paths. Unpacking swaps this one for another of the same length, byte for byte."""

PICTURE = "data:image/png;base64,iVBORw0KGgoAAAAAAAAAAAAAAAAAAAAAAAAAAA=="
SETTINGS = """caches = ["scratch"]
check = "true"
services.api = { command = "echo up; sleep 600", ready_pattern = "up" }
"""
SDD = "".join(
    f'<section data-unit-id="{unit}" data-type="be" data-depends="{needs}"><h3>{unit}</h3><p>Counts.</p>'
    f'<pre data-contract="text">GET /{unit}</pre><ul data-acceptance><li>It answers.</li></ul></section>'
    for unit, needs in (("count-be", ""), ("report-be", "count-be"))
)
TEST = """\
if [ -e fixed ]; then r=; else r='<failure message="not fixed"/>'; fi
echo "<testsuite><testcase classname='count' name='counts'>$r</testcase></testsuite>" > "$1"; [ -z "$r" ]
"""


def frozen_at(archive):
    """When the archive's last file was written, in seconds since 1970."""
    with tarfile.open(archive) as packed:
        return max(member.mtime for member in packed)


def unpack(archive, frozen_place=bytes(PLACE)):
    place = Path(tempfile.mkdtemp(prefix="moorage-state-", dir="/tmp"))
    assert len(str(place)) == len(str(PLACE))
    with tarfile.open(archive) as packed:
        packed.extractall(place, filter="tar")
    for path in place.rglob("*"):
        if path.is_file() and not path.is_symlink() and frozen_place in (data := path.read_bytes()):
            path.write_bytes(data.replace(frozen_place, bytes(place)))
    return place


def workspaces_and_activities(client, person, repo):
    person.call("workspace.trust")
    kept = client.call("workspace.createWorktree", branch="rescued", continueHere=True, operationId="first")[
        "workspace"
    ]
    root = Path(kept["root"])
    commit(root, {"committed.txt": "Only on this branch.\n"})
    git(root, "update-ref", "refs/worktree/mark", "HEAD")
    (root / "untracked.txt").write_text("只在这里\n")
    (root / ".env").write_text("COLOUR=blue\n")
    failed = client.call("activity.start", command="echo 日志; exit 3", name="job", waitSeconds=30)[
        "activity"
    ]
    server = client.call("activity.start", command="sleep 600", allocatePort=True)["activity"]
    client.call("activity.stop", activityId=server["id"], waitSeconds=30)
    remote = make_repo(PLACE / "remote")
    git(repo, "remote", "add", "origin", remote)
    git(repo, "push", "-q", "origin", "rescued")
    git(remote, "branch", "-D", "rescued")
    version = client.call("workspace.inspectCleanup", workspaceId=kept["id"], fetch=True)["checkVersion"]
    client.call(
        "workspace.cleanup",
        workspaceId=kept["id"],
        checkVersion=version,
        intent="remove-worktree",
        preserve=True,
    )
    careful = Direct(client.host, client.host.client(repo, key="careful", allow="low"))
    person.call(
        "activity.share", activityId=failed["id"], sessionId=careful.call("session.status")["sessionId"]
    )
    careful.refused("activity.start", command="echo approved", waitSeconds=30)
    yield from (
        ("activity.readLogs", {"activityId": failed["id"]}),
        ("activity.list", {}),
        ("approval.list", {}),
    )
    yield from (("workspace.list", {}), ("rescue.list", {}))


def days_work(client, person, repo):
    """A landing, a service, a note, a comment, checkpoints, and a sync that has stopped at a conflict."""
    landed, busy, _ = (
        client.call("workspace.createWorktree", branch=name, ephemeral=name == "brief")["workspace"]
        for name in ("landed", "busy", "brief")
    )
    for each in (landed, busy):
        commit(Path(each["root"]), {"prices.txt": f"{each['branch']}\n"})
    landing = person.call("workspace.land", workspaceId=landed["id"], waitSeconds=45)["landing"]
    there = {"workspaceId": busy["id"]}
    client.call("activity.up", **there)
    client.call("activity.down", **there, waitSeconds=30)
    client.call("workspace.note", **there, text="Prices next.")
    person.call("review.comment", **there, path="prices.txt", line=1, text="In cents?")
    Path(busy["root"], "draft.txt").write_text("Only in a checkpoint.\n")
    person.call("workspace.checkpoint", **there, message="With the draft")
    Path(busy["root"], "draft.txt").unlink()
    client.call("workspace.sync", **there, resolve=True)
    reader = Direct(client.host, client.host.client(repo, key="reader", allow="high"))
    reader.call("activity.list", scope="project")
    switch = {"targetWorkspaceId": landed["id"]}
    client.host.call(reader.caller, "workspace.switch", switch, Channel(conversation="chat"))
    yield "workspace.landing", {"landingId": landing["id"]}


def knowledge(client, person, _):
    for title, status in (
        ("Redis timeout on deploy", "published"),
        ("上线之后白屏", "archived"),
        ("Use UTC", None),
    ):
        entry = client.call(
            "knowledge.createCandidate",
            title=title,
            content=f"{title}: see the runbook.",
            kind="pitfall",
            tags=["ops"],
        )
        if status:
            person.call("knowledge.updateStatus", id=entry["entry"]["id"], status=status)
        if status == "published":
            client.call("knowledge.recordReuse", id=entry["entry"]["id"])
        yield "knowledge.get", {"id": entry["entry"]["id"]}


def agents(client, _, __):
    started = client.call("agent.start", prompt="Read the README.", name="Reader")
    client.call("activity.wait", activityId=started["activity"]["id"], waitSeconds=120)
    again = client.call("agent.send", sessionId=started["sessionId"], message="Thank you.")
    client.call("activity.wait", activityId=again["activity"]["id"], waitSeconds=120)
    side = client.call("workspace.createWorktree", branch="agents")["workspace"]["id"]
    left = client.call("agent.start", prompt="Read the README.", name="Left behind", workspaceId=side)
    client.call("activity.wait", activityId=left["activity"]["id"], waitSeconds=120)
    version = client.call("workspace.inspectCleanup", workspaceId=side)["checkVersion"]
    client.call("workspace.cleanup", workspaceId=side, checkVersion=version, intent="remove-worktree")
    client.call("agent.send", sessionId=left["sessionId"], message="This one waits.", images=[PICTURE])
    yield "agent.transcript", {"sessionId": left["sessionId"]}
    yield "agent.transcript", {"sessionId": started["sessionId"]}


def planning(client, person, _):
    idea = client.call("idea.create", title="A faster till", description="Customers wait.")["idea"]
    client.call("idea.evaluate", ideaId=idea["id"], useModel=False)
    client.call("idea.promote", ideaId=idea["id"])
    doomed = client.call("project.create", name="Purged")["project"]["id"]
    person.call("project.trash", projectId=doomed)
    person.call("project.purge", projectId=doomed)
    task = client.call("task.create", title="Count the stock", claim=True)["task"]
    client.call("task.create", title="Order more", dependsOn=[task["id"]])
    ran = client.call(
        "workflow.start", taskId=task["id"], template="start", config={"command": "true"}, waitSeconds=45
    )
    yield from (("idea.list", {}), ("project.list", {}), ("task.get", {"taskId": task["id"]}))
    yield "workflow.status", {"executionId": ran["execution"]["id"]}


def devloop(client, _, __):
    created = client.call(
        "devloop.create",
        name="Counter",
        requirement="Count.",
        testCommand="sh {tests}run.sh {junit}",
        serveCommand="sleep 600",
        prd="brief",
    )
    loop = {"loopId": created["project"]["id"]}

    def take():
        return eventually(lambda: client.call("devloop.next", **loop, waitSeconds=10).get("step"))

    step = take()
    client.call("devloop.updateTodo", **loop, stepId=step["id"], items=[{"description": "Write the design"}])
    page = {
        "path": "index.html",
        "html": f'<article data-doc="sdd" data-derived-from="prd@rev1">{SDD}</article>',
    }
    client.call("devloop.writeDoc", **loop, doc="sdd", pages=[page])
    steps = [{"unit": "count-be", "call": "GET /count-be", "expect": {"status": 200}}]
    client.call("devloop.writeIntegrationSpec", **loop, cases=[{"id": "counts", "steps": steps}])
    client.call("devloop.recordMemory", agent="coder", topic="Style", content="- Small functions.")
    for files in ({"count.txt": "1"}, {"tests/count-be/run.sh": TEST}, {"fixed": "yes"}, {}):
        client.call("devloop.finishStep", **loop, stepId=step["id"])
        step = take()
        for name, text in files.items():
            Path(step["root"], name).parent.mkdir(parents=True, exist_ok=True)
            Path(step["root"], name).write_text(text)
    client.call("devloop.finishStep", **loop, stepId=step["id"], release=True)
    yield from (
        (name, loop) for name in ("devloop.status", "devloop.timeline", "devloop.bugs", "devloop.documents")
    )
    yield "devloop.readDoc", {**loop, "path": "sdd/index.html"}


def script(request):
    return use("files_read", path="README.md") if request.tools and request.turn == 0 else "It is a sample."


def make(archive):
    PLACE.mkdir()
    with sandbox(), ScriptedModel(script) as model:
        os.environ.update(model.environment, MOORAGE_HOME=str(PLACE / "state"), USER="owner", LOGNAME="owner")
        files = {"README.md": "# Sample\n", ".gitignore": ".env\n", ".moorage.toml": SETTINGS}
        repo = make_repo(PLACE / "repo", files)
        config = PLACE / "state/config.toml"
        config.parent.mkdir()
        embedder = f'[providers.near]\ntype = "openai"\nbase_url = "{model.url}"\nmodel = "small"\n'
        vectors = 'vector_enabled = true\nembedding_provider = "near"\nembedding_model = "words"\n'
        config.write_text(f"{embedder}[knowledge]\nauto_extract = false\n{vectors}")
        with open_host() as host:
            client, person = (
                Direct(host, host.client(repo, key="main")),
                Direct(host, host.person(repo, key="main")),
            )
            parts = (workspaces_and_activities, days_work, knowledge, agents, planning, devloop)
            reads = [read for part in parts for read in part(client, person, repo)]
            config.write_text("share_within_project = false\n")
            answers = [
                [operation, arguments, person.call(operation, **arguments)] for operation, arguments in reads
            ]
            tables = [
                row["name"] for row in host.db.all("PRAGMA table_list") if row["type"] in ("table", "virtual")
            ]
            counts = {
                table: host.db.value(f"SELECT count(*) FROM {table}")
                for table in tables
                if "sqlite_" not in table
            }
            assert all(counts.values()), f"every table needs a row: {counts}"
            host.db.run("VACUUM")
    (PLACE / "expected.json").write_text(
        json.dumps({"format": len(MIGRATIONS), "rows": counts, "answers": answers})
    )
    pack(archive)


def pack(archive):
    with tarfile.open(archive, "w:xz") as packed:
        for path in sorted(PLACE.rglob("*")):
            member = packed.gettarinfo(path, path.relative_to(PLACE))
            member.uid, member.gid, member.uname, member.gname = 0, 0, "", ""
            data = path.read_bytes() if member.isfile() else b""
            assert os.fsencode(sys.prefix) not in data, f"{path} names this machine"
            assert b"moorage-bench-" not in data, f"{path} names this machine"
            if not member.isfifo():
                packed.addfile(member, io.BytesIO(data))


def freeze(archive):
    try:
        make(archive)
    finally:
        shutil.rmtree(PLACE, ignore_errors=True)
