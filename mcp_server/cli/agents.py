"""`moorage agent` and `moorage providers`."""

import json
import os
from pathlib import Path
from typing import Annotated

import typer

from mcp_server.cli.help_pages import WholeDescriptions
from mcp_server.cli.shared import (
    HERE,
    Data,
    Json,
    Root,
    Yes,
    call_once,
    confirm,
    join_present,
    person,
    print_json,
    print_result,
    say,
    tabulate,
)
from mcp_server.cli.worktrees.names import NAMING, chosen

app = typer.Typer()
agent = typer.Typer(
    help="Hosted agents: start them, message them, and read what they did.",
    no_args_is_help=True,
    cls=WholeDescriptions,
)
app.add_typer(agent, name="agent")

AgentId = Annotated[str, typer.Argument(metavar="ID", help="Its session's id, from `moorage agent list`.")]
Images = Annotated[list[Path] | None, typer.Option("--image", metavar="FILE", help="Repeat for each.")]
Skill = Annotated[str | None, typer.Option(metavar="NAME")]
ModelName = Annotated[str | None, typer.Option("--model", metavar="NAME")]
TokenBudget = Annotated[
    int | None,
    typer.Option(metavar="N", help="Tokens for the whole conversation. Cached input counts for a tenth."),
]


def _absolute(paths: list[Path] | None) -> list[str]:
    return [str(path.absolute()) for path in paths or ()]


@agent.command()
def start(
    prompt: str,
    worktree: Annotated[str | None, typer.Option("--in", metavar="NAME", help=NAMING)] = None,
    runner: Annotated[
        str | None,
        typer.Option(help="api, claude-code, codex, gemini, cursor, copilot, opencode or yours."),
    ] = None,
    allow: Annotated[
        str, typer.Option(help="The highest risk that runs unasked: low, medium or high.")
    ] = "low",
    model: ModelName = None,
    max_turns: int | None = None,
    token_budget: TokenBudget = None,
    image: Images = None,
    skill: Skill = None,
    name: str | None = None,
    root: Root = HERE,
    as_json: Json = False,
) -> None:
    """Hand a task to an agent that runs in the background."""
    with person(root) as me:
        workspace_id = worktree
        if worktree:
            workspace_id = chosen(me, worktree)["id"]
        result = me.call(
            "agent.start",
            prompt=prompt,
            workspaceId=workspace_id,
            images=_absolute(image),
            runner=runner,
            allow=allow,
            model=model,
            maxTurns=max_turns,
            tokenBudget=token_budget,
            skill=skill,
            name=name,
        )
    print_result(
        result, as_json, result["sessionId"], f"Follow it: moorage logs -f {result['activity']['id']}"
    )


@agent.command()
def send(
    agent_id: AgentId,
    message: str,
    model: ModelName = None,
    token_budget: TokenBudget = None,
    image: Images = None,
    skill: Skill = None,
    as_json: Json = False,
) -> None:
    """Send an agent a message. One that has ended goes on."""
    result = call_once(
        "agent.send",
        sessionId=agent_id,
        message=message,
        model=model,
        images=_absolute(image),
        skill=skill,
        tokenBudget=token_budget,
    )
    _print_queued(result, as_json)


@agent.command()
def resolve(
    message_id: Annotated[str, typer.Argument(metavar="MESSAGE", help="Its id, from `moorage agent show`.")],
    action: Annotated[
        str, typer.Argument(help="rebind (deliver it where the agent is now), keep or cancel.")
    ],
    as_json: Json = False,
) -> None:
    """Decide about a message that waits, as one does when the agent's workspace has changed."""
    _print_queued(call_once("agent.resolveQueued", queueItemId=message_id, action=action), as_json)


