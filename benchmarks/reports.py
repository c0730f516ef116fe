"""What a report of 50,000 tests costs: taking it in, keeping a thousand, and asking for one test's history."""

import json
import statistics
import subprocess
import sys
from functools import partial
from xml.etree import ElementTree

from benchmarks.harness import Figure, median_ms, sandbox
from mcp_server import open_host
from mcp_server.activities import store, test_results
from mcp_server.activities.test_results import Report
from tests.support.repos import make_repo

TESTS = 50_000
REPORTS = 50
SCALED_TO = 1000
ADDED_BY_EACH = 3

ONE_START = """
import json, resource, sys, time
from mcp_server import open_host
with open_host() as host:
    caller = host.client(sys.argv[1])
    host.call(caller, "activity.start", {"command": "true", "waitSeconds": 45})
    began = time.perf_counter()
    result = host.call(caller, "activity.start", {"command": sys.argv[2], "waitSeconds": 45})
    seconds = time.perf_counter() - began
peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
print(json.dumps([seconds, peak / 1e6, result["activity"].get("tests", {}).get("passed", 0)]))
"""
# On Linux a process starts with its parent's peak memory as its own, so a small one stands between.
FROM_A_SMALL_PARENT = ["sh", "-c", '"$@"; exit', "sh"]


def class_and_name(number):
    return (
        f"tests.area_{number % 40}.test_module_{number % 1000}",
        f"test_that_case_{number}_behaves_as_promised",
    )


def write_report(path):
    with path.open("w") as file:
        file.write(f'<testsuites><testsuite name="pytest" tests="{TESTS}">')
        for classname, name in map(class_and_name, range(TESTS)):
            file.write(f'<testcase classname="{classname}" name="{name}" time="0.003" />')
        file.write("</testsuite></testsuites>")


def cost_of_start(repo, command, passed):
    """Median seconds and peak MB, each time in a new process."""
    runs = []
    for _ in range(3):
        program = [*FROM_A_SMALL_PARENT, sys.executable, "-c", ONE_START, repo, command]
        seconds, megabytes, counted = json.loads(subprocess.check_output(program))
        assert counted == passed
        runs.append((seconds, megabytes))
    return [statistics.median(column) for column in zip(*runs, strict=True)]


def taking_in(folder, repo):
    path = folder / "report.xml"
    write_report(path)
    plain_seconds, plain_memory = cost_of_start(repo, f"cp {path} {folder}/copy.xml", 0)
    seconds, memory = cost_of_start(repo, f"cp {path} $MOORAGE_JUNIT", TESTS)
    parsing = median_ms(partial(ElementTree.parse, path), 3) / 1000
    added = seconds - plain_seconds
    grown = memory - plain_memory
    return [
        Figure("time added by 50,000 tests", added, "s", parsing, "ElementTree.parse", "< 1 s", added < 1),
        Figure("peak memory added", grown, "MB", plain_memory, "with no report", "< 50 MB", grown < 50),
    ]


def keeping(folder, repo):
    with open_host(folder / "kept") as host:
        db = host.db
        call = partial(host.call, host.client(repo))
        call("activity.start", {"command": "true", "waitSeconds": 45})
        row = dict(db.one("SELECT * FROM activities"))
        results = {"::".join(class_and_name(number)): "passed" for number in range(TESTS)}
        sizes = [db.value("PRAGMA page_count") * db.value("PRAGMA page_size") / 1e6]
        for number in range(REPORTS):
            for _ in range(ADDED_BY_EACH):  # Each in another module, and so in another stretch.
                results["::".join(class_and_name(len(results)))] = "passed"
            store.insert(db, **{**row, "id": f"act-{number}"})
            test_results.save(db, f"act-{number}", row["project_id"], Report(results))
            sizes.append(db.value("PRAGMA page_count") * db.value("PRAGMA page_size") / 1e6)
        first = sizes[1] - sizes[0]
        total = first + (sizes[-1] - sizes[1]) / (REPORTS - 1) * (SCALED_TO - 1)
        whole = median_ms(partial(test_results.load, db, "act-0"), 3)

        def history(test):
            assert len(call("activity.list", {"test": test, "compact": True})["activities"]) == REPORTS

        by_id = median_ms(partial(history, "::".join(class_and_name(7))), 5)
        by_part = median_ms(partial(history, "case_7_behaves"), 3)
    return [
        Figure(f"1,000 reports, scaled from {REPORTS}", total, "MB", first, "one", "< 100 MB", total < 100),
        Figure(f"a test's history in {REPORTS} runs", by_id, "ms", whole, "loading one report"),
        Figure("the same, from a part of its id", by_part, "ms", whole, "loading one report"),
    ]


def run():
    with sandbox() as folder:
        repo = make_repo(folder / "repo")
        return [*taking_in(folder, repo), *keeping(folder, repo)]
