"""What the host finds that no case asked for: unused parameters, unlisted fields and the probes' findings."""

import json

import pytest

from mcp_server.devloop.judge import cases
from tests.devloop.playing import PYTHON, unit
from tests.support.clients import moorage
from tests.support.repos import commit

API = """
openapi: 3.1.0
info: {title: Notes, version: "1"}
components:
  schemas:
    Note: {type: object, properties: {id: {type: integer}, tag: {type: string}, colour: {type: string}}}
paths:
  /notes:
    get:
      operationId: ListNotes
      parameters: [{name: colour, in: query, schema: {type: string}}, {name: tag, in: query, schema: {type: string}}]
      responses:
        "200":
          description: The notes.
          content: {application/json: {schema: {type: array, items: {$ref: "#/components/schemas/Note"}}}}
    post:
      operationId: CreateNote
      requestBody:
        content:
          application/json:
            schema: {type: object, required: [tag, colour], properties: {tag: {type: string}, colour: {type: string}}}
      responses:
        "201": {description: The note., content: {application/json: {schema: {$ref: "#/components/schemas/Note"}}}}
"""
# Its list takes no notice of the parameters, and it answers every creation with the same colour.
SERVICE = """
import json, os
from http.server import BaseHTTPRequestHandler, HTTPServer
notes = [{"id": 1, "tag": "a", "colour": "red"}, {"id": 2, "tag": "b", "colour": "red"}]
class Handler(BaseHTTPRequestHandler):
    def answer(self, status, data):
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(data).encode())
    def do_GET(self):
        self.answer(200, notes)
    def do_POST(self):
        try:
            sent = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            notes.append({"id": len(notes) + 1, "tag": sent["tag"] + "", "colour": sent["colour"] + ""})
        except Exception:
            return self.answer(422, {})
        self.answer(201, notes[-1] | {"colour": "grey"})
HTTPServer(("127.0.0.1", int(os.environ["PORT"])), Handler).serve_forever()
"""
SERVE = f"{PYTHON} service.py"
SHARING = f"DATABASE_URL=postgresql:///app {SERVE}"
REASON = "The PRD leaves this parameter for later."


def listing(query="?tag=a&colour=red", **expected):
    step = {"unit": "one-be", "call": f"GET /notes{query}", "expect": {"status": 200, **expected}}
    create = {"call": "POST /notes", "body": {"tag": "c", "colour": "blue"}, "expect": {"status": 201}}
    return [{"id": "list", "steps": [step, step | create]}]


def built(start, repo, service=SERVICE, serve=SERVE, **expected):
    commit(repo, {"api.yml": API})
    loop = start(openapi="api.yml", serveCommand=serve)
    loop.design(unit("one-be", contract="operations: *"), cases=listing(**expected))
    loop.finish(loop.step("coder", "one-be"), {"service.py": service})
    loop.test(script="test -f service.py")
    return loop


def dismissing(findings):
    return [{"key": finding["key"], "reason": REASON} for finding in findings]


def test_a_parameter_that_no_case_uses_goes_back_to_the_architect(start, repo):
    commit(repo, {"api.yml": API})
    loop = start(openapi="api.yml", serveCommand=SERVE)
    step = loop.step("architect")
    assert "(parameters: colour, tag)" in step["brief"]
    loop.design(unit("one-be", contract="operations: *"))
    (problem,) = loop.call("writeIntegrationSpec", cases=listing("?tag=a"))["problems"]
    assert "parameters: colour of ListNotes." in problem
    assert "colour of ListNotes" in loop.refused("finishStep", stepId=step["id"]).message
    assert "problems" not in loop.call("writeIntegrationSpec", cases=listing())


