"""`moorage loop`: create a DevLoop, follow it, and answer what it asks."""

import json
import re
import sys
import time
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated

import typer

from mcp_server.base import limited_files
from mcp_server.base.errors import MoorageError
from mcp_server.cli.help_pages import WholeDescriptions
from mcp_server.cli.loops_view import ACTIVE, advice, lines, picture, share_passed, stage
from mcp_server.cli.shared import (
    HERE,
    Data,
    Json,
    Person,
    Root,
    call_once,
    person,
    print_json,
    print_result,
    print_table,
    say,
    tabulate,
)
from mcp_server.cli.worktrees import landing, names, work

app = typer.Typer()
loop = typer.Typer(
    no_args_is_help=True,
    cls=WholeDescriptions,
    help="DevLoop: from a requirement to tested, integrated code.",
)
app.add_typer(loop, name="loop")

LoopId = Annotated[str, typer.Argument(metavar="LOOP")]
TEST_HELP = "Runs {tests}, and writes JUnit XML to {junit}."
Test = Annotated[str | None, typer.Option("--test", help=TEST_HELP)]
Serve = Annotated[str | None, typer.Option("--serve", help="Serves HTTP on $PORT.")]
Setup = Annotated[str | None, typer.Option("--setup", help="Installs dependencies in a worktree.")]
Regression = Annotated[str | None, typer.Option("--regression", help="Runs the existing tests.")]
Acceptance = Annotated[str | None, typer.Option("--acceptance", help="Your own suite. It gets $BASE_URL.")]
Units = Annotated[
    list[str] | None, typer.Option("--unit", help="Send it straight to this unit. May be repeated.")
]
Budget = Annotated[int | None, typer.Option("--token-budget", help="For hosted agents, in all.")]
ThenRun = Annotated[bool, typer.Option("--run", help="Then have hosted agents drive it.")]
Runner = Annotated[str | None, typer.Option(help="What runs its hosted agents.")]


@loop.command()
def new(
    name: str,
    requirement: Annotated[str, typer.Argument(help="The text, @FILE, or - to read stdin.")],
    test: Annotated[str, typer.Option("--test", help=TEST_HELP)],
    serve: Serve = None,
    setup: Setup = None,
    regression: Regression = None,
    acceptance: Acceptance = None,
    openapi: Annotated[
        str | None, typer.Option(metavar="PATH", help="A committed document that responses must fit.")
    ] = None,
    environment: Annotated[str | None, typer.Option(metavar="NAME", help="Where its commands run.")] = None,
    tests_path: Annotated[str | None, typer.Option(help="Default tests/{unit}/.")] = None,
    base: Annotated[str | None, typer.Option(metavar="REF", help="Default HEAD.")] = None,
    brief: Annotated[bool, typer.Option("--brief", help="Use the requirement as the PRD.")] = False,
    token_budget: Budget = None,
    then_run: ThenRun = False,
    runner: Runner = None,
    root: Root = HERE,
    as_json: Json = False,
) -> None:
    """Create a loop on a branch of its own."""
    if runner and not then_run:
        raise MoorageError("INVALID_ARGUMENT", "--runner needs --run.", "Add it, or leave --runner out.")
    text = _text_of(requirement)
    if not (brief or as_json) and _needs_no_prd(text, openapi):
        say("This reads as a specification or a small change, so --brief would spare it an eleven-page PRD.")
        if sys.stdin.isatty():
            brief = typer.confirm("Use it?", default=True, err=True)
    prd = "brief" if brief else "site"
    with person(root) as me:
        if runner:
            _require_known(me, runner)
        created = me.call(
            "devloop.create",
            name=name,
            requirement=text,
            acceptanceCommand=acceptance,
            openapi=openapi,
            environment=environment,
            testCommand=test,
            serveCommand=serve,
            setupCommand=setup,
            regressionCommand=regression,
            testsPath=tests_path,
            baseRef=base,
            prd=prd,
            tokenBudget=token_budget,
        )
        loop_id = created["project"]["id"]
        message = f"Created {loop_id} on the branch {created['branch']}. {created.get('warning', '')}"
        if "note" in created:
            message += f"\n{created['note']}"
        _conclude(me, loop_id, created, message, then_run, as_json, runner)


def _require_known(me: Person, runner: str) -> None:
    """So that a mistyped name is refused before the loop is made."""
    from mcp_server.agents.conversation.records import BUILT_IN_RUNNERS
    from mcp_server.agents.runners import acp_programs

    if runner not in BUILT_IN_RUNNERS:
        acp_programs.named(me.host.config, runner)


def _needs_no_prd(requirement: str, openapi: str | None) -> bool:
    if openapi or len(requirement) < 600:
        return True
    headings_and_list_items = re.findall(r"(?m)^\s*(?:#+|[-*]|\d+\.) ", requirement)
    return len(headings_and_list_items) >= 10


