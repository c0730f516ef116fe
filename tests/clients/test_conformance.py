"""The protocol's own conformance suite, against `moorage serve` on stdio."""

import json
import re
import subprocess
from urllib.request import urlopen

import pytest

from tests.clients.bridge import bridged

pytestmark = pytest.mark.clients

HANDSHAKE = "2025-11-25"
STATELESS = "2026-07-28"

REVISIONS_BY_SCENARIO = {
    "server-initialize": [HANDSHAKE],
    "ping": [HANDSHAKE],
    "completion-complete": [HANDSHAKE, STATELESS],
    "tools-list": [HANDSHAKE, STATELESS],
    "resources-list": [HANDSHAKE, STATELESS],
    "prompts-list": [HANDSHAKE, STATELESS],
    "server-stateless": [STATELESS],
    "sep-2164-resource-not-found": [STATELESS],
    "caching": [STATELESS],
    "input-required-result-unsupported-methods": [STATELESS],
}

OTHER_SCENARIOS_BY_REASON = {
    "It tests the HTTP transport, so it would test the bridge.": """
        server-session-lifecycle server-sse-polling server-sse-multiple-streams dns-rebinding-protection
        http-header-validation http-custom-header-server-validation""",
    "It needs a tool of the suite's sample server, by name.": """
        tools-call-simple-text tools-call-image tools-call-audio tools-call-embedded-resource tools-call-mixed-content
        tools-call-error tools-call-with-progress tools-call-sampling tools-call-elicitation json-schema-2020-12
        elicitation-sep1034-defaults elicitation-sep1330-enums
        input-required-result-basic-elicitation input-required-result-basic-sampling
        input-required-result-basic-list-roots input-required-result-request-state
        input-required-result-multiple-input-requests input-required-result-multi-round
        input-required-result-missing-input-response input-required-result-result-type
        input-required-result-tampered-state input-required-result-capability-check
        input-required-result-ignore-extra-params input-required-result-validate-input""",
    "It needs a test:// resource of the sample server.": """
        resources-read-text resources-read-binary resources-templates-read resources-subscribe resources-unsubscribe""",
    "It needs a prompt of the sample server, by name.": """
        prompts-get-simple prompts-get-with-args prompts-get-embedded-resource prompts-get-with-image
        input-required-result-non-tool-request""",
    "Moorage does not declare the logging capability.": "logging-set-level tools-call-with-logging",
    "Moorage does not declare the skills extension.": """
        sep-2640-skills-directory sep-2640-skills-enumeration sep-2640-skills-manifest""",
    "Moorage does not declare the tasks extension.": """
        tasks-lifecycle tasks-capability-negotiation tasks-wire-fields tasks-request-state-removal tasks-mrtr-input
        tasks-request-headers tasks-dispatch-and-envelope tasks-status-notifications tasks-required-task-error
        tasks-mrtr-composition""",
}

REASONS_BY_EXEMPT_CHECK = {
    "sep-2575-http-server-header-mismatch-400": "Stdio has no headers.",
    "sep-2575-http-server-method-not-found-404-initialize": (
        "Moorage has `initialize` too. On a stateless connection, the SDK answers it with the supported versions."
    ),
    "sep-2575-server-rejects-undeclared-capability": "It needs the sample tool test_missing_capability.",
    "sep-2575-missing-capability-http-400": "It needs the sample tool test_missing_capability.",
    "sep-2575-http-server-no-independent-requests-on-stream": "It needs the sample tool test_streaming_elicitation.",
    "sep-2575-server-no-log-without-loglevel": "It needs the sample tool test_logging_tool.",
    "sep-2575-server-sends-prompts-list-changed-on-subscription": "Moorage does not declare `listChanged`.",
    "sep-2575-server-sends-tools-list-changed-on-subscription": "Moorage does not declare `listChanged`.",
}
"""The checks of `server-stateless` that do not apply."""


def conformance(*words):
    return subprocess.run(["conformance", *words], capture_output=True, text=True, timeout=180)


def discover(url):
    """On stdio, a client's first request decides the connection's era. The suite's may be malformed on purpose."""
    meta = {
        "io.modelcontextprotocol/protocolVersion": STATELESS,
        "io.modelcontextprotocol/clientCapabilities": {},
    }
    request = {"jsonrpc": "2.0", "id": "first", "method": "server/discover", "params": {"_meta": meta}}
    urlopen(url, json.dumps(request).encode()).close()


def test_each_scenario_is_run_or_has_a_reason_not_to_be():
    listed = re.findall(r"(?m)^  - (\S+)", conformance("list", "--server").stdout)
    others = " ".join(OTHER_SCENARIOS_BY_REASON.values()).split()
    assert sorted(listed) == sorted([*REVISIONS_BY_SCENARIO, *others])


@pytest.mark.parametrize(
    ("scenario", "revision"),
    [(scenario, revision) for scenario, revisions in REVISIONS_BY_SCENARIO.items() for revision in revisions],
)
def test_a_scenario_passes_without_a_warning(scenario, revision, repo, tmp_path):
    output = tmp_path / "results"
    with bridged(repo) as url:
        if revision == STATELESS:
            discover(url)
        conformance("server", "--url", url, "--scenario", scenario, "--spec-version", revision, "-o", output)
    (report,) = output.glob("*/checks.json")
    checks = [check for check in json.loads(report.read_text()) if check["id"] not in REASONS_BY_EXEMPT_CHECK]
    unmet = [check for check in checks if check["status"] not in ("SUCCESS", "INFO")]
    assert checks
    assert not unmet, json.dumps(unmet, indent=1)
