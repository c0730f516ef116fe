"""`moorage call`, and answering requests for approval."""

import json
import re
import sys
import textwrap
from enum import StrEnum
from typing import Annotated, Any

import typer

from mcp_server.base import limited_files
from mcp_server.base.errors import MoorageError
from mcp_server.catalog import request_words
from mcp_server.cli.serve import session_key
from mcp_server.cli.shared import (
    HERE,
    Data,
    Json,
    Person,
    Root,
    Yes,
    confirm,
    fail,
    person,
    print_json,
    print_result,
    say,
)

app = typer.Typer()


class Allowance(StrEnum):
    medium = "medium"


RequestId = Annotated[str, typer.Argument(metavar="ID")]


@app.command()
def call(
    operation: str,
    arguments: Annotated[str, typer.Argument(metavar="[JSON]", help="An object, or - to read stdin.")] = "{}",
    root: Root = HERE,
    session: Annotated[
        str | None, typer.Option(metavar="KEY", help="Act in the session with this key or id.")
    ] = None,
) -> None:
    """Run any operation as the person, and print its result or its error as JSON."""
    try:
        with person(root, session_key(session)) as me:
            if session and re.fullmatch(r"ses-[0-9a-f]{12}", session):
                # It is an id. As a key it would make a new session.
                me.caller = me.host.person(session_id=session)
            print_json(me.host.call(me.caller, operation, _decode(arguments)))
    except MoorageError as error:
        fail(error, as_json=True)


def _decode(text: str) -> Any:
    try:
        if text == "-":
            return json.loads(sys.stdin.buffer.read(16 * limited_files.MIB))
        return json.loads(text)
    except (ValueError, RecursionError) as problem:
        raise MoorageError(
            "INVALID_ARGUMENT",
            f"The arguments are not valid JSON: {problem}.",
            """Quote them for the shell: '{"name": "value"}'.""",
            stage="arguments",
        ) from None


@app.command()
def approvals(as_json: Json = False) -> None:
    """List all that waits for you: requests, loops' questions, and knowledge to review."""
    with person() as me:
        requests = me.every("approval.list", "approvals")
        others = [item for item in me.call("inbox.list")["items"] if item["kind"] != "request"]
        allowable = {request["id"] for request in requests if _can_allow_its_agent(me, request)}
    if as_json:
        print_json({"approvals": requests, "others": others})
        return
    for item in others:
        say(f"{item['summary']}\n  Run `{item['command']}`.")
    for request in requests:
        _show(request, can_allow=request["id"] in allowable)
    if requests:
        say("\nAnswer with `moorage approve ID` or `moorage deny ID`.")
    elif not others:
        say("Nothing waits for you.")


def _can_allow_its_agent(me: Person, request: Data) -> bool:
    from mcp_server.host.records import sessions

    return request["risk"] == "medium" and sessions.get(me.host.db, request["sessionId"]).kind == "agent"


def _show(request: Data, *, can_allow: bool) -> None:
    summary = textwrap.indent(request_words.summary_of(request), "  ")
    say(f"{request['id']}  {request['risk']}  session {request['sessionId']}\n{summary}")
    if "…" in request["summary"].partition("\n")[0] and request["kind"] == "call":
        say(f"  in full: {request_words.arguments_of(request['arguments'], request['operation'])}")
    if request["options"]:
        say(f"  --choice {' | '.join(request['options'])}")
    if can_allow:
        say(
            f"  To let this agent edit files and run commands unasked: `moorage approve {request['id']} --allow medium`"
        )


@app.command()
def approve(
    request_id: RequestId,
    choice: Annotated[
        str | None, typer.Option(help="For a question with options, the one you choose.")
    ] = None,
    allow: Annotated[
        Allowance | None,
        typer.Option(help="Also let the hosted agent that asks run such calls unasked from now on."),
    ] = None,
    yes: Yes = False,
    as_json: Json = False,
) -> None:
    """Let a waiting call run, once, or a held landing land. At a terminal it shows the request first."""
    is_watched = sys.stdin.isatty() and not as_json
    with person() as me:
        if is_watched and not yes:
            _show_and_confirm(me, request_id)
        if allow:
            _print_answer(me.call("agent.allow", requestId=request_id, choice=choice), as_json)
            if not as_json:
                say("From now on, that agent edits files and runs commands unasked.")
            return
        result = me.call("approval.answer", requestId=request_id, approve=True, choice=choice)
        approval = result["approval"]
        if approval["kind"] != "landing" or as_json:
            _print_answer(result, as_json)
            return
        resumed = me.call("workspace.landing", landingId=approval["arguments"]["landingId"])
        if not is_watched:
            _print_answer(result, as_json)
            say(f"It goes on by itself. `moorage logs -f {resumed['activity']['id']}` shows how it ends.")
            return
        from mcp_server.cli.worktrees.landing import follow_landing

        ended = follow_landing(me, resumed, shown=True, is_repeat=False)
    raise typer.Exit(not ended["activity"].get("succeeded"))


def _show_and_confirm(me: Person, request_id: str) -> None:
    """Of one that no longer waits, the answer's refusal says why."""
    for request in me.each("approval.list", "approvals"):
        if request["id"] == request_id:
            _show(request, can_allow=_can_allow_its_agent(me, request))
            confirm("Approve it?", yes=False)


@app.command()
def deny(
    request_id: RequestId,
    choice: Annotated[
        str | None, typer.Option("--choice", "--reason", help="An option, or your reason.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Refuse a waiting call. With a reason, a task's work goes back to its agent."""
    with person() as me:
        result = me.call("approval.answer", requestId=request_id, approve=False, choice=choice)
    _print_answer(result, as_json)


def _print_answer(result: Data, as_json: bool) -> None:
    approval = result["approval"]
    print_result(result, as_json, f"{approval['state'].capitalize()}: {request_words.summary_of(approval)}")
    if result.get("note") and not as_json:
        say(result["note"])
