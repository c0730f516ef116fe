"""How an operation is declared. Tools, schemas and the reference are all generated from this."""

import inspect
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, TypeVar, get_type_hints

from mcp_server.host.grants import Risk
from mcp_server.host.wire import Arguments, Model

if TYPE_CHECKING:
    from mcp_server.host.call import Call

A = TypeVar("A", bound=Arguments)
R = TypeVar("R", bound=Model)

Effect = Literal["read", "transaction", "resumable", "once", "urgent"]
"""How a crash is survived.

read         Changes nothing that a repeat could double. Not journalled.
transaction  Touches only the database, and commits together with its journal row. Keep it short.
resumable    Calls `call.note` before each outside effect. After a crash it is called again, with what
             it noted in `call.stage` and `call.noted`, and finishes the job.
once         Cannot tell how far it got: repeating it after a crash gives RECONCILE_REQUIRED.
urgent       Safe to repeat, and runs even when a full disk keeps it out of the journal.
"""


@dataclass(frozen=True)
class Visible:
    """Marks an argument that names something. The gate calls `find`, which raises NOT_FOUND.

    `activity_id: Annotated[str, Visible(registry.find)]`. The annotation must be the field's outermost.
    """

    find: Callable[["Call", Any], object]


@dataclass(frozen=True)
class Operation:
    name: str
    description: str
    arguments: type[Arguments]
    result: type[Model]
    run: Callable[["Call", Any], Model]
    risk: Risk
    effect: Effect
    binding: Literal["acts", "moves"] | None
    toolset: str | None
    listed: bool
    destructive: bool
    read_only: bool
    unrecorded: tuple[str, ...]
    prose: tuple[str, ...]
    risk_of: Callable[["Call", Any], Risk] | None
    writes: Callable[["Call", Any], Iterable[str]] | None
    then: Callable[["Call", Any, Any], Model] | None

    @cached_property
    def named(self) -> list[tuple[str, Visible]]:
        fields = self.arguments.model_fields.items()
        return [
            (name, mark) for name, field in fields for mark in field.metadata if isinstance(mark, Visible)
        ]


def operation(
    name: str,
    *,
    effect: Effect,
    risk: Risk | None = None,
    binding: Literal["acts", "moves"] | None = None,
    toolset: str | None = None,
    listed: bool = True,
    destructive: bool = False,
    read_only: bool = True,
    unrecorded: tuple[str, ...] = (),
    prose: tuple[str, ...] = (),
    risk_of: Callable[["Call", Any], Risk] | None = None,
    writes: Callable[["Call", Any], Iterable[str]] | None = None,
    then: Callable[["Call", Any, Any], Model] | None = None,
) -> Callable[[Callable[["Call", A], R]], Operation]:
    """Declare `def f(call: Call, args: SomeArguments) -> SomeModel`. Its docstring tells a model when to use it.

    risk     Defaults to low for a read and medium for a change. `risk_of` decides it per call.
    binding  "acts": runs in the bound workspace, so it is checked, and holds off switches and cleanup.
             "moves": changes the binding, so only the revision is checked.
    toolset  Defaults to the one that the catalog gives the name's prefix.
    listed   False keeps it out of tool lists, as person-only ones always are. For resources and commands.
    destructive  It may delete or overwrite something, or runs the caller's commands, which may. Clients are told.
    read_only  False for a read that may still write, as a `git fetch` does. Clients run read-only tools unasked.
    unrecorded  Arguments that the journal keeps no copy of, because masking cannot tell what in them is secret.
    prose    Arguments that hold text to be stored. The gate masks their secrets before the function sees them.
    writes   The workspace-relative paths that the call would write, checked against the grant.
    then     Runs after the outcome is recorded and all locks are released, and also after a replay.
             Waiting belongs here, and so does bringing a recorded result up to date.
    """

    def declare(run: Callable[["Call", A], R]) -> Operation:
        hints = get_type_hints(run)
        return Operation(
            name=name,
            description=" ".join((inspect.getdoc(run) or "").split()),
            arguments=hints["args"],
            result=hints["return"],
            run=run,
            risk=risk or ("low" if effect == "read" else "medium"),
            effect=effect,
            binding=binding,
            toolset=toolset,
            listed=listed and risk != "person",
            destructive=destructive,
            read_only=read_only and effect == "read",
            unrecorded=unrecorded,
            prose=prose,
            risk_of=risk_of,
            writes=writes,
            then=then,
        )

    return declare
