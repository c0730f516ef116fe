"""`moorage call`, and answering requests for approval."""

import json
import re
import sys
from typing import Annotated, Any

import typer

from mcp_server.base import limited_files
from mcp_server.base.errors import MoorageError
from mcp_server.cli.serve import session_key
from mcp_server.cli.shared import HERE, Json, Root, fail, person, print_json, print_result, say

app = typer.Typer()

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
    if as_json:
        print_json({"approvals": requests, "others": others})
        return
    for item in others:
        say(f"{item['summary']}\n  Run `{item['command']}`.")
    for request in requests:
        say(f"{request['id']}  {request['risk']}  session {request['sessionId']}\n  {request['summary']}")
        if "…" in request["summary"] and request["arguments"]:
            say(f"  in full: {json.dumps(request['arguments'], ensure_ascii=False)}")
        if request["options"]:
            say(f"  --choice {' | '.join(request['options'])}")
    if requests:
        say("\nAnswer with `moorage approve ID` or `moorage deny ID`.")
    elif not others:
        say("Nothing waits for you.")


@app.command()
def approve(
    request_id: RequestId,
    choice: Annotated[
        str | None, typer.Option(help="For a question with options, the one you choose.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Let a waiting call run, once."""
    _answer(request_id, True, choice, as_json)


@app.command()
def deny(
    request_id: RequestId,
    choice: Annotated[
        str | None, typer.Option("--choice", "--reason", help="An option, or your reason.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Refuse a waiting call."""
    _answer(request_id, False, choice, as_json)


def _answer(request_id: str, approve: bool, choice: str | None, as_json: bool) -> None:
    with person() as me:
        result = me.call("approval.answer", requestId=request_id, approve=approve, choice=choice)
    approval = result["approval"]
    print_result(result, as_json, f"{approval['state'].capitalize()}: {approval['summary']}")
