"""Findings and a loop's pass, while the cases, the feedback and the stored loop change."""

from mcp_server.devloop import findings
from tests.devloop.test_evasions import shipped
from tests.devloop.test_findings import SERVICE, built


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