def _text_of(argument: str) -> str:
    if argument != "-" and not argument.startswith("@"):
        return argument
    try:
        if argument == "-":
            data = sys.stdin.buffer.read(limited_files.MIB)
        else:
            data = limited_files.read_bytes(Path(argument[1:]).expanduser())
        return data.decode("utf-8-sig").replace("\r\n", "\n")
    except (OSError, UnicodeDecodeError) as problem:
        raise MoorageError(
            "INVALID_ARGUMENT", f"{argument} cannot be read: {problem}.", "Give a UTF-8 text file."
        ) from None


def _conclude(
    me: Person,
    loop_id: str,
    result: Data,
    message: str,
    then_run: bool,
    as_json: bool,
    runner: str | None = None,
) -> None:
    """Report a change to a loop, start its hosted agents if that was asked, and say what comes next."""
    if not as_json:
        say(message.strip())
    if then_run:
        try:
            result = {**result, "activity": me.call("devloop.run", loopId=loop_id, runner=runner)["activity"]}
        except MoorageError as error:
            error.details["loopId"] = loop_id
            error.side_effects.append(f"All but --run was done. To run the loop: moorage loop run {loop_id}")
            raise
    if as_json:
        print_json(result)
    elif then_run:
        say(f"Hosted agents drive it, as {result['activity']['id']}. Follow it: moorage loop watch {loop_id}")
    elif result.get("project", {}).get("status") in ACTIVE:
        say(f"To drive it: the `devloop` prompt in your MCP client, or `moorage loop run {loop_id}`.")


@loop.command()
def run(
    loop_id: LoopId,
    parallel: Annotated[int | None, typer.Option(help="Agents at once.")] = None,
    runner: Runner = None,
    as_json: Json = False,
) -> None:
    """Have hosted agents drive a loop, in the background. This needs a provider, Claude Code or Codex."""
    with person() as me:
        result = me.call("devloop.run", loopId=loop_id, parallel=parallel, runner=runner)
    print_result(
        result, as_json, f"Running as {result['activity']['id']}. Follow it: moorage loop watch {loop_id}"
    )


@loop.command()
def feedback(
    loop_id: LoopId,
    text: Annotated[str, typer.Argument(help="The text, @FILE, or - to read stdin.")],
    unit: Units = None,
    no_new_test: Annotated[bool, typer.Option("--no-new-test", help="The present tests are enough.")] = False,
    then_run: ThenRun = False,
    as_json: Json = False,
) -> None:
    """Ask for a change. Only the units that it touches are reworked."""
    with person() as me:
        result = me.call(
            "devloop.feedback", loopId=loop_id, text=_text_of(text), units=unit, noNewTest=no_new_test
        )
        _conclude(me, loop_id, result, result["done"].removesuffix(" Drive the loop on."), then_run, as_json)


@loop.command()
def bug(
    loop_id: LoopId,
    text: Annotated[str, typer.Argument(help="The text, @FILE, or - to read stdin.")],
    unit: Units = None,
    severity: Annotated[str, typer.Option(help="critical, high, medium or low.")] = "medium",
    then_run: ThenRun = False,
    as_json: Json = False,
) -> None:
    """Report a bug, and have it mended and tested for."""
    with person() as me:
        result = me.call(
            "devloop.resolve",
            loopId=loop_id,
            action="fileBug",
            text=_text_of(text),
            units=unit,
            severity=severity,
        )
        _conclude(me, loop_id, result, result["done"], then_run, as_json)


@loop.command()
def diff(
    loop_id: LoopId,
    rev: Annotated[
        tuple[int, int] | None, typer.Option(metavar="A B", help="Compare two revisions of a document.")
    ] = None,
    doc: Annotated[str, typer.Option(help="With --rev: sdd or prd.")] = "sdd",
    as_json: Json = False,
) -> None:
    """Show all that a loop has changed in the code."""
    revisions = list(rev) if rev else None
    result = call_once("devloop.diff", loopId=loop_id, doc=doc, revs=revisions)
    if as_json:
        print_json(result)
    elif result["patch"]:
        say(f"{result['title']}.")
        work.print_patch(result["patch"])
    else:
        say(f"{result['title']}: nothing differs.")


@loop.command()
def land(
    loop_id: LoopId,
    target: names.TargetOption = None,
    strategy: Annotated[str | None, typer.Option(help="squash (the default), rebase or merge.")] = None,
    as_json: Json = False,
) -> None:
    """Send a shipped loop through the landing queue. Exits 1 unless it lands."""
    with person() as me:
        queued = me.call("devloop.land", loopId=loop_id, target=target, strategy=strategy)
        result = landing.follow_landing(me, queued, shown=not as_json)
    if as_json:
        print_json(result)
    raise typer.Exit(not result["activity"].get("succeeded"))


def _status(me: Person, loop_id: str) -> Data:
    """With the units of all pages."""
    status = me.call("devloop.status", loopId=loop_id)
    cursor = status.pop("nextCursor", None)
    while cursor:
        page = me.call("devloop.status", loopId=loop_id, cursor=cursor)
        status["units"] += page["units"]
        cursor = page.get("nextCursor")
    return status


