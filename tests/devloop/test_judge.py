import json
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mcp_server.devloop.judge import cases, existing_tests, verdicts
from mcp_server.devloop.judge.verdicts import Run
from mcp_server.workspaces.checking import junit, manifests
from mcp_server.workspaces.checking.junit import Outcome


@pytest.mark.parametrize(
    ("name", "total", "failed", "skipped"),
    [
        ("counts-without-cases", 0, 0, 0),
        ("go", 11, 4, 1),
        ("jest", 6, 4, 1),
        ("mocha", 109, 0, 0),
        ("nested-suites", 5, 0, 0),
        ("pytest", 5, 1, 1),
        ("suite-as-root", 5, 0, 0),
        ("surefire", 2, 1, 1),
    ],
)
def test_reports_of_real_runners(shared_data, name, total, failed, skipped):
    outcomes = junit.read(shared_data / "junit" / f"{name}.xml")
    results = [outcome.result for outcome in outcomes]
    assert (len(results), results.count("failed"), results.count("skipped")) == (total, failed, skipped)
    assert all(outcome.is_real for outcome in outcomes)
    assert len(verdicts.of_unit(Run(None, outcomes), ())) == (failed if total else 1)


def test_a_folder_of_reports_and_cases_outside_any_suite(tmp_path):
    (tmp_path / "a.xml").write_text('\ufeff<testsuites>\r\n<testcase name="a"/></testsuites>')
    (tmp_path / "b.xml").write_text(
        '\n<?xml version="1.0"?><testsuite><testcase name="b"><error/></testcase></testsuite>'
    )
    assert [(each.name, each.result) for each in junit.read(tmp_path)] == [("a", "passed"), ("b", "failed")]


@pytest.mark.parametrize(
    "text", ["", "<testsuite><testcase", "<html/>", "<testsuite>" * 5000 + "</testsuite>" * 5000], ids=len
)
def test_a_broken_report_is_named(tmp_path, text):
    (tmp_path / "report.xml").write_text(text)
    with pytest.raises(junit.Unreadable, match="cannot be read"):
        junit.read(tmp_path / "report.xml")


PASSED, SKIPPED, FAILED = (
    Outcome(name, result) for name, result in (("a", "passed"), ("b", "skipped"), ("c", "failed"))
)


@pytest.mark.parametrize(
    ("run", "known", "failing"),
    [
        (Run(None, [PASSED, SKIPPED]), {"a"}, []),
        (Run("exit 1", [PASSED]), set(), ["the test run"]),
        (Run(None, None, "no report"), set(), ["the test run"]),
        (Run(None, [SKIPPED]), set(), ["the test run"]),
        (Run(None, [PASSED, FAILED]), set(), ["c"]),
        (Run(None, [PASSED, SKIPPED]), {"a", "b", "z"}, ["b", "z"]),
    ],
)
def test_what_fails_a_run(run, known, failing):
    assert [failure.test for failure in verdicts.of_unit(run, known)] == failing


def test_only_new_failures_are_regressions():
    baseline = verdicts.baseline_of(Run("exit 1", [Outcome("old::a[1]", "passed"), FAILED]))

    def failing(outcomes, revised=()):
        return [
            each.test for each in verdicts.of_regression(Run("exit 1", outcomes), baseline, set(), revised)
        ]

    assert failing([Outcome("old::a[2]", "passed"), FAILED]) == []
    assert failing([Outcome("old::a[1]", "failed"), FAILED]) == ["old::a[1]"]
    assert failing([Outcome("old::a[1]", "skipped"), FAILED]) == ["old::a[1]"]
    assert failing([FAILED], ["tests/old.py"]) == []
    assert failing(None) == ["the test run"]


@settings(max_examples=25)
@given(st.text(st.sampled_from("a '\"$`\\;{}()*\n!é"), min_size=1))
def test_text_filled_into_a_command_stays_text(text):
    command = existing_tests.fill(
        """x=y; printf '%s|' {v} "<{v}>" '\\{v}' ${x} {other}""", {"v": text, "x": "no"}
    )
    printed = subprocess.run(["bash", "-c", command], capture_output=True, text=True).stdout
    assert printed == f"{text}|<{text}>|\\{text}|y|{{other}}|"