def test_only_a_person_accepts_an_unlisted_field_and_its_value_is_stored_nowhere(start, repo):
    leaky = SERVICE.replace('"id": 2', '"id": 2, "hash": "s3" + "cret"')
    loop = built(start, repo, leaky, SHARING)
    assert "the field *.hash" in loop.step("bug-triager")["brief"]
    findings = loop.status()["findings"]
    assert "only a person" in loop.refused("submitTriage", dismiss=dismissing(findings)).message
    assert not any(b"s3cret" in content for content in loop.files().values())
    moorage("loop", "resolve", loop.id, "accept-finding", "--finding", "field:ListNotes:*.hash")
    done = loop.ship()
    assert done["dismissed"][0]["dismissedBy"] == "human"
    assert done["tried"]["probes"] == 0
    assert "DATABASE_URL names a database" in done["tried"]["notProbed"][0]


def test_dismissing_every_likely_finding_ships_for_free_until_a_person_takes_one_back(start, repo, resolve):
    loop = built(start, repo)
    loop.step("bug-triager")
    findings = loop.status()["findings"]
    assert "they need one" in loop.refused("submitTriage", dismiss=dismissing(findings[1:])).message
    assert loop.call("submitTriage", dismiss=dismissing(findings))["action"] == "shipped"
    done = loop.ship()
    assert (done["tried"]["tests"], done["tried"]["cases"]) == (1, 1)
    assert done["tried"]["probes"] > 0
    assert done["merge"] == f"moorage loop land {loop.id}"
    assert done["dismissed"][0]["reason"] == REASON
    assert loop.kinds().count("l2_started") == 1
    assert (loop.status()["l2Rounds"], loop.status()["openBugCount"]) == (0, 0)
    assert REASON in moorage("loop", "status", loop.id).stdout

    resolve(loop, "reopenFinding", findings=[findings[0]["key"]])
    assert "whose dismissal the user has taken back" in loop.step("bug-triager")["brief"]
    assert "only a person" in loop.refused("submitTriage", dismiss=dismissing(findings[:1])).message


@pytest.mark.slow
def test_a_likely_finding_that_is_a_bug_costs_a_round_and_a_dismissal_holds_in_the_next(start, repo):
    loop = built(start, repo)
    loop.step("bug-triager")
    *dismissed, bug = loop.status()["findings"]
    assert dismissed
    triage = {
        "run_id": loop.json("loop.json")["round"]["run_id"],
        "root_cause": "The list takes no notice of the parameter.",
        "category": "impl_bug",
        "affected_units": ["one-be"],
        "confidence": 1,
        "evidence": [bug["key"]],
    }
    loop.call("submitTriage", triage=triage, dismiss=dismissing(dismissed))
    assert (loop.status()["l2Rounds"], loop.status()["openBugCount"]) == (1, 1)
    loop.finish(loop.step("coder", "one-be"), {"service.py": SERVICE + "\n"})
    loop.step("bug-triager")
    assert [each["key"] for each in loop.status()["findings"] if "reason" not in each] == [bug["key"]]


@pytest.mark.slow
def test_a_certain_finding_fails_like_a_case(start, repo):
    loop = built(start, repo, SERVICE.replace("422", "500"))
    assert "Certain finding" in loop.step("bug-triager")["brief"]
    assert loop.status()["l2Rounds"] == 1


def test_a_response_is_masked_before_it_is_cut(start, repo):
    secret = "Zq81 xKp02 Lm\\W7 7rTa"
    (repo / ".env").write_text(f"API_SECRET='{secret}'\n")
    halves = f"{secret[:2]!r} + {secret[2:]!r}"
    loop = built(start, repo, SERVICE.replace('"a"', f"({halves} + ' ') * 600"), json=[{"tag": "a"}, {}])
    assert "*** ***" in loop.step("bug-triager")["brief"]
    assert not any(b"Zq81" in content for content in loop.files().values())


@pytest.mark.parametrize(
    ("path", "is_there"),
    [("user.hash", True), ("notes.*.owner", True), ("notes.0.owner", False), ("user.hash.x", False)],
)
def test_a_case_can_say_that_a_field_is_absent(path, is_there):
    got = {"status": 200, "json": json.loads('{"user": {"hash": null}, "notes": [{}, {"owner": 1}]}')}
    problem = cases._judge({"status": 200, "absent": [path]}, got, [])
    assert problem == (f"json.{path} is there, expected it to be absent" if is_there else None)
