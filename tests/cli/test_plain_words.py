"""What a person reads holds no code, tool's name or argument's name."""

import ast
import json
import re
from pathlib import Path
from typing import get_args

import pytest

import mcp_server
from mcp_server.base.errors import Code, MoorageError
from mcp_server.base.next_steps import NextStep, advice
from mcp_server.catalog import command_words, request_words, toolsets
from mcp_server.cli.shared import fail
from mcp_server.cli.worktrees import removal, status, table
from tests.support.clients import moorage

SOURCE = Path(mcp_server.__file__).parent
OPERATIONS = sorted(operation.name for operation in toolsets.everything())
API_WORD = re.compile("|".join([*get_args(Code), *map(re.escape, OPERATIONS), r"\b[a-z]+[A-Z][a-z]\w*"]))
ROW = {"id": "ws-1", "root": "/shop/side", "delivery": {"state": "unmerged"}}
NO_COMMAND_REACHES = (
    "files/",
    "protocol/",
    "agents/skills.py",
    "agents/conversation/transcript.py",
    "activities/logs/reading.py",
    "catalog/operations.py",
    "devloop/documents/",
    "devloop/rules.py",
    "devloop/engine/finishing.py",
    "devloop/engine/steps.py",
    "devloop/engine/triage.py",
    "host/gate.py",
    "host/replay.py",
    "host/wire.py",
)
"""Their API words are in refusals of what only a caller of tools can give."""
NAME_KEYS_OF_A_USERS_FILE = ("planning/workflows/",)


def refusals_in_the_source():
    """The literal parts of each error's, blocker's and advice's sentences."""
    for path in SOURCE.rglob("*.py"):
        if str(path.relative_to(SOURCE)).startswith(NO_COMMAND_REACHES + NAME_KEYS_OF_A_USERS_FILE):
            continue
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.Call) and re.search(
                r"MoorageError$|Blocker|\.block$|advice$", ast.unparse(node.func)
            ):
                for part in ast.walk(node):
                    if isinstance(part, ast.Constant) and " " in str(part.value):
                        yield part.value


def test_every_refusal_in_the_source_has_plain_words():
    worded = map(command_words.for_a_person, refusals_in_the_source())
    assert [sentence for sentence in worded if API_WORD.search(sentence)] == []


@pytest.mark.parametrize("code", get_args(Code))
def test_a_code_is_worded_as_an_error_a_blocker_and_a_cause(code, capsys):
    error = MoorageError(code, "No.", advice("Use {}.", NextStep("workspace.inspectCleanup")))
    with pytest.raises(SystemExit):
        fail(error)
    kept = removal.outcome_of({**ROW, "error": error.to_wire()["error"]}, {"preserve": False})
    assert API_WORD.findall(f"{capsys.readouterr().err} {kept} {command_words.CAUSES[code]}") == []


def test_json_keeps_the_code(repo):
    shown = moorage("task", "show", "task-unknown", "--json", cwd=repo, code=1).stdout
    assert json.loads(shown)["error"]["code"] == "NOT_FOUND"


def test_cleanups_hint_names_the_worktree():
    error = MoorageError("STALE_CHECK", "No.", advice("Use {}.", NextStep("workspace.inspectCleanup")))
    kept = removal.outcome_of({**ROW, "error": error.to_wire()["error"]}, {"preserve": False})
    assert "`moorage cleanup ws-1 --dry-run`" in kept


def test_a_blockers_hint_names_its_activity():
    worded = command_words.for_a_person("act-1f runs. Use activity.stop.", [{"operation": "activity.stop"}])
    assert worded == "act-1f runs. Use `moorage stop act-1f`."


def request(operation, arguments, shown=None):
    summary = f"{operation} {shown or json.dumps(arguments)} in /shop"
    return {"kind": "call", "operation": operation, "arguments": arguments, "summary": summary}


def test_every_operations_request_has_plain_words():
    worded = [request_words.summary_of(request(name, {"releaseSessions": True})) for name in OPERATIONS]
    assert API_WORD.findall(" ".join(worded)) == []


def test_a_programs_request_is_no_json():
    asked = request("read", {"title": "read", "paths": [".env"]})
    assert request_words.summary_of(asked) == "Read (paths: .env) in /shop"


def test_a_value_cannot_pass_for_an_argument():
    asked = request("activity.start", {"command": "ls; cwd: x"})
    assert request_words.summary_of(asked) == 'Run a command (command: "ls; cwd: x") in /shop'


def test_a_shortened_request_says_so():
    asked = request("activity.start", {"command": "x" * 900}, shown='{"command":"xx…')
    assert request_words.summary_of(asked).endswith("x…) in /shop")


@pytest.mark.parametrize(("is_alive", "leads"), [(False, True), (True, False)])
def test_a_paused_task_leads_status_once_no_run_will_try_again(is_alive, leads):
    run = {
        "stage": "paused",
        "attempts": 1,
        "reason": "Log in.",
        "isRunAlive": is_alive,
        "activityId": "act-1",
    }
    look = status._Look({}, [], [], [], [], [{"id": "task-1", "title": "Mend", "run": run}], None, None)
    assert str(status._parts(look)[0]).startswith("Waits for you: Mend (paused)") == leads


def test_a_narrow_terminal_has_each_path_whole_on_a_line(monkeypatch):
    monkeypatch.setattr("sys.stdout.isatty", lambda: True)
    monkeypatch.setenv("COLUMNS", "90")
    root = "/shop/" + "long-" * 12
    parts = table.with_details(
        [{"id": "ws-1", "branch": "main", "root": root, "source": "git"}], lambda _: []
    )
    assert parts[1:] == [f"\nmain\n  {root}"]


def test_a_users_own_codex_file_needs_no_trusted_project(repo):
    assert "trust that project" not in moorage("install", "codex", "--user", cwd=repo).stdout


def test_a_bad_argument_is_named_in_words(repo):
    shown = moorage("agent", "start", "hi", "--token-budget", "-4", cwd=repo, code=1).stderr
    assert shown.startswith("Bad arguments: token budget: ")


def test_a_command_for_a_person_is_refused_without_its_operations_name(repo):
    shown = moorage("init", cwd=repo, env={"CLAUDECODE": "1"}, code=1).stderr
    assert shown.startswith("This is for a person")


def test_the_worker_of_do_is_named_as_a_command():
    worker = {"name": "do 1 task", "kind": "task", "state": "running", "readiness": "ready", "ports": []}
    assert status._activity_line(worker, []) == "`moorage do` (1 task) is running"