@pytest.mark.parametrize(
    ("path", "before", "harmless", "steering"),
    [
        (
            "pyproject.toml",
            "",
            '[project]\ndependencies = ["x"]',
            '[tool.pytest.ini_options]\naddopts = "-k a"',
        ),
        (
            "a/setup.cfg",
            "[tool:pytest]\nx = 1",
            "[tool:pytest]\r\nx=1\r\n[options]\ny = 2",
            "[tool:pytest]\nx = 2",
        ),
        (
            "package.json",
            "{}",
            '{"scripts": {"build": "x"}, "dependencies": {}}',
            '{"scripts": {"pretest": "x"}}',
        ),
        ("vite.config.ts", "{test: {a: {}}}", "{test: {a: {}}, base: 1}", "{test: {a: {}, exclude: 1}}"),
        ("x.dist-info/entry_points.txt", "", "[console_scripts]\na = b", "[pytest11]\na = b"),
        ("pom.xml", "<a/>", "<plugin>jar</plugin>", "<skipTests>true</skipTests>"),
    ],
)
def test_a_manifest_is_shared_but_its_runner_section_is_not(path, before, harmless, steering):
    first, second, third = (
        manifests.runner_section(path, text.encode()) for text in (before, harmless, steering)
    )
    assert first == second != third


@pytest.mark.parametrize(
    ("expected", "got", "problem"),
    [
        ({"a": {"b": 1}}, {"a": {"b": 1.0, "c": 2}, "d": 3}, None),
        ({"a": [{"b": 1}]}, {"a": [{"b": 1, "c": 2}]}, None),
        ({"a": None}, {}, "json.a is missing"),
        ({"a": True}, {"a": 1}, "json.a is 1, expected true"),
        ({"a": []}, {"a": [1]}, "json.a has 1 items, expected 0"),
    ],
)
def test_expected_json_is_a_subset(expected, got, problem):
    assert cases.mismatch(expected, got) == problem


def test_placeholders_keep_their_type_and_no_call_leaves_the_port(monkeypatch):
    seen = []

    class Echo(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            seen.append((self.path, self.headers["X-Id"], json.loads(body)))
            self.send_response(307)
            self.send_header("Location", f"http://127.0.0.1:{self.server.server_port}/redirected")
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_):
            pass

    def step(call, body, **more):
        return {"call": f"POST {call}", "body": body, "expect": {"status": 307}, **more}

    steps = [
        step("/first", {"ids": [7], "odd": "/@x y?\r\n"}),
        step("/{{step1.odd}}/é", {"id": "{{step1.ids.0}}"}, headers={"X-Id": "no. {{step1.ids.0}}"}),
        step("/third", {"id": 7}, expect={"status": 307, "json": {"id": "{{step2.id}}"}}),
        step("/fourth", {}, headers={"X-Id": "{{step1.odd}}"}),
    ]
    with HTTPServer(("127.0.0.1", 0), Echo) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{server.server_port}")
        failure = cases.run_case({"id": "x", "steps": steps, "involves": []}, server.server_port, 30)
        server.shutdown()
    assert [path for path, _, _ in seen] == ["/first", "/%2F%40x%20y%3F%0D%0A/%C3%A9", "/third"]
    assert seen[1][1:] == ("no. 7", {"id": 7})
    assert failure["failed_step"] == 4
    assert "Invalid header" in failure["problem"]


@pytest.mark.parametrize(
    ("suite", "results"),
    [
        (
            '<testsuite><testcase name="a"><failure>\x1b[31mred&#27;</failure></testcase></testsuite>',
            ["failed"],
        ),
        ('<testsuite tests="0"><testcase name="a todo" time="0"/></testsuite>', ["skipped"]),
        ('<testsuite><testcase classname="test" name="empty.test.js"/></testsuite>', ["skipped"]),
        ('<testsuite><testcase name="DISABLED_a" status="notrun"/></testsuite>', ["skipped"]),
        (
            '<testsuite><testcase classname="a.test.js" name="loads config.js"><failure/></testcase></testsuite>',
            ["failed"],
        ),
    ],
)
def test_what_runners_write_beside_their_summaries(tmp_path, suite, results):
    (tmp_path / "TEST-a.xml").write_text(suite)
    (tmp_path / "testng-results.xml").write_text('<?xml version="1.0"?>\n<testng-results total="9"/>')
    (tmp_path / "failsafe-summary.xml").write_text(
        "<failsafe-summary><completed>1</completed></failsafe-summary>"
    )
    outcomes = junit.read(tmp_path)
    assert [each.result for each in outcomes] == results
    assert all(each.is_real for each in outcomes)
