"""What each hosted role may call, and where it may write."""

import re

from mcp_server.devloop.judge.ownership import STEERING, TESTS, tests_path
from mcp_server.devloop.models import Role
from mcp_server.devloop.rules import Offer
from mcp_server.devloop.state import State
from mcp_server.host.grants import Grant

_EVERYONE = (
    *("devloop.readDoc", "devloop.updateTodo", "devloop.recordMemory", "devloop.finishStep"),
    *("files.read", "files.list", "files.search", "knowledge.search", "knowledge.get"),
)
_BUILDERS = (
    *("files.write", "files.edit", "knowledge.createCandidate"),
    *("activity.start", "activity.wait", "activity.readLogs", "activity.stop"),
)
TOOLS: dict[Role, tuple[str, ...]] = {
    "pm": (*_EVERYONE, "devloop.writeDoc"),
    "architect": (*_EVERYONE, "devloop.writeDoc", "devloop.writeIntegrationSpec"),
    "coder": (*_EVERYONE, *_BUILDERS),
    "tester": (*_EVERYONE, *_BUILDERS),
    "integrator": (*_EVERYONE, *_BUILDERS),
    "bug-triager": (*_EVERYONE, "devloop.submitTriage"),
}


def grant(loops_grant: Grant, state: State, offer: Offer) -> Grant:
    """The paths bind the file tools. What a role's commands write is judged when it finishes."""
    return loops_grant.narrow("medium", TOOLS[offer.role], _paths(state, offer))


def _paths(state: State, offer: Offer) -> list[str]:
    if "files.write" not in TOOLS[offer.role]:
        return []
    if offer.role == "tester":
        return [_literally(path) for path in (tests_path(state, offer.unit_id or ""), *state.named_tests)]
    barred = [
        _literally(state.tests_path).replace("{unit}", f"*-{kind}") for kind in ("be", "fe", "mw", "db")
    ]
    if not (offer.role == "integrator" and state.needs_scaffold):
        barred += [*TESTS, *STEERING]
    # A later pattern about a folder does not outweigh an earlier one about the file, so name what is inside it.
    inside = (f"{'' if pattern[0] == '/' else '**/'}{pattern.rstrip('/')}/**" for pattern in barred)
    return ["*", *(f"!{pattern}" for pattern in (*barred, *inside))]


def _literally(path: str) -> str:
    return "/" + re.sub(r"([\\*?\[\] !#])", r"\\\1", path)