def _print_queued(result: Data, as_json: bool) -> None:
    """Exits 1 if the message is blocked."""
    item = result["queueItem"]
    if item["state"] == "blocked-workspace-change":
        print_result(
            result,
            as_json,
            result["note"],
            f"To deliver it where the agent is now: `moorage agent resolve {item['id']} rebind`",
            f"To have it work in a worktree, first: `moorage agent move {item['sessionId']} NAME`",
            f"To drop it: `moorage agent resolve {item['id']} cancel`",
        )
        raise typer.Exit(1)
    lines = [f"{item['id']} is {item['state']}."]
    if item["state"] in ("queued", "delivered") and result.get("activity"):
        lines.append(f"Follow it: moorage logs -f {result['activity']['id']}")
    print_result(result, as_json, *lines)


def _tokens(view: Data) -> str:
    usage = view.get("usage")
    if usage is None:
        return "unknown"
    fresh = usage["inputTokens"] + usage["cacheWriteTokens"]
    return f"{fresh:,} in, {usage['cacheReadTokens']:,} cached, {usage['outputTokens']:,} out"


@agent.command("list")
def list_agents(as_json: Json = False) -> None:
    """Every hosted agent, newest first."""
    with person() as me:
        agents = me.every("agent.list", "agents")
    columns = {
        "ID": "sessionId",
        "STATE": "state",
        "RUNNER": "runner",
        "TITLE": "title",
        "TOKENS": _tokens,
        "REASON": lambda view: view.get("reason", ""),
    }
    tabulate(agents, "agents", as_json, columns, "There are no hosted agents.")


@agent.command()
def show(agent_id: AgentId, as_json: Json = False) -> None:
    """An agent's conversation, its queue and its state."""
    with person() as me:
        messages = me.every("agent.transcript", "messages", sessionId=agent_id)
        result = me.call("agent.transcript", sessionId=agent_id, limit=1)
    view = result["agent"]
    if as_json:
        print_json({"agent": view, "messages": messages, "queue": result["queue"]})
        return
    for message in messages:
        say(f"{message['role']}: {_message_text(message)}")
    for item in result["queue"]:
        say(f"waiting ({item['state']}, {item['id']}): {item['message']}")
    ending = f"\n{view['state'].capitalize()}. {view.get('reason', '')} Tokens: {_tokens(view)}."
    say(ending.replace("  ", " "))  # With no reason, two spaces meet.


def _message_text(message: Data) -> str:
    from mcp_server.host.wire import excerpt

    text = message["text"]
    if message["role"] == "tool":
        text = excerpt(text, 300)
    lines = [text]
    for call in message.get("toolCalls", ()):
        lines.append(f"-> {call['name']} {json.dumps(call.get('arguments'), ensure_ascii=False)}")
    return join_present("\n", lines)


@agent.command()
def move(
    agent_id: AgentId,
    worktree: Annotated[str, typer.Argument(help=NAMING)],
    root: Root = HERE,
    as_json: Json = False,
) -> None:
    """Move an agent to another worktree, or to the primary checkout."""
    with person(root) as me:
        target = chosen(me, worktree)
        result = me.call("agent.move", sessionId=agent_id, workspaceId=target["id"])
    print_result(result, as_json, f"It now works in {target['root']}.")


@agent.command()
def delete(agent_id: AgentId, yes: Yes = False, as_json: Json = False) -> None:
    """Erase an agent's conversation, its logs and its runner's own transcript. The files that it wrote stay."""
    confirm("Erase this conversation for good?", yes)
    result = call_once("agent.delete", sessionId=agent_id)
    print_result(result, as_json, "Deleted.", result.get("note"))


@app.command()
def providers(as_json: Json = False) -> None:
    """List the models and runners that agents can use. It sends nothing; `moorage doctor --providers` does."""
    from mcp_server.base.config import Config
    from mcp_server.base.state_directory import state_directory
    from mcp_server.catalog import health

    config = Config(state_directory(os.environ), os.environ)
    rows = [provider.to_wire() for provider in health.for_agents(config)]
    columns = {
        "NAME": "name",
        "KIND": "kind",
        "WHERE": "where",
        "MODELS": lambda row: ", ".join(row["models"]),
        "STATE": lambda row: row.get("problem", "set up"),
    }
    tabulate(rows, "providers", as_json, columns, "")
