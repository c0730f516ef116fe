"""What is a report, and what is none."""

import json
import os
import random
import tracemalloc

import pytest

from mcp_server.workspaces.checking import reports
from mcp_server.workspaces.checking.reports import Lying, NoReport
from tests.support.repos import make_repo

XML = """<?xml version="1.0"?><testsuite name="s" tests="2"><testcase classname="C" name="a"/>
<testcase classname="C" name="b"><failure message="wrong">at C.b(C.java:7)</failure></testcase></testsuite>"""
GO = """=== RUN   TestA
--- PASS: TestA (0.00s)
=== RUN   TestB
=== RUN   TestB/one
    a_test.go:7: wrong
--- FAIL: TestB (0.00s)
    --- FAIL: TestB/one (0.00s)
FAIL
FAIL\texample.com/a\t0.002s
"""
GO_EVENTS = "".join(
    json.dumps({"Action": "output", "Package": "example.com/a", "Output": line}) + "\n"
    for line in GO.splitlines(keepends=True)
)
OF_GO = {
    "example.com/a::TestA": "passed",
    "example.com/a::TestB": "failed",
    "example.com/a::TestB/one": "failed",
}
LINES = '{"moorage": "pytest", "sameTests": []}\n["a", "passed", "", true]\n{"whole": true}\n'


def jest(title="a", status="pending", message=""):
    test = {"ancestorTitles": ["s"], "title": title, "status": status, "failureMessages": [message]}
    file = {"name": "a.test.js", "status": "passed", "assertionResults": [test]}
    return json.dumps({"numTotalTests": 1, "testResults": [file]})


SAMPLES = [
    ("a.xml", XML, {"C::a": "passed", "C::b": "failed"}),
    ("go.txt", GO, OF_GO),
    ("GO.TXT", GO, OF_GO),
    ("go.json", GO_EVENTS, OF_GO),
    ("a.jsonl", LINES, {"a": "passed"}),
    ("jest.json", jest(), {"a.test.js::s::a": "skipped"}),
]
each_format = pytest.mark.parametrize(("name", "text", "results"), SAMPLES, ids=[row[0] for row in SAMPLES])


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "reports").mkdir()
    return tmp_path / "reports"


@pytest.fixture
def read(folder):
    def read(name, text, conceal=str):
        (folder / name).write_bytes(text.encode())
        return reports.read(folder, conceal)

    return read


@each_format
def test_each_format_is_read_also_with_a_bom_and_crlf(read, name, text, results):
    assert read(name, text).results == results
    assert read(name, "\ufeff" + text.replace("\n", "\r\n")).results == results


@each_format
def test_a_cut_report_never_passes_for_a_whole_one(read, name, text, results):
    read("whole.xml", XML)
    for length in range(len(text.rstrip())):
        with pytest.raises(NoReport):
            read(name, text[:length])


@each_format
def test_a_damaged_report_is_refused_or_read_and_never_crashes(read, name, text, results):
    chance = random.Random(31)
    refused = 0
    for _ in range(150):
        start = chance.randrange(len(text))
        damaged = (
            text[:start]
            + chance.choice(["", "\0", "<", '"', "[", "\n"])
            + text[start + chance.randrange(40) :]
        )
        try:
            assert len(read(name, damaged).results) <= len(results) + 1
        except NoReport:
            refused += 1
    assert refused


@pytest.mark.parametrize(
    ("name", "test", "count"),
    [
        ("go", "package/subtests::TestSubtests/Subtest#01", 11),
        ("mocha", "bibtexParser::parse entry with command #2", 109),
        ("pytest", "test/test_spark.py::SparkTests::test_rsh_events", 5),
        ("surefire", "org.apache.pulsar.AddMissingPatchVersionTest::testVersionStrings #2", 2),
    ],
)
def test_real_reports_have_an_id_for_each_test(read, shared_data, name, test, count):
    results = read("a.xml", (shared_data / "junit" / f"{name}.xml").read_text()).results
    assert test in results
    assert len(results) == count


def test_an_empty_folder_is_nothing(folder):
    assert reports.read(folder, str) is None


def test_a_report_of_no_tests_is_a_report(read):
    assert read("a.xml", '<testsuite tests="0"/>').results == {}


def test_counts_without_cases_are_no_report(read):
    with pytest.raises(NoReport, match=r"a\.xml counts tests that it does not list"):
        read("a.xml", '<testsuite name="pytest" tests="6"/>')


def test_one_bad_file_among_several_is_named(read):
    read("a.xml", XML)
    with pytest.raises(NoReport, match=r"^the report b\.xml is cut off$"):
        read("b.xml", XML[:-5])


@pytest.mark.parametrize("make", [os.mkfifo, lambda path: path.symlink_to("/dev/zero")], ids=["fifo", "link"])
def test_only_a_plain_file_is_read(folder, make):
    make(folder / "a.xml")
    with pytest.raises(NoReport, match="not a plain file"):
        reports.read(folder, str)


def test_a_huge_file_is_not_read(folder):
    with (folder / "a.xml").open("wb") as file:
        file.truncate(10**9)
    with pytest.raises(NoReport, match="64 MB"):
        reports.read(folder, str)


