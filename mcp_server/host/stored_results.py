"""Reading a result that the journal holds, which an earlier release may have stored."""

from typing import Any, TypeVar

from mcp_server.host.wire import Model

R = TypeVar("R", bound=Model)

_OF_AN_ACTIVITY = {"environmentId": "local"}
_ADDED_FIELDS: dict[str, dict[str, Any]] = {
    "activity": _OF_AN_ACTIVITY,
    "activities": _OF_AN_ACTIVITY,
    "agent": {"tokens": 0},
    "task": {"dependsOn": [], "waitingFor": []},
}
"""The required fields that results have gained, with what was true before each existed.

They are listed under the name of the result's field that holds the record, or a list of such records.
"""


def read(model: type[R], stored: dict[str, Any]) -> R:
    completed = dict(stored)
    for name, added in _ADDED_FIELDS.items():
        held = stored.get(name)
        if isinstance(held, dict):
            completed[name] = added | held
        elif isinstance(held, list):
            completed[name] = [added | record for record in held]
    return model.model_validate(completed)