@loop.command()
def status(
    loop_id: Annotated[str | None, typer.Argument(metavar="[LOOP]")] = None, as_json: Json = False
) -> None:
    """Show a loop, or list them all."""
    from rich.console import Console

    with person() as me:
        if not loop_id:
            _list_loops(me, as_json=as_json)
        elif as_json:
            print_json(_status(me, loop_id))
        else:
            Console().print(picture(_status(me, loop_id)))


def _list_loops(me: Person, *, as_json: bool) -> None:
    loops = me.every("devloop.status", "loops")
    unreadable = me.call("devloop.status").get("unreadable", [])
    if as_json:
        print_json({"loops": loops, "unreadable": unreadable})
        return
    rows = []
    for summary in loops:
        updated = summary["project"]["updated_at"][:16]
        rows.append([summary.get("id"), summary.get("name"), stage(summary), share_passed(summary), updated])
    print_table(
        ("LOOP", "NAME", "STATUS", "PASSED", "UPDATED"), rows, "No loops. `moorage loop new` makes one."
    )
    if unreadable:
        say("\n".join(unreadable))


@loop.command()
def watch(loop_id: LoopId, as_json: Json = False) -> None:
    """Follow a loop until it ships (exit 0) or needs you (exit 3). Ctrl-C leaves it running."""
    from rich.console import Console
    from rich.live import Live

    console = Console()
    previous: Data | None = None
    with person() as me, ExitStack() as stack:
        screen = None
        if console.is_terminal and not as_json:
            screen = stack.enter_context(Live(console=console, auto_refresh=False))
        while True:
            current = _status(me, loop_id)
            if screen:
                most_units = max(console.height - 14, 5)
                screen.update(picture(current, most_units), refresh=True)
            elif current != previous:
                _print_change(previous, current, as_json=as_json)
            state = current["project"]["status"]
            if state not in ACTIVE:
                raise typer.Exit(0 if state.startswith("shipped") else 3)
            previous = current
            time.sleep(0.3)


def _print_change(previous: Data | None, current: Data, *, as_json: bool) -> None:
    if as_json:
        print(json.dumps(current, ensure_ascii=False), flush=True)
        return
    already_said = set()
    if previous:
        already_said = set(lines(previous))
    for line in lines(current):
        if line not in already_said:
            say(line)


@loop.command()
def resolve(
    loop_id: LoopId,
    action: Annotated[
        str | None,
        typer.Argument(
            help="retry, adopt, answer, apply, resume, restart, raise-budget, set-commands, close-bug, "
            "reopen-bug, accept-finding, reopen-finding, withdraw-feedback, accept or "
            "abandon. Without one, the open question is shown."
        ),
    ] = None,
    text: Annotated[str | None, typer.Option(help="Your answer, or advice for the next attempt.")] = None,
    token_budget: Budget = None,
    test: Test = None,
    serve: Serve = None,
    setup: Setup = None,
    regression: Regression = None,
    acceptance: Acceptance = None,
    bug: Annotated[str | None, typer.Option(metavar="ID", help="The bug to close or reopen.")] = None,
    finding: Annotated[
        list[str] | None,
        typer.Option(metavar="KEY", help="The finding to accept or reopen. May be repeated."),
    ] = None,
    duplicate_of: Annotated[str | None, typer.Option(metavar="ID")] = None,
    then_run: ThenRun = False,
    as_json: Json = False,
) -> None:
    """Answer a loop's question, change its budget or commands, close a bug, accept it or abandon it."""
    with person() as me:
        if action is None:
            current = _status(me, loop_id)
            if as_json:
                print_json({"escalation": current.get("escalation")})
            else:
                say("\n".join(advice(current)).strip() or "Nothing waits for you.")
            return
        camel_case_action = re.sub(r"-(\w)", lambda match: match[1].upper(), action)
        result = me.call(
            "devloop.resolve",
            loopId=loop_id,
            action=camel_case_action,
            text=text,
            tokenBudget=token_budget,
            testCommand=test,
            serveCommand=serve,
            setupCommand=setup,
            regressionCommand=regression,
            acceptanceCommand=acceptance,
            bugId=bug,
            findings=finding,
            duplicateOf=duplicate_of,
        )
        message = "\n".join([result["done"], *advice(_status(me, loop_id))])
        _conclude(me, loop_id, result, message, then_run, as_json)


@loop.command()
def memories(
    forget: Annotated[str | None, typer.Option(metavar="ROLE/TOPIC", help="Delete this one.")] = None,
    loop_id: Annotated[str | None, typer.Option("--loop", help="Only this loop's repository's.")] = None,
    as_json: Json = False,
) -> None:
    """List what the roles remember from loop to loop."""
    with person() as me:
        if forget:
            agent, _, topic = forget.partition("/")
            result = me.call(
                "devloop.resolve", action="deleteMemory", loopId=loop_id, agent=agent, topic=topic or None
            )
            print_result(result, as_json, result["done"])
            return
        remembered = me.every("devloop.memories", "memories", loopId=loop_id)
    columns = {
        "MEMORY": lambda memory: f"{memory['agent']}/{memory['topic']}",
        "HITS": "hits",
        "CONTENT": lambda memory: memory["content"][:200],
    }
    tabulate(remembered, "memories", as_json, columns, "Nothing is remembered yet.")
