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
paths:
  /notes:
    parameters: [{name: sort, in: query, schema: {type: string, enum: [old, new]}}]
    get:
      operationId: ListNotes
      parameters: [{name: tag, in: query, schema: {type: string}}]
      responses:
        "200":
          description: The notes.
          content:
            application/json:
              schema: {type: array, items: {type: object, properties: {id: {type: integer}, tag: {type: string}}}}
"""
# It takes no notice of its parameters.
SERVICE = """
import json, os
from http.server import BaseHTTPRequestHandler, HTTPServer
class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps([{"id": 1, "tag": "a"}, {"id": 2, "tag": "b"}]).encode())
HTTPServer(("127.0.0.1", int(os.environ["PORT"])), Handler).serve_forever()
"""
SERVE = f"{PYTHON} service.py"
SHARING = f"DATABASE_URL=postgresql:///app {SERVE}"
REASON = "The PRD leaves this parameter for later."


def listing(query="?tag=a&sort=old", **expected):
    step = {"unit": "one-be", "call": f"GET /notes{query}", "expect": {"status": 200, **expected}}
    return [{"id": "list", "steps": [step]}]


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
    assert "(parameters: sort, tag)" in step["brief"]
    loop.design(unit("one-be", contract="operations: *"))
    (problem,) = loop.call("writeIntegrationSpec", cases=listing("?tag=a"))["problems"]
    assert "parameters: sort of ListNotes." in problem
    assert "sort of ListNotes" in loop.refused("finishStep", stepId=step["id"]).message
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
