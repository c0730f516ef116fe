"""Searching many logs, and paging a long history of runs."""

import subprocess
from functools import partial

from benchmarks.harness import compared, sandbox
from mcp_server import open_host
from mcp_server.activities import store
from tests.support.repos import make_repo

SUITE = "seq -f 'tests/test_cart.py::test_total[%g] PASSED in 0.01 s' 200000 | head -c 5000000; echo; echo FAILED one"


def repeat_last_run(db, count):
    row = dict(db.one("SELECT * FROM activities ORDER BY rowid DESC"))
    with db.transaction():
        for number in range(count):
            store.insert(db, **{**row, "id": f"act-{number}", "name": f"job-{number % 5}", "log_bytes": 0})


def run():
    with sandbox() as folder, open_host(folder / "a") as few, open_host(folder / "b") as many:
        repo = make_repo(folder / "repo")
        short, long = (partial(host.call, host.client(repo)) for host in (few, many))
        for _ in range(40):
            short("activity.start", {"command": SUITE, "name": "suite", "waitSeconds": 45})
        long("activity.start", {"command": "false", "waitSeconds": 45})

        def search():
            rows = short("activity.list", {"name": "suite", "pattern": "^FAILED", "compact": True})[
                "activities"
            ]
            assert [row["matches"]["count"] for row in rows] == [1] * 40

        grep = ["grep", "-c", "^FAILED", *folder.glob("a/activities/*/log/*")]
        count = partial(subprocess.run, grep, capture_output=True, check=True)
        searched = compared("search 40 logs of 5 MB", search, count, "grep -c", 3)

        short("activity.start", {"command": "false", "waitSeconds": 45})
        repeat_last_run(few.db, 100)
        repeat_last_run(many.db, 100_000)
        asked = (
            "activity.list",
            {"name": "job-1", "succeeded": False, "since": "1d", "limit": 20, "compact": True},
        )
        pages = partial(long, *asked), partial(short, *asked)
        return [searched, compared("a filtered page among 100,000 runs", *pages, "among 100", 2, 101)]
