"""Starting an activity: finding its workspace, writing its record, and running its keeper."""

import os
import shutil
import time
from dataclasses import replace
from pathlib import Path
from typing import Any

from mcp_server.activities import keeper_process, registry, store
from mcp_server.activities.environments import settings as environments
from mcp_server.activities.keeper import orders, record
from mcp_server.activities.models import Activity, ActivitySettings
from mcp_server.activities.starting import admission, keeper_spec
from mcp_server.activities.starting.arguments import Launch
from mcp_server.base import locks
from mcp_server.base.errors import MoorageError
from mcp_server.base.next_steps import NextStep, advice
from mcp_server.base.secrets import Secrets
from mcp_server.host.call import Call
from mcp_server.host.host import Host
from mcp_server.host.records import workspaces
from mcp_server.host.records.workspaces import Workspace
from mcp_server.host.wire import printable
from mcp_server.vcs import checkouts, refs, status

STATUS_SECONDS = 2
"""How long a start waits to learn whether its checkout has uncommitted changes."""


def start(call: Call, launch: Launch) -> Activity:
    """Start it for the caller's session. With an id that was started before, nothing starts again."""
    host = call.host
    if earlier := started(host, launch.id):
        return earlier
    store.delete(host.db, launch.id)
    launch = _in_its_environment(call, launch)
    if not launch.worker:
        launch = replace(launch, project_env=host.project_variables(launch.workspace))
    if launch.holds_input and not environments.keeps_no_files(host, launch.environment):
        launch = replace(launch, stdin=True)
    settings = host.config.table("activities", ActivitySettings)
    env = keeper_spec.environment_of(call, launch, settings)
    secrets = keeper_spec.secrets_of(host, launch)
    if launch.name or launch.allocate_port or admission.count_live(call) >= admission.MAX_LIVE_PER_SESSION:
        registry.live(host, project_id=launch.workspace.project_id)  # Free the names and ports of ended ones.
    folder = registry.folder(host, launch.id)
    with host.occupy(launch.workspace):
        lock, control = make_folder(folder)
        try:
            if report_folder := keeper_spec.report_folder(host, launch):
                os.mkdir(report_folder)
            with host.db.transaction():
                row = admission.find_live_name(call, launch, secrets)
                if row is None:
                    row = admission.insert(call, launch, secrets)
            if row.id == launch.id:
                spec = keeper_spec.spec_of(call, launch, row, env, secrets, settings)
                if launch.environment:
                    spec = _with_driver(call, launch, folder, spec, secrets)
                if not launch.stop_on_detach:
                    call.caller.leaves_work = True
                keeper_spec.store_stop_command(folder, launch, spec, secrets)
                spec |= {"lock": lock, "control": control}
                with keeper_process.starting(folder, spec, host.environment):
                    if not launch.worker:
                        _before_the_command(call, launch, row.name)
        finally:
            os.close(lock)  # Not unlocked: the keeper shares it, so the activity is never seen without one.
            os.close(control)
            if not store.find(host.db, launch.id):
                shutil.rmtree(folder, ignore_errors=True)
    _await_start(registry.folder(host, row.id))
    return registry.get(host, row.id)


def _in_its_environment(call: Call, launch: Launch) -> Launch:
    # A worker is Moorage's own code, and so is the one command that a loop insists on running here.
    if launch.worker or (launch.environment == environments.LOCAL and call.session.kind == "loop"):
        return replace(launch, environment=None)
    environment = environments.choose(call.host, launch.workspace.project_id, launch.environment)
    launch = replace(launch, environment=environment)
    if environment:
        from mcp_server.activities.starting import driver_plan

        driver_plan.refuse_what_cannot_run(call, launch)
    return launch


def _with_driver(
    call: Call, launch: Launch, folder: str, spec: dict[str, Any], secrets: Secrets
) -> dict[str, Any]:
    from mcp_server.activities.starting import driver_plan

    # A later keeper could learn the workspace's secrets again, but not those that came with this launch.
    has_own_secrets = set(secrets.values) != set(call.host.secrets(launch.workspace).values)
    return driver_plan.prepare(call, launch, folder, spec, has_own_secrets)


