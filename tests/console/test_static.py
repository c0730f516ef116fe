"""What can be known about the page from its files."""

import json
import re
from typing import get_args

import pytest

from mcp_server.activities import models as activities
from mcp_server.agents import views as agents
from mcp_server.base.errors import Code
from mcp_server.catalog import toolsets
from mcp_server.console.server import STATIC
from mcp_server.devloop import models as loops
from mcp_server.devloop import state
from mcp_server.host import grants
from mcp_server.host.records import availability, sessions
from mcp_server.knowledge import models as knowledge
from mcp_server.planning.tasks import models
from mcp_server.planning.workflows import graph, store
from mcp_server.workspaces import landing_records, verdict

SCRIPTS = "\n".join(path.read_text() for path in STATIC.rglob("*.js"))
ENGLISH, CHINESE = (json.loads((STATIC / f"locales/{name}.json").read_text()) for name in ("en", "zh-CN"))


def slots(words):
    return {
        f"{group}.{name}": set(re.findall(r"\{(\w+)\}", str(text)))
        for group, entries in words.items()
        for name, text in entries.items()
    }


def test_both_languages_have_every_text_with_the_same_slots():
    assert slots(ENGLISH) == slots(CHINESE)
    used = set(re.findall(r'\bt\("(\w+\.\w+)"', SCRIPTS)) - {"group.key"}
    assert len(used) > 150
    assert used <= set(slots(ENGLISH))
    assert set(re.findall(r'\blabel\("(\w+)"', SCRIPTS)) <= set(ENGLISH)


@pytest.mark.parametrize(
    ("group", "kinds"),
    [
        ("state", [activities.State, agents.State, availability.Availability, knowledge.Status]),
        ("state", [models.Status, graph.NodeState, store.ExecutionState]),
        ("state", [loops.LoopStatus, loops.UnitStatus, loops.BugStatus]),
        ("state", [landing_records.State]),
        ("stage", [models.Stage]),
        ("cause", [verdict.Cause]),
        ("kind", [activities.Kind, sessions.Kind]),
        ("readiness", [activities.Readiness]),
        ("coverage", [activities.Coverage]),
        ("risk", [grants.Risk]),
        ("error", [Code]),
        ("knowledgeKind", [knowledge.Kind]),
        ("knowledgeEvent", [knowledge.EventType]),
        ("role", [loops.Role, loops.Source]),
        ("category", [loops.Category]),
        ("escalation", [state.EscalationKind]),
        ("job", [state.JobKind]),
    ],
)
def test_every_value_that_the_host_can_give_has_a_name(group, kinds):
    values = {value for kind in kinds for value in get_args(kind)}
    assert values
    assert values <= set(ENGLISH[group])


def test_every_operation_that_the_page_calls_exists():
    called = set(re.findall(r'\b(?:act|call|change|list|pages|query)\(\s*"(\w+\.\w+)"', SCRIPTS))
    assert len(called) > 30
    assert [name for name in called if toolsets.find(name) is None] == []
