"""Findings and a loop's pass, while the cases, the feedback and the stored loop change."""

import json
from urllib.parse import quote

from examples.scripted_model import use
from mcp_server.base.errors import MoorageError
from mcp_server.devloop import findings
from mcp_server.devloop.engine import http_jobs
from mcp_server.devloop.store import loops
from tests.devloop.playing import unit
from tests.devloop.test_evasions import shipped
from tests.devloop.test_findings import SERVE, SERVICE, built, dismissing
from tests.devloop.test_hosted import ended
from tests.devloop.test_project_defaults import live_names
from tests.support.clients import eventually
from tests.support.repos import commit


def test_a_finding_stands_when_the_probes_no_longer_reach_it(start, repo):
    loop = built(start, repo)
    loop.step("bug-triager")
    keys = {finding["key"] for finding in loop.status()["findings"]}
    triage = {
        "run_id": loop.json("loop.json")["round"]["run_id"],
        "root_cause": "The list takes no notice of the parameter.",
        "category": "impl_bug",
        "affected_units": ["one-be"],
        "confidence": 1,
        "evidence": ["Likely finding"],
    }
    loop.call("submitTriage", triage=triage)
    full = SERVICE.replace(
        "        try:", "        if len(notes) > 3: return self.answer(429, {})\n        try:"
    )
    loop.finish(loop.step("coder", "one-be"), {"service.py": full})
    loop.step("bug-triager")
    assert any(key.startswith("filter:") for key in keys)
    standing = {finding["key"] for finding in loop.status()["findings"]}
    assert {key for key in keys if key.startswith("filter:")} <= standing


def test_long_keys_that_differ_at_their_end_stay_different():
    assert findings.short_key("a" * 400 + "x") != findings.short_key("a" * 400 + "y")


def test_withdrawing_later_feedback_does_not_ship_what_earlier_feedback_changed(start, resolve):
    loop = shipped(start())
    loop.call("feedback", text="It must also say goodbye.")
    loop.step("architect")
    loop.call("feedback", text="And in French.")
    assert "shipped again" not in str(resolve(loop, "withdrawFeedback"))


def probing(loop):
    """Drives the loop until its probes run, and gives their activity's id."""

    def look():
        loop.call("next", waitSeconds=0)
        state = loop.json("loop.json")
        job = (state.get("fresh") or state["root"]).get("job") or {}
        return job.get("kind") == "probes" and job.get("activity_id")

    return eventually(look, 60)


def test_probes_that_are_stopped_run_again_at_no_cost(start, repo):
    loop = built(start, repo)
    loop.client.call("activity.stop", activityId=probing(loop), graceSeconds=0)
    assert "Likely finding" in loop.step("bug-triager")["brief"]
    assert loop.status()["l2Rounds"] == 0


def test_a_run_that_an_earlier_release_began_is_probed_and_claims_no_counts(start, repo):
    loop = built(start, repo)
    probing(loop)
    state = loop.json("loop.json")
    del state["round"]["figures"]
    (loop.dir / "loop.json").write_text(json.dumps(state))
    loop.step("bug-triager")
    loop.call("submitTriage", dismiss=dismissing(loop.status()["findings"]))
    assert "tried" not in loop.ship()


def test_a_known_secret_in_the_probes_evidence_is_stored_nowhere(start, repo):
    secret = "Zq81/xKp02+Lm\\W7=7rTa"
    (repo / ".env").write_text(f"API_SECRET='{secret}'\n")
    halves = f"{secret[:2]!r} + {secret[2:]!r}"
    crashing = SERVICE.replace("422, {}", f"500, {{'env': {halves}}}").replace('"a"', halves)
    loop = built(start, repo, crashing)
    assert "***" in loop.step("bug-triager")["brief"]
    assert [path.name for path, content in loop.files().items() if b"xKp02" in content] == []


def test_a_secret_that_the_probes_put_in_a_path_is_hidden(start, repo, host):
    secret = "Zq81/xKp02+LmW7=7rTa"
    (repo / ".env").write_text(f"API_SECRET='{secret}'\n")
    loop = loops.read(host, start().id)
    assert "xKp02" not in http_jobs.masked(loop, [f"GET /keys/{quote(secret, safe='')}"])[0]


def test_a_hosted_triager_dismisses_and_the_loop_ships(start, repo, model):
    loop = built(start, repo)
    loop.step("bug-triager")
    dismissals = dismissing(loop.status()["findings"])
    model.detour = lambda _, facts: use("devloop_submitTriage", loopId=facts["loopId"], dismiss=dismissals)
    assert ended(loop, loop.call("run")["activity"]) == 0
    assert loop.ship()["dismissed"][0]["dismissedBy"] == "bug-triager"


def test_a_dismissal_that_is_not_saved_can_be_repeated(start, repo, monkeypatch):
    def fail(*_):
        raise MoorageError("INVALID_STATE", "The disk is full.", "Try again.")

    loop = built(start, repo)
    loop.step("bug-triager")
    dismissals = dismissing(loop.status()["findings"])
    with monkeypatch.context() as patch:
        patch.setattr(loops.journal, "commit", fail)
        loop.refused("submitTriage", dismiss=dismissals)
    assert loop.call("submitTriage", dismiss=dismissals)["action"] == "shipped"


def test_withdrawn_feedback_keeps_the_counts(start, resolve):
    loop = start()
    loop.design(unit("one-be"), unit("two-be", "one-be"))
    loop.build("one-be", "two-be")
    tried = loop.ship()["tried"]
    loop.call("feedback", text="More.")
    resolve(loop, "withdrawFeedback")
    assert loop.ship()["tried"] == tried
    assert tried["tests"] == 2


def test_a_projects_own_service_is_probed_and_then_stopped(start, repo, person):
    commit(repo, {".moorage.toml": f'services.api = {{command = "{SERVE}", data = ["notes.db"]}}\n'})
    person.call("workspace.trust")
    loop = built(start, repo, serve=None)
    assert "Likely finding" in loop.step("bug-triager")["brief"]
    assert live_names(person) == []
