"""`moorage doctor`. It changes no setting, sends nothing unasked, and runs no command that a config names."""

import os
import re
import shlex
import shutil
import sqlite3
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from functools import partial
from pathlib import Path

from mcp_server.activities.models import ActivitySettings
from mcp_server.agents.settings import AgentSettings
from mcp_server.base.config import Config, Settings
from mcp_server.base.database import MIGRATIONS
from mcp_server.base.errors import MoorageError
from mcp_server.base.state_directory import state_directory
from mcp_server.catalog.notifying import sending
from mcp_server.cli.clients import connections, test_runners
from mcp_server.cli.clients.connections import Finding, failed
from mcp_server.cli.clients.known import CLAUDE_CODE, CLIENTS
from mcp_server.cli.shared import local_time
from mcp_server.devloop.models import DevLoopSettings
from mcp_server.host.checkpoint_settings import CheckpointSettings
from mcp_server.knowledge.models import KnowledgeSettings
from mcp_server.llm import providers, routing
from mcp_server.planning.settings import PlanningSettings
from mcp_server.vcs import checkouts, worktrees
from mcp_server.vcs.refs import commit_of
from mcp_server.vcs.run import version as git_version
from mcp_server.workspaces import settings as project_settings
from mcp_server.workspaces.checkpoints import last_look
from mcp_server.workspaces.services import wiring

OLDEST_GIT = (2, 38)
LOW_DISK_BYTES = 500 * 2**20
_TABLES: dict[str, type[Settings]] = {
    "activities": ActivitySettings,
    "agents": AgentSettings,
    "checkpoints": CheckpointSettings,
    "devloop": DevLoopSettings,
    "knowledge": KnowledgeSettings,
    "notify": sending.NotifySettings,
    "planning": PlanningSettings,
    "routing": routing.RoutingSettings,
}
_NETWORK_VOLUMES = ("nfs", "nfs4", "cifs", "smbfs", "smb3", "afpfs", "fuse.sshfs")


def examine(folder: Path, *, contact_providers: bool = False) -> list[Finding]:
    """Every check, whatever becomes of the others. A cause that fails several is reported once."""
    here = checkouts.locate(folder)
    home = state_directory(os.environ)
    checks: list[tuple[str, Callable[[], Iterable[Finding]]]] = [
        ("git", _git),
        ("project", partial(_project, here)),
        ("state", partial(_state, home)),
        ("settings", partial(_settings, Config(home, os.environ))),
        ("checkpoints", partial(_checkpoints, here, home)),
        ("notify", partial(_notifications, Config(home, os.environ))),
        ("providers", partial(_providers, Config(home, os.environ), contact_providers)),
        ("environments", partial(_environments, home)),
        ("runner", partial(_runner, Config(home, os.environ))),
        *((client.name, partial(connections.check, client, here.root)) for client in CLIENTS),
        ("test runners", partial(_test_runners, here)),
    ]
    findings: dict[str, Finding] = {}
    for name, check in checks:
        for finding in _attempt(name, check):
            findings.setdefault(finding.detail, finding)
    return list(findings.values())


def _attempt(name: str, check: Callable[[], Iterable[Finding]]) -> Iterator[Finding]:
    try:
        yield from check()
    except (MoorageError, OSError, sqlite3.Error) as failure:
        yield failed(name, failure)


def _git() -> Iterator[Finding]:
    version = git_version()
    if tuple(map(int, re.findall(r"\d+", version)[:2])) >= OLDEST_GIT:
        yield Finding("git", "ok", version)
    else:
        oldest = ".".join(map(str, OLDEST_GIT))
        yield Finding("git", "error", f"{version} is too old.", f"Install git {oldest} or later.")


def _project(here: checkouts.Checkout) -> Iterator[Finding]:
    if here.source == "directory":
        detail = f"{here.root} is not a git repository, so it can have no worktrees."
        yield Finding("project", "note", detail, "Run this in your project, or `git init`.")
        return
    worktrees.require_usable(here.root)
    if commit_of(here.root, "HEAD"):
        yield Finding("project", "ok", str(here.root))
    else:
        detail = f"{here.root} has no commit for a worktree to start from."
        yield Finding("project", "warning", detail, "Make a first commit.")
    written = project_settings.read(checkouts.primary_of(here).root)
    wiring.check(written.services, written.land.services)


