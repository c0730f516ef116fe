"""Where the files of a loop's test runs are kept: those of a unit's (L1), and those of the whole product's (L2)."""

from mcp_server.devloop.models import IntegrationResult
from mcp_server.devloop.store.loops import Loop


def unit_folder(unit_id: str, run_id: str) -> str:
    return f"units/{unit_id}/runs/{run_id}"


def integration_folder(run_id: str) -> str:
    return f"integration/runs/{run_id}"


def integration_result(loop: Loop, run_id: str) -> IntegrationResult:
    result = loop.load(f"{integration_folder(run_id)}/result.json", IntegrationResult)
    assert result, "a round gets its remedy only after its result"
    return result
