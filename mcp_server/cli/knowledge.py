"""`moorage knowledge`: reviewing, searching and moving the shared memory."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from mcp_server.base import limited_files
from mcp_server.cli.help_pages import WholeDescriptions
from mcp_server.cli.knowledge_review import describe, edit, remark, report, settle
from mcp_server.cli.shared import (
    HERE,
    Data,
    Id,
    Json,
    Root,
    person,
    print_json,
    print_result,
    print_table,
    say,
    tabulate,
)

if TYPE_CHECKING:
    from mcp_server.host.callers import Channel

app = typer.Typer()
knowledge = typer.Typer(
    help="Review, search, import and export the shared memory.", no_args_is_help=True, cls=WholeDescriptions
)
app.add_typer(knowledge, name="knowledge")

Ids = Annotated[list[str], typer.Argument(metavar="ID...")]
Kind = Annotated[str | None, typer.Option(help="Such as pitfall, convention or diagnosis.")]
Tags = Annotated[list[str] | None, typer.Option("--tag", help="May be repeated.")]
Publish = Annotated[bool, typer.Option("--publish", help="Publish at once, without review.")]


@knowledge.command()
def review() -> None:
    """Go through the inbox, most confident first: publish, edit or reject each entry."""
    with person() as me:
        inbox = me.every("knowledge.inbox", "entries")
        for position, listed in enumerate(inbox, 1):
            say(f"\n[{position} of {len(inbox)}]")
            if not settle(me, listed["id"]):
                break
        waiting_count = len(me.every("knowledge.inbox", "entries"))
        if waiting_count:
            say(f"\n{waiting_count} still to review.")
        else:
            say("The inbox is empty.")
        if me.call("knowledge.stale", limit=1)["entries"]:
            say("Some entries have long gone unused: see `moorage knowledge list --stale`.")


@contextmanager
def _progress_bar() -> Iterator["Channel"]:
    from rich.console import Console
    from rich.progress import Progress

    from mcp_server.host.callers import Channel

    with Progress(console=Console(stderr=True), transient=True, disable=not sys.stderr.isatty()) as bar:
        task = bar.add_task("Starting", total=None)
        yield Channel(
            progress=lambda done, total, what: bar.update(task, completed=done, total=total, description=what)
        )


@knowledge.command()
def search(query: list[str], kind: Kind = None, tag: Tags = None, as_json: Json = False) -> None:
    """Search the published entries, as an agent does."""
    with person() as me:
        result = me.call("knowledge.search", query=" ".join(query), kind=kind, tags=tag)
    if as_json:
        print_json(result)
        return
    for entry in result["entries"]:
        content = entry["content"]
        if entry.get("truncated"):
            content += "…"
        say(f"{entry['title']}\n{entry['id']}, {entry['kind']}: {entry['why']}\n\n{content}\n")
    if not result["entries"]:
        say("Nothing published matches.")
    remark(result)


@knowledge.command("list")
def list_entries(
    status: Annotated[
        str | None, typer.Option(help="candidate, pending_review, published or archived.")
    ] = None,
    kind: Kind = None,
    tag: Tags = None,
    stale: Annotated[bool, typer.Option("--stale", help="Only those suggested for archiving.")] = False,
    limit: Annotated[
        int | None, typer.Option(min=1, help="How many. Default: 100, or with --json all.")
    ] = None,
    as_json: Json = False,
) -> None:
    """List entries, newest first."""
    if limit is None and not as_json:
        limit = 100
    with person() as me:
        matching = me.each("knowledge.list", "entries", status=status, kind=kind, tags=tag, limit=1000)
        if stale:
            unused_ids = {entry["id"] for entry in me.each("knowledge.stale", "entries", limit=1000)}
            matching = (entry for entry in matching if entry["id"] in unused_ids)
        entries = list(islice(matching, limit))
        has_more = next(matching, None) is not None
    columns = {"ID": "id", "STATUS": "status", "KIND": "kind", "USES": "reuseCount", "TITLE": "title"}
    tabulate(entries, "entries", as_json, columns, "There are no such entries.")
    if has_more and not as_json:
        say(f"These are the newest {limit}. --limit shows more.")


@knowledge.command()
def show(entry_id: Id, as_json: Json = False) -> None:
    """Show an entry, where it came from, and its timeline."""
    with person() as me:
        result = me.call("knowledge.detail", id=entry_id)
        if as_json:
            print_json(result)
            return
        describe(me, result["entry"])
    rows = []
    for event in result["events"]:
        rows.append([event.get(name) for name in ("at", "type", "actor", "detail")])
    print_table(["WHEN", "EVENT", "BY", "DETAIL"], rows, "")


@knowledge.command()
def add(
    title: str,
    content: Annotated[str, typer.Argument(help="The text, or - to read it from stdin.")],
    kind: Kind = "convention",
    tag: Tags = None,
    confidence: Annotated[str, typer.Option(help="high, medium or low.")] = "high",
    publish: Publish = False,
    root: Root = HERE,
    as_json: Json = False,
) -> None:
    """Write an entry yourself."""
    text = content
    if content == "-":
        text = sys.stdin.read(limited_files.MIB).removeprefix("\ufeff")
    with person(root) as me:
        result = me.call(
            "knowledge.createCandidate", title=title, content=text, kind=kind, tags=tag, confidence=confidence
        )
        if publish:
            result |= me.call("knowledge.updateStatus", id=result["entry"]["id"], status="published")
    if "duplicateOf" in result and not as_json:
        if result["created"]:
            say(f"It resembles {result['duplicateOf']}.")
        else:
            say("That was there already.")
    report(result, as_json)


def _move(entry_ids: list[str], status: str, as_json: bool) -> None:
    with person() as me:
        # All are looked up first, so that a typo changes nothing.
        for entry_id in entry_ids:
            me.call("knowledge.detail", id=entry_id)
        entries = []
        for entry_id in entry_ids:
            result = me.call("knowledge.updateStatus", id=entry_id, status=status)
            entries.append(result["entry"])
            if not as_json:
                report(result)
    if as_json:
        print_json({"entries": entries})


@knowledge.command()
def publish(entry_ids: Ids, as_json: Json = False) -> None:
    """Let agents find these entries."""
    _move(entry_ids, "published", as_json)


@knowledge.command()
def archive(entry_ids: Ids, as_json: Json = False) -> None:
    """Withdraw or reject these entries. Their text and timeline are kept."""
    _move(entry_ids, "archived", as_json)


@knowledge.command()
def revise(entry_id: Id) -> None:
    """Edit an entry. A published or archived one is copied, and publishing the copy replaces it."""
    with person() as me:
        copy = me.call("knowledge.revise", id=entry_id)["entry"]["id"]
        edit(me, me.call("knowledge.detail", id=copy)["entry"])
        settle(me, copy)


@knowledge.command()
def delete(entry_id: Id, yes: Annotated[bool, typer.Option("--yes", help="Don't ask.")] = False) -> None:
    """Erase an entry and its timeline for good."""
    with person() as me:
        say(me.call("knowledge.get", id=entry_id)["entry"]["title"])
        if not yes:
            typer.confirm("Erase it for good?", abort=True)
        remark(me.call("knowledge.delete", id=entry_id))
        say(f"Erased {entry_id}.")


@knowledge.command("import")
def import_entries(path: Path, publish: Publish = False, root: Root = HERE, as_json: Json = False) -> None:
    """Read an exported folder, a CLAUDE.md or AGENTS.md, or JSON Lines. Exits 1 if anything was skipped."""
    with person(root) as me, _progress_bar() as line:
        result = me.call("knowledge.import", line, path=str(path.absolute()), publish=publish)
    if as_json:
        print_json(result)
    else:
        _report_import(result, is_published=publish)
    raise typer.Exit(bool(result["failed"]))


def _report_import(result: Data, *, is_published: bool) -> None:
    for error in result["errors"]:
        place = error["path"]
        if "line" in error:
            place += f":{error['line']}"
        say(f"{place}: {error['message']}")
    labels = {
        "revised": "of them new versions",
        "published": "published",
        "duplicates": "already there",
        "masked": "with a secret masked",
        "failed": "skipped",
    }
    other_counts = "".join(f", {result[name]:,} {label}" for name, label in labels.items() if result[name])
    say(f"{result['imported']:,} imported{other_counts}.")
    if "ignoredFields" in result:
        say(f"Entries have no such fields, so these were ignored: {', '.join(result['ignoredFields'])}.")
    if result["imported"] and not is_published:
        say("They wait in `moorage knowledge review`. To publish them all, import again with --publish.")
    remark(result)


@knowledge.command()
def export(
    folder: Annotated[Path | None, typer.Argument(help="Default: this project's .moorage/knowledge.")] = None,
    status: Annotated[str, typer.Option(help="Which entries.")] = "published",
    everything: Annotated[bool, typer.Option("--all", help="Other projects' entries too.")] = False,
    root: Root = HERE,
    as_json: Json = False,
) -> None:
    """Write entries to a folder, one Markdown file each."""
    with person(None if folder else root) as me:
        path = str(folder.absolute()) if folder else None
        result = me.call("knowledge.export", path=path, status=status, all=everything)
    if as_json:
        print_json(result)
        return
    for file in result["changed"]:
        say(f"{file} differs from its entry and was left alone. Import it, or remove it and export again.")
    if result["leftOut"]:
        say(f"{result['leftOut']:,} entries of other projects were left out. --all writes those too.")
    for file in result["outdated"]:
        say(f"{file} is archived here. Remove it if the team agrees.")
    say(f"{result['exported']:,} {status} in {result['path']}; {result['written']:,} written now.")


@knowledge.command()
def reindex(as_json: Json = False) -> None:
    """Embed the published entries, after switching vectors on or changing the model."""
    with person() as me, _progress_bar() as line:
        result = me.call("knowledge.reindex", line)
    print_result(result, as_json, f"{result['embedded']:,} embedded. Every published entry has a vector.")


@knowledge.command()
def vectors(state: Annotated[Literal["on", "off"], typer.Argument()], as_json: Json = False) -> None:
    """Search by meaning too. `on` downloads a model that reads your entries' languages, and embeds them."""
    with person() as me, _progress_bar() as line:
        result = me.call("knowledge.vectors", line, on=state == "on")
    if state == "on":
        print_result(result, as_json, f"Vectors are on, with {result['model']}.")
    else:
        print_result(result, as_json, "Vectors are off.")