def _checkpoints(here: checkouts.Checkout, home: Path) -> Iterator[Finding]:
    if here.common_dir is None or here.root == Path.home().resolve():
        yield Finding(
            "checkpoints",
            "note",
            f"{here.root} is not protected: a plain folder and the home directory have no checkpoints.",
        )
    elif not Config(home).table("checkpoints", CheckpointSettings).enabled:
        yield Finding(
            "checkpoints",
            "warning",
            "They are switched off, so nothing is protected.",
            "Remove `enabled = false` from config.toml.",
        )
    else:
        roots_by_git_dir = {
            here.common_dir: checkouts.primary_of(here).root,
            **checkouts.linked_worktrees(here.common_dir),
        }
        problems_by_root = {}
        for git_dir, root in roots_by_git_dir.items():
            problems_by_root[root] = last_look.read(last_look.file_of(home, git_dir)).get("problem")
        fix = "Mend that, then run `moorage checkpoint` there."
        findings = [
            Finding("checkpoints", "warning", f"{root} is not protected. {problem}", fix)
            for root, problem in problems_by_root.items()
            if problem
        ]
        yield from findings or [Finding("checkpoints", "ok", "None has failed.")]


def _state(home: Path) -> Iterator[Finding]:
    elsewhere = "set MOORAGE_HOME to a writable folder on a local disk."
    nearest = next(folder for folder in (home, *home.parents) if os.path.lexists(folder))
    if not nearest.is_dir() or not os.access(nearest, os.R_OK | os.W_OK | os.X_OK):
        detail = f"{nearest} is not a folder that you can write."
        yield Finding("state", "error", detail, f"Check its owner and mode, or {elsewhere}")
        return
    if nearest == home:
        yield _database(home)
        if home.stat().st_mode & 0o077:
            fix = f"chmod 700 {shlex.quote(str(home))}"
            yield Finding("state", "warning", f"Others can open {home}.", fix)
    else:
        yield Finding("state", "ok", f"{home} will be made on first use.")
    free_bytes = shutil.disk_usage(nearest).free
    if free_bytes < LOW_DISK_BYTES:
        detail = f"Only {free_bytes // 2**20} MiB are free there, for logs and rescued work."
        yield Finding("state", "warning", detail, f"Free some space, or {elsewhere}")
    kind = _volume_type(nearest)
    if kind in _NETWORK_VOLUMES:
        detail = f"It is on a network volume ({kind}), where SQLite and file locks are not dependable."
        yield Finding("state", "warning", detail, f"Move it, and {elsewhere}")


def _database(home: Path) -> Finding:
    """Not through `Database`, which would create or migrate it."""
    path = home / "moorage.db"
    if not path.exists():
        return Finding("state", "ok", f"{home} has no database yet.")
    with closing(sqlite3.connect(f"{path.as_uri()}?mode=ro", uri=True, timeout=30)) as db:
        if db.execute("PRAGMA user_version").fetchone()[0] > len(MIGRATIONS):
            return Finding("state", "error", f"{path} was written by a newer Moorage.", "Upgrade Moorage.")
        verdict = db.execute("PRAGMA quick_check(1)").fetchone()[0]
    if verdict != "ok":
        detail = f"{path} is damaged: {' '.join(verdict.split())}"
        return Finding(
            "state", "error", detail, "Restore it from a backup, or move it aside to start afresh."
        )
    if not os.access(path, os.W_OK):
        return Finding("state", "error", f"You cannot write {path}.", "Check its owner and mode.")
    return Finding("state", "ok", f"{home}, with a sound database.")


def _volume_type(folder: Path) -> str | None:
    import psutil

    types = {partition.mountpoint: partition.fstype for partition in psutil.disk_partitions(all=True)}
    return types.get(str(checkouts.mount_of(folder)))


def _settings(config: Config) -> Iterator[Finding]:
    problems = []
    tables: list[Callable[[], object]] = [partial(config.table, *table) for table in _TABLES.items()]
    for read in (config.general, *tables):
        try:
            read()
        except MoorageError as error:
            problems.append(failed("settings", error))
    if problems:
        yield from problems
    elif config.path.exists():
        yield Finding("settings", "ok", f"{config.path} is valid.")
    else:
        yield Finding("settings", "ok", "No config.toml: the defaults apply.")


