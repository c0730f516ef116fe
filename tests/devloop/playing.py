"""Plays a loop's roles by hand, so that a test can bring a loop to any state."""

import json
import re
import shlex
import sys
from html import escape
from pathlib import Path

from examples.scripted_model import use
from mcp_server.devloop.documents.site import CHAPTERS
from tests.support.clients import eventually

PYTHON = shlex.quote(sys.executable)
PYTEST = f"{PYTHON} -m pytest -q --disable-plugin-autoload --junitxml={{junit}}"

# A test runner that starts in a millisecond: each *.sh under the tests' path is a test, and exit code 77 skips it.
RUNNER = r"""ok=0; echo '<testsuite>' > {junit}
for t in $(find {tests} -name '*.sh' | sort); do sh $t; case $? in 0) r=;; 77) r='<skipped/>';;
*) r='<failure message="wrong"/>'; ok=1;; esac; echo "<testcase name='$t'>$r</testcase>" >> {junit}; done
echo '</testsuite>' >> {junit}; exit $ok"""

# Serves the files of its folder, so a unit's "code" can be a JSON file.
SERVER = f"exec {PYTHON} -m http.server --bind 127.0.0.1 $PORT"


def unit(unit_id, depends="", contract="It works.", acceptance="It says good.", about=""):
    return (
        f'<section data-unit-id="{unit_id}" data-type="{unit_id.rpartition("-")[2]}" data-depends="{depends}">'
        f'<h3>{unit_id}</h3><p>{about}</p><pre data-contract="text">{escape(contract)}</pre>'
        f"<ul data-acceptance><li>{acceptance}</li></ul></section>"
    )


def sdd(*sections, prd=1, path="index.html"):
    return [
        {
            "path": path,
            "html": f'<article data-doc="sdd" data-derived-from="prd@rev{prd}">{"".join(sections)}</article>',
        }
    ]


def prd_page(path, text="Words.", top="", more=""):
    rich = '<ul><li>One</li></ul><code>x</code><aside>Note</aside><a href="#">Link</a>'
    html = f'<article data-doc="prd">{top}<section><h3>About it</h3><p>{text}</p>{rich}</section>{more}</article>'
    return {"path": path, "html": html}


def prd():
    return [prd_page(path) for path in (*CHAPTERS, "prototype/proto-main.html")]


def case(unit_id="one-be", **expected):
    step = {"unit": unit_id, "call": f"GET /{unit_id}.json", "expect": {"status": 200, "json": expected}}
    return {"id": f"fetch-{unit_id}", "steps": [step]}


def write(step, files):
    for name, text in files.items():
        path = Path(step["root"], name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)


def step_of(request):
    """The loopId and stepId that a hosted agent's brief gives."""
    return dict(re.findall(r"^- (loopId|stepId): (\S+)$", request.system, re.MULTILINE))


def reply_of_role(request):
    """What a scripted model says as a coder or a tester, so that any unit passes."""
    if any("bytes" in result or "created" in result for result in request.tool_results):
        return use("devloop_finishStep", **step_of(request))
    name = "".join(re.findall(r"^- unit: (\S+)$", request.system, re.MULTILINE))
    if "You are the coder" in request.system:
        return use("files_write", path=f"{name}.json", content="good")
    return use("files_write", path=f"tests/{name}/a.sh", content=f"grep -q good {name}.json")


class Play:
    def __init__(self, client, loop_id=None, **options):
        self.client = client
        defaults = {"name": "Sample", "requirement": "Make it.", "testCommand": RUNNER, "prd": "brief"}
        self.id = loop_id or client.call("devloop.create", **{**defaults, **options})["project"]["id"]
        self.dir = Path(self.status()["dir"])

    def call(self, name, /, **arguments):
        return self.client.call(f"devloop.{name}", loopId=self.id, **arguments)

    def refused(self, name, /, **arguments):
        return self.client.refused(f"devloop.{name}", loopId=self.id, **arguments)

    def status(self):
        return self.call("status")

    def units(self, field="status"):
        return {each["id"]: each.get(field) for each in self.status()["units"]}

    def json(self, path):
        return json.loads((self.dir / path).read_text())

    def lines(self, name):
        return [json.loads(line) for line in (self.dir / f"{name}.ndjson").read_text().splitlines()]

    def kinds(self):
        return [event["kind"] for event in self.lines("timeline")]

    def files(self):
        return {path: path.read_bytes() for path in self.dir.rglob("*") if path.is_file()}

    def result(self, unit_id="one-be"):
        return self.json(f"units/{unit_id}/runs/{self.units('last_run')[unit_id]}/result.json")

    def design(self, *sections, cases=None, **options):
        written = self.call("writeDoc", doc="sdd", pages=sdd(*sections or [unit("one-be")], **options))
        if cases:
            self.call("writeIntegrationSpec", cases=cases)
        return written

    def next(self, **options):
        return eventually(lambda: (turn := self.call("next", **options))["state"] != "waiting" and turn, 120)

    def step(self, role, unit_id=None, **options):
        turn = self.next(**options)
        step = turn.get("step", {})
        assert (step.get("role"), step.get("unitId")) == (role, unit_id), turn
        return step

    def finish(self, step, files=None, **options):
        write(step, files or {})
        return self.call("finishStep", stepId=step["id"], **options)

    def code(self, unit_id="one-be", word="good", **more):
        step = self.step("coder", unit_id)
        self.finish(step, {f"{unit_id}.json": json.dumps({"says": word, **more})})
        return step

    def test(self, unit_id="one-be", script=""):
        step = self.step("tester", unit_id)
        self.finish(step, {f"tests/{unit_id}/says.sh": script or f"grep -q good {unit_id}.json"})
        return step

    def build(self, *unit_ids):
        for unit_id in unit_ids or ["one-be"]:
            self.code(unit_id)
            self.test(unit_id)

    def question(self):
        turn = self.next()
        assert turn["state"] == "blocked", turn
        return turn["escalation"]

    def ship(self):
        turn = self.next()
        assert turn["state"] == "done", turn
        return turn
