"""How many characters a model reads in a day's work, with brief results and with full ones."""

import json
from collections import Counter
from contextlib import closing
from pathlib import Path

from benchmarks.harness import Figure, sandbox
from mcp_server import open_host
from tests.support.clients import Connection, Direct
from tests.support.repos import commit, make_repo

SETTINGS = """
check = "sh test.sh"
services.api = { command = "exec python3 -m http.server $PORT --bind 127.0.0.1" }
services.web = { command = "exec python3 -m http.server $PORT --bind 127.0.0.1" }
"""
TESTS = 'if [ -e "broken" ]; then echo "FAILED test_$1"; exit 1; fi; echo "12 passed"\n'
USUAL_PROJECT = "/home/you/code/shop"
"""Paths are counted as if the project were here, so that no figure depends on the temporary folder."""

ECHO = "`echo hi`, start to result"
UP = "`activity.up` of two services"
LIST = "`activity.list` after 27 runs"
STATUS = "`session.status` with two services"
LANDING = "a landing that passed"
TOOLS = "`tools/list`, whole"
DAY = "all results of the day"
TARGETS = {ECHO: 350, UP: 600, LIST: 5_000, STATUS: 1_000, LANDING: 500, TOOLS: 42_000}


def run():
    with sandbox() as folder:
        brief = characters_of_a_day(folder / "brief", "brief")
        full = characters_of_a_day(folder / "full", "full")
    targets = {**TARGETS, DAY: full[DAY] // 2}
    return [
        Figure(row, brief[row], "characters", full[row], "full", f"≤ {most:,}", brief[row] <= most)
        for row, most in targets.items()
    ]


def characters_of_a_day(folder, results):
    """Takes a change from a new worktree to its cleanup. Returns the size of each row of `TARGETS`, and of `DAY`."""
    repo = make_repo(folder, {".moorage.toml": SETTINGS, "test.sh": TESTS})
    with open_host() as host:
        Direct(host, host.person(repo)).call("workspace.trust")
    sizes = Counter()

    def size_of(data):
        text = json.dumps(data, ensure_ascii=False, separators=(",", ":"))
        return len(text.replace(str(repo), USUAL_PROJECT))

    with closing(Connection.open(repo, results=results, allow="high")) as client:

        def call(operation, row=None, **arguments):
            result = client.call(operation, **arguments)
            sizes[DAY] += size_of(result)
            if row:
                sizes[row] = size_of(result)
            return result

        tools = [tool.model_dump(mode="json", by_alias=True, exclude_none=True) for tool in client.tools()]
        sizes[TOOLS] = size_of({"tools": tools})
        work_for_a_day(call)
    return sizes


def work_for_a_day(call):
    call("session.status")
    workspace = call("workspace.createWorktree", branch="login", continueHere=True)["workspace"]
    root = Path(workspace["root"])
    assert call("activity.start", ECHO, command="echo hi", waitSeconds=30)["tail"] == "hi\n"
    for number in range(26):  # One run in five fails, and one in three is of uncommitted work.
        commit(root, {"login.py": f"{number}\n"})
        if number % 3 == 0:
            (root / "login.py").write_text("edited\n")
        if number % 5 == 1:
            (root / "broken").touch()
        call("activity.start", command="sh test.sh login", waitSeconds=30)
        (root / "broken").unlink(missing_ok=True)
    assert len(call("activity.list", LIST)["activities"]) == 27
    services = call("activity.up", UP)["services"]
    assert [service["activity"]["readiness"] for service in services] == ["ready", "ready"]
    call("session.status", STATUS)
    call("workspace.diff")
    call("workspace.list", work=True)
    call("activity.down", waitSeconds=10)
    assert call("workspace.land", LANDING, workspaceId=workspace["id"])["landing"]["state"] == "landed"
    call("workspace.returnToPrimary")
    inspected = call("workspace.inspectCleanup", workspaceId=workspace["id"])
    version = inspected["checkVersion"]
    cleaned = call(
        "workspace.cleanup", workspaceId=workspace["id"], checkVersion=version, intent="remove-worktree"
    )
    assert cleaned["removed"]