def _notifications(config: Config) -> Iterator[Finding]:
    sender = sending.sender_of(config)
    if sender is None:
        yield Finding("notify", "note", *sending.why_none(config))
        return
    outcome = sending.last_outcome(config, sender)
    if outcome is None:
        yield Finding("notify", "note", f"{sender.name} has not been tried.", "`moorage notify` tries it.")
        return
    ran_at, problem = outcome
    if problem:
        detail = f"At {local_time(ran_at)}, {sender.name} {problem}"
        yield Finding("notify", "warning", detail, "Mend that, then try it with `moorage notify`.")
    else:
        yield Finding("notify", "ok", f"{sender.name} exited 0 at {local_time(ran_at)}.")


def _environments(home: Path) -> Iterator[Finding]:
    from mcp_server.activities.environments import engine, recovery, settings

    for name, environment in settings.declared(Config(home)).items():
        try:
            held, removal = recovery.held_by(environment, home, dict(os.environ))
        except engine.Refused as refusal:
            yield Finding(
                "environments", "error", f"{name}: {refusal}", f"Start {environment.engine}, or log in."
            )
            continue
        yield Finding("environments", "ok", f"{name}: {environment.engine} answers.")
        for activity_id in held:
            folder = home / "activities" / activity_id
            report = engine.read(str(folder), engine.REPORT)
            if not report or report.get("is_done") or (folder / engine.ABANDONED).exists():
                detail = f"{name} still holds moorage-{activity_id}, whose activity is over."
                yield Finding("environments", "warning", detail, f"{removal} moorage-{activity_id}")


def _runner(config: Config) -> Iterator[Finding]:
    from mcp_server.agents.runners import installed

    runner = config.table("agents", AgentSettings).runner
    if runner != "api":
        yield Finding("runner", "ok", installed.path_of(runner, config))


def _providers(config: Config, contact: bool) -> Iterator[Finding]:
    declared = providers.declared(config)
    if not declared:
        detail = "None. Only hosted agents with the `api` runner need one."
        yield Finding("providers", "note", detail, providers.none_usable(config).recovery)
    defaults = [provider.name for provider in declared if provider.default]
    if len(defaults) > 1:
        yield Finding(
            "providers",
            "error",
            f"{' and '.join(defaults)} are each the default.",
            "Keep `default = true` on one.",
        )
    for provider in declared:
        yield _provider(config, provider, contact)
    if any(provider.usable for provider in declared):
        try:
            routing.choose(config, "chat")
        except MoorageError as error:
            yield Finding("providers", "warning", error.message, error.recovery)


def _provider(config: Config, provider: providers.Provider, contact: bool) -> Finding:
    if not provider.usable:
        detail = f"{provider.name} needs ${provider.key_variable}, which is not set here."
        return Finding("providers", "warning", detail, "Set it in the environment that starts Moorage.")
    choices = []
    if contact:
        choices = routing.route([provider], routing.Need("chat"))
    if not choices:
        return Finding("providers", "ok", f"{provider.name} at {provider.endpoint} (not contacted).")
    from mcp_server.llm import probing

    problem = probing.problem_with(config, choices[0])
    name = f"{provider.name}:{choices[0].card.name}"
    if problem:
        return Finding("providers", "error", f"{name}: {problem}")
    return Finding("providers", "ok", f"{name}: it calls tools.")


def _test_runners(here: checkouts.Checkout) -> Iterator[Finding]:
    if here.common_dir is None:
        return
    root = checkouts.primary_of(here).root
    worktree_roots = [
        path.resolve() for path in checkouts.linked_worktrees(here.common_dir).values() if path.is_dir()
    ]
    configured = project_settings.read(root).worktree_directory
    if configured:
        planned = (root / os.path.expanduser(configured)).resolve()
    else:
        planned = root / ".claude/worktrees"
    # The folder that is planned for worktrees stands for all those in it.
    folders = {planned if path.is_relative_to(planned) else path for path in worktree_roots}
    if configured or connections.is_connected(CLAUDE_CODE, here.root):
        folders.add(planned)
    nested = sorted(folder.relative_to(root).as_posix() for folder in folders if root in folder.parents)
    findings: list[Finding] = []
    for folder in nested:
        findings += test_runners.crawling(root, folder)
    if findings:
        yield from findings
    elif nested:
        yield Finding("test runners", "ok", f"None is known to crawl {', '.join(nested)}.")
    else:
        yield Finding("test runners", "ok", "No worktrees lie inside the project.")