def test_a_message_says_where(read):
    assert read("a.xml", XML).messages == {"C::b": "C.java:7: wrong"}


def test_secrets_and_lone_surrogates_do_not_get_through(read):
    text = jest("hunter2 \ud800", "failed", "x" * 595 + "hunter2" + "\ud800" * 9)
    report = read("a.json", text, lambda text: text.replace("hunter2", "***"))
    assert report.messages == {"a.test.js::s::*** \\ud800": "x" * 595 + "***\\…"}


def test_a_test_that_surefire_reran_counts_once(read):
    case = '<testcase classname="C" name="a" time="0"><flakyFailure message="once"/></testcase>'
    suite = (
        f'<testsuite xsi:noNamespaceSchemaLocation="surefire-test-report.xsd" tests="0">{case}</testsuite>'
    )
    assert read("a.xml", suite).results == {"C::a": "passed"}


def test_a_go_package_that_does_not_build_is_no_real_test(read):
    report = read("go.txt", "FAIL\texample.com/a [build failed]\nFAIL\n")
    assert report.unloaded == {"example.com/a"}


GO_PANIC = """=== RUN   TestP
--- FAIL: TestP (0.00s)
panic: boom [recovered, repanicked]

goroutine 8 [running]:
testing.tRunner.func1.2({0x5, 0x6})
\t/go/src/testing/testing.go:1974 +0x232
panic({0x5?, 0x6?})
\t/go/src/runtime/panic.go:860 +0x13a
example.com/a.F(...)
\t/a/a.go:2
created by testing.(*T).Run in goroutine 1
\t/go/src/testing/testing.go:2101 +0x4c5
FAIL\texample.com/a\t0.004s
FAIL
"""
GO_ERROR = "# example.com/a [example.com/a.test]\n./a.go:2:23: undefined: nope\n"
GO_UNBUILT = "FAIL\texample.com/a [build failed]\n"


def test_a_go_panic_is_one_failure_with_the_projects_own_frames(read):
    message = "panic: boom [recovered, repanicked]\n\nat /a/a.go:2"
    assert read("go.txt", GO_PANIC).messages == {"example.com/a::TestP": message}


def test_a_go_package_that_panics_may_lack_tests(read):
    assert read("go.txt", GO_PANIC).unloaded == {"example.com/a"}


def test_a_go_compile_error_goes_to_its_own_package(read):
    text = f"go: downloading x v1\n{GO_ERROR}# b\nb.go:1:1: other\nok  \tc\t0.1s\n{GO_UNBUILT}FAIL\n"
    assert read("go.txt", text).messages == {"example.com/a": "[build failed]\n./a.go:2:23: undefined: nope"}


def test_a_go_compile_error_is_read_from_events(read):
    events = [
        {"ImportPath": "built", "Action": "build-output", "Output": GO_ERROR},
        {"Action": "output", "Package": "example.com/a", "Output": GO_UNBUILT},
        {"Action": "fail", "Package": "example.com/a", "FailedBuild": "built"},
    ]
    report = read("go.json", "".join(json.dumps(event) + "\n" for event in events))
    assert "undefined: nope" in report.messages["example.com/a"]


def test_a_large_report_is_streamed(folder):
    case = '<testcase classname="C" name="t{}"><system-out>' + "x" * 5000 + "</system-out></testcase>"
    (folder / "a.xml").write_text(f"<testsuite>{''.join(map(case.format, range(2000)))}</testsuite>")
    tracemalloc.start()
    reports.read(folder, str)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4_000_000


@pytest.fixture
def lying(tmp_path, folder):
    """Reads a checkout with files of these ages, for a check that began at 100."""

    def read(times, patterns=(), tracked=()):
        root = make_repo(tmp_path / "repo", {"pom.xml": "", **dict.fromkeys(tracked, XML)})
        for path, written_at in times.items():
            (root / path).parent.mkdir(parents=True, exist_ok=True)
            (root / path).write_text(f'<testsuite><testcase name="{path}"/></testsuite>')
            os.utime(root / path, (written_at, written_at))
        return reports.read(folder, str, Lying(root, patterns, 100))

    return read


def test_the_new_reports_of_every_module_are_found(lying):
    new = ["a/target/surefire-reports/TEST-A.xml", "b/c/build/test-results/test/TEST-B.xml", "out/c.xml"]
    others = {"a/target/surefire-reports/TEST-Deleted.xml": 50, "node_modules/x/out/d.xml": 101}
    report = lying(dict.fromkeys(new, 101) | others, ["**/out/*.xml"], tracked=["out/sample.xml"])
    assert list(report.results) == new


def test_a_module_whose_tests_did_not_run_again_makes_it_no_report(lying):
    with pytest.raises(NoReport, match=r"TEST-B\.xml is older than the check"):
        lying({"a/build/test-results/test/TEST-A.xml": 101, "b/build/test-results/test/TEST-B.xml": 50})


def test_a_pattern_that_matches_nothing_makes_it_no_report(lying):
    with pytest.raises(NoReport, match=r"no report that matches b/\*\.xml"):
        lying({"a/a.xml": 101}, ["a/*.xml", "b/*.xml"])
