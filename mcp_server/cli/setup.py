"""`moorage install`, `doctor`, `console` and `demo`."""

import sys
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from mcp_server.base.errors import MoorageError
from mcp_server.cli.shared import HERE, Json, Root, person, print_json, say

if TYPE_CHECKING:
    from mcp_server.cli.clients.known import Client

app = typer.Typer()


@app.command()
def install(
    name: Annotated[
        str, typer.Argument(metavar="CLIENT", help="claude-code, cursor, codex, vscode or gemini.")
    ],
    user: Annotated[bool, typer.Option("--user", help="For all your projects, not just this one.")] = False,
    toolsets: Annotated[str | None, typer.Option(metavar="A,B", help="As for `moorage serve`.")] = None,
    show: Annotated[bool, typer.Option("--print", help="Print the entry, and write nothing.")] = False,
    no_hooks: Annotated[
        bool, typer.Option("--no-hooks", help="Leave the client's hooks as they are.")
    ] = False,
    uninstall: Annotated[bool, typer.Option("--uninstall", help="Remove the entry and the hooks.")] = False,
    root: Root = HERE,
) -> None:
    """Connect a client, by adding one entry to its config, and hooks that save files and tell its state."""
    from mcp_server.catalog.toolsets import choose
    from mcp_server.cli.clients import configs, connections, hook_files, known

    client = known.named(name)
    if show and uninstall:
        raise MoorageError("INVALID_ARGUMENT", "--print and --uninstall exclude each other.", "Give one.")
    choose(toolsets or "")  # Only to refuse an unknown name before anything is written.
    project = None if user else _project(root)
    path = client.file(project)
    if show:
        print(f"For {path}:", file=sys.stderr)
        entry = known.compose(client, project, {}, toolsets)
        print(configs.render(path, client.table, entry), end="")
        return
    with_hooks = bool(client.project_hooks_file) and not no_hooks
    if uninstall:
        _uninstall(client, project, root, with_hooks=with_hooks)
        return
    _add_entry(client, project, toolsets)
    if with_hooks:
        for line in hook_files.install(client, project):
            say(line)
    if project and _could_be_committed(path, project):
        say(f"{path} holds this machine's paths, so keep it out of commits that others use.")
    if client is known.CLAUDE_CODE and connections.plugin_is_enabled(project):
        say("The Moorage plugin starts a server too. Use one of the two: `--uninstall` removes this one.")
    if client is known.CODEX and project:
        say("Codex reads a project's file only once you trust that project.")
    say(client.next_step)
    if with_hooks:
        for finding in connections.check_hooks(client, project):
            if finding.status != "ok":
                say(f"{finding.detail} {finding.fix}")


def _uninstall(client: "Client", project: Path | None, root: Path, *, with_hooks: bool) -> None:
    from mcp_server.cli.clients import entry_removal, hook_files

    for line in entry_removal.uninstall(client, project):
        say(line)
    if with_hooks:
        for line in hook_files.uninstall(client, project):
            say(line)
    for line in entry_removal.still_connected(client, root, removed_for_user=project is None):
        say(line)


def _add_entry(client: "Client", project: Path | None, toolsets: str | None) -> None:
    from mcp_server.cli.clients import configs, known

    path = client.file(project)
    old_entry = configs.entry_in(path, client.table)
    entry = known.compose(client, project, old_entry or {}, toolsets)
    has_changed = configs.store(path, client.table, entry, private=project is None)
    if not has_changed:
        say(f"{path} is up to date.")
    elif old_entry is None:
        say(f"Added Moorage to {path}.")
    else:
        say(f"Updated Moorage in {path}.")


def _could_be_committed(path: Path, project: Path) -> bool:
    """Whether git tracks this file of the project, or would offer to add it, now or after a `git init`."""
    from mcp_server.vcs import checkouts, ignore_rules, status

    git_dir = checkouts.locate(project).git_dir
    if git_dir in (None, project) or path.resolve() != path:
        return True
    assert git_dir
    name = path.relative_to(project).as_posix()
    return name in status.tracked(project).paths or bool(
        ignore_rules.not_ignored(project, git_dir, [name], {})
    )


def _project(root: Path) -> Path:
    from mcp_server.vcs import checkouts

    project = checkouts.locate(root).root
    if project == Path.home().resolve():  # A project's file there would be the user's.
        raise MoorageError(
            "INVALID_ARGUMENT",
            f"{project} is your home folder, not a project.",
            "Run this in a project, or pass --user.",
        )
    return project


@app.command()
def doctor(
    providers: Annotated[
        bool, typer.Option("--providers", help="Also send each provider one request, of about 6,000 tokens.")
    ] = False,
    root: Root = HERE,
    as_json: Json = False,
) -> None:
    """Check git, the state directory, providers, clients and test runners. Exits 1 if something is broken."""
    from mcp_server.cli.clients.doctor import examine

    findings = examine(root, contact_providers=providers)
    broken = any(finding.status == "error" for finding in findings)
    if as_json:
        print_json({"ok": not broken, "checks": [asdict(finding) for finding in findings]})
    else:
        for finding in findings:
            say(f"{finding.status:<8}{finding.check:<13}{finding.detail}")
            if finding.fix:
                say(f"{'':<21}-> {finding.fix}")
    raise typer.Exit(int(broken))


@app.command()
def notify() -> None:
    """Send a trial notification, as when an agent needs you. Exits 1 if that fails."""
    from mcp_server.base.state_directory import make_private
    from mcp_server.catalog.notifying import sending
    from mcp_server.catalog.opening import open_host

    with open_host() as host:
        sender = sending.sender_of(host.config)
        if sender is None:
            raise MoorageError("INVALID_STATE", *sending.why_none(host.config))
        make_private(host.home)
        text = "This is how you will hear that an agent needs you."
        problem = sending.send(host.config, sender, host.secrets(), "A trial from Moorage", text)
    if problem:
        way_out = f"Mend that, or set another `[notify] command` in {host.config.path}."
        raise MoorageError("INVALID_STATE", f"{sender.name} {problem}", way_out)
    say(f"{sender.name} took the notification, and exited 0.")


@app.command()
def console(
    port: Annotated[
        int | None, typer.Option(min=0, max=65535, metavar="N", help="Default: 7117, or any free port.")
    ] = None,
) -> None:
    """Serve the web page for approvals, activities, worktrees, knowledge, loops and tasks, on loopback."""
    from mcp_server.catalog import toolsets
    from mcp_server.console.access import Access
    from mcp_server.console.server import create_server, listen

    with person() as me, listen(port) as listener, suppress(KeyboardInterrupt):
        me.call("overview.get")  # A state directory that cannot be used is reported here, not in the browser.
        access = Access(listener.getsockname()[1])
        say(access.link)
        say(
            "Open that link, and keep it to yourself: it acts as you. Ctrl-C ends the console; activities go on."
        )
        if me.caller.guard:
            say(
                f"This console is running {me.caller.guard}, so it cannot approve, publish or discard. "
                "For those, start it in your own terminal."
            )
        toolsets.everything()  # Loaded now, so that no first click waits for an import.
        create_server(me.host, access).run([listener])


@app.command()
def demo() -> None:
    """See `moorage do` at work on a throwaway repository, with scripted agents. It needs no key."""
    from mcp_server.cli.demo.tour import tour

    tour()
