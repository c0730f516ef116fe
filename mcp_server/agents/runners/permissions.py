"""Deciding on a runner's own tools. Each is judged as the Moorage tool that does the same would be."""

import hashlib
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from mcp_server.activities.environments import settings as environments
from mcp_server.agents.conversation import records
from mcp_server.agents.driver import Driver
from mcp_server.agents.runners import exposure
from mcp_server.base.errors import MoorageError
from mcp_server.base.secrets import is_secret_file
from mcp_server.files.confinement import Fence, is_closed_by_name
from mcp_server.host import approval_rules
from mcp_server.host.call import Call
from mcp_server.host.grants import Risk, exceeds
from mcp_server.host.records import approvals
from mcp_server.host.wire import dumps, excerpt, map_text, printable

Counterpart = Literal["files.read", "files.write", "activity.start"]


@dataclass(frozen=True)
class Printing:
    """What a command is known to print, where its output cannot be masked."""

    paths: Sequence[Path]
    """Files, and folders that it searches."""
    query: str | None = None


def require(
    driver: Driver,
    name: str,
    arguments: dict[str, Any],
    like: Counterpart,
    paths: Sequence[str] = (),
    printing: Sequence[Printing] = (),
    *,
    command: str = "",
    leaves_the_machine: bool = False,
    preview: Callable[[Call], str] = lambda _: "",
) -> Risk:
    """Return the tool's risk once it may run, which can take a person's approval. Otherwise raise the refusal.

    `command` is the text of a shell command.
    `preview` gives a diff, which that person is shown in place of the arguments.
    """
    call = Call(driver.host, driver.caller, driver.channel(), driver.session())
    if not driver.caller.grant.includes(like):
        raise MoorageError(
            "PERMISSION_DENIED", f"{name} needs {like}, which your grant does not include.", "Do without it."
        )
    if like == "activity.start":
        required = environments.mandatory(driver.host, call.session.project_id)
        if required:
            raise MoorageError(
                "PERMISSION_DENIED", f"This project's commands run only in {required}.", "Use activity_start."
            )
    risk = _risk(call, like, paths)
    exposed_file = _file_with_a_secret(call, like, paths, printing)
    named_file = exposure.secret_file_named_in(command, call.workspace.root)
    if named_file:
        exposed_file = str(named_file)
    if exposed_file or leaves_the_machine:
        risk = "high"
    if exceeds(risk, driver.caller.grant.ceiling):
        _await_approval(call, name, arguments, risk, exposed_file, _diff_or_nothing(call, preview))
    if like != "files.read":
        driver.host.checkpoint(call.workspace, f"before {name}")
    return risk


def _diff_or_nothing(call: Call, preview: Callable[[Call], str]) -> str:
    """The program may be able to make an edit that Moorage cannot foresee, as with other quotation marks."""
    try:
        return call.secrets.hide(printable(preview(call)))
    except (MoorageError, OSError):
        return ""


def _await_approval(
    call: Call, name: str, arguments: dict[str, Any], risk: Risk, exposed_file: str | None, diff: str
) -> None:
    shown = map_text(arguments, lambda text: call.secrets.hide(printable(text)))
    summary = f"{name} {excerpt(dumps(shown), approval_rules.SUMMARY_LENGTH)} in {call.workspace.root}"
    if diff:
        summary = f"{name} in {call.workspace.root}\n{diff}"
    if exposed_file:
        summary += f"\n{printable(exposed_file)} holds a secret, which the model would be sent."
    digest = hashlib.sha256(dumps(arguments).encode()).hexdigest()
    request = approval_rules.ask(call, name, digest, shown, risk, summary)
    while request.state == "pending":
        approval_rules.await_person(call, request)
        request = approval_rules.ask(call, name, digest, shown, risk, summary)
    approvals.use(call.db, request.id)
    if request.choice:  # The program has no way to pass it on with the result.
        records.tell(call.host, call.session.id, f"The person who approved {name} says: {request.choice}")


def may_run_commands_unasked(driver: Driver) -> bool:
    """On this machine. A repository's own hooks are such commands."""
    grant = driver.caller.grant
    is_local = not environments.mandatory(driver.host, driver.session().project_id)
    return is_local and grant.includes("activity.start") and not exceeds("medium", grant.ceiling)


def _file_with_a_secret(
    call: Call, like: Counterpart, paths: Sequence[str], printing: Sequence[Printing]
) -> str | None:
    """A file whose secret the tool would show."""
    fence = Fence.of(call)
    if like == "files.read":
        return next((path for path in paths if exposure.holds_secret(fence.root / path, call.secrets)), None)
    for printed in printing:
        for path in printed.paths:
            if (is_secret_file(path.name) and path.is_file()) or exposure.holds_secret(path, call.secrets):
                return str(path)
            folder = Path(os.path.realpath(path))
            if folder.is_dir() and folder.is_relative_to(fence.root):
                for name in exposure.files_matched_at_a_secret(fence, folder, printed.query, call.secrets):
                    return name
    return None


def _risk(call: Call, like: Counterpart, paths: Sequence[str]) -> Risk:
    fence = Fence.of(call)
    if like == "files.read":
        real_paths = [os.path.realpath(fence.root / path) for path in paths]
        if any(map(is_secret_file, [*paths, *real_paths])) or any(map(is_closed_by_name, paths)):
            return "high"
        try:
            for path in paths:
                fence.resolve(path)
        except MoorageError:
            # A runner keeps its skills and its commands' output elsewhere. Whoever may run `cat` may read those.
            if not call.caller.grant.includes("activity.start"):
                raise
            return "medium"
        return "low"
    for path in paths:
        name = fence.name(fence.resolve(path, writing=True))
        if not call.caller.grant.may_write(name):
            raise MoorageError(
                "PERMISSION_DENIED", f"You may not write {name}.", "Keep to the files of your task."
            )
    return "medium"
