"""units/{unit}/tests.json: the tests that have run since the tester's last step, and so must go on running."""

import json
from collections.abc import Iterable

from mcp_server.devloop.store.loops import Loop


def known(loop: Loop, unit_id: str) -> set[str]:
    return set(json.loads(loop.read(f"units/{unit_id}/tests.json") or "[]"))


def _store(loop: Loop, unit_id: str, names: set[str]) -> None:
    loop.write(f"units/{unit_id}/tests.json", json.dumps(sorted(names), indent=0) + "\n")


def add(loop: Loop, unit_id: str, names: set[str]) -> None:
    _store(loop, unit_id, known(loop, unit_id) | names)


def forget(loop: Loop, unit_ids: Iterable[str]) -> None:
    """These units' tests may have been renamed. Where one command runs them all, other units know them too."""
    if names := {name for unit_id in unit_ids for name in known(loop, unit_id)}:
        for unit_id in loop.state.work:
            if not names.isdisjoint(own := known(loop, unit_id)):
                _store(loop, unit_id, own - names)