def started(host: Host, activity_id: str) -> Activity | None:
    """The activity, if an earlier attempt got as far as its keeper."""
    activity = registry.if_recorded(host, activity_id)
    if activity and activity.exit and activity.exit.reason == "not-started":
        return None
    return activity


def make_folder(folder: str) -> tuple[int, int]:
    """The activity's folder, its lock (held) and its control FIFO (open, so that orders can queue)."""
    shutil.rmtree(folder, ignore_errors=True)
    os.makedirs(f"{folder}/log")
    state = os.open(f"{folder}/state", os.O_WRONLY | os.O_CREAT, 0o600)
    try:
        Path(folder, "lock").touch(0o600)
        record.write(state, {"state": "allocated", "lock": str(os.stat(f"{folder}/lock").st_ino)})
    finally:
        os.close(state)
    os.mkfifo(f"{folder}/control", 0o600)
    lock = locks.acquire(Path(folder, "lock"), seconds=5)
    assert lock is not None, "nobody else knows this folder yet"
    return lock, os.open(f"{folder}/control", os.O_RDWR)


def _before_the_command(call: Call, launch: Launch, name: str) -> None:
    """Record which commit the command will run on, and take a checkpoint."""
    workspace = launch.workspace
    if workspace.git_dir in (None, workspace.root):
        return
    try:
        git_status = status.read(workspace.root, ignored=True, seconds=STATUS_SECONDS)
        head = git_status.head
        branch = git_status.branch
        dirty = git_status.is_dirty
    except MoorageError:
        git_status = None
        head = refs.commit_of(workspace.root, "HEAD")
        branch = checkouts.branch_of(workspace.git_dir)
        dirty = None
    if branch:
        branch = printable(branch)
    store.set_details(call.db, launch.id, head=head, branch=branch, dirty=dirty)
    call.host.checkpoint(workspace, f"before {name}", git_status)


def _await_start(folder: str) -> None:
    deadline = time.monotonic() + 10
    while orders.has_keeper(folder) and time.monotonic() < deadline:
        fields = record.read(folder)
        waits_for_others = "after" in fields
        if fields.get("state") not in ("allocated", "starting") or waits_for_others:
            return
        time.sleep(0.001)


def resolve_place(call: Call, workspace_id: str | None, cwd: str | None) -> tuple[Workspace, Path]:
    if workspace_id:
        base = call.find_workspace(workspace_id)
    else:
        base = call.workspace
    if cwd is None:
        return base, base.root
    try:
        folder = (base.root / cwd).resolve()
        exists = folder.is_dir()
    except (OSError, RuntimeError):  # Too long a name, or a loop of links.
        exists = False
    if not exists:
        raise MoorageError(
            "INVALID_ARGUMENT", f"cwd {cwd[:200]} is not an existing folder.", "Give one that is."
        )
    checkouts.require_text(folder)
    holder = _holder(call, base, folder)
    if holder is None:
        raise _outside(folder, "this project")
    if workspace_id and holder.id != workspace_id:
        raise _outside(folder, "the workspace that workspaceId names")
    return holder, folder


def _outside(folder: Path, place: str) -> MoorageError:
    return MoorageError(
        "INVALID_ARGUMENT", f"cwd {folder} is outside {place}.", advice("See {}.", NextStep("workspace.list"))
    )


def _holder(call: Call, base: Workspace, folder: Path) -> Workspace | None:
    """The project's innermost checkout around `folder`, also one that git made without us."""
    for candidate in (folder, *folder.parents):
        checkout = checkouts.checkout_at(candidate)
        if candidate == base.root:
            return base
        if base.common_dir and checkout.common_dir == base.common_dir:
            workspace = workspaces.register(call.db, checkout)
            if workspace.project_id != base.project_id:
                return None
            return workspace
    return None
