"""What both triage bots of `examples/` must do."""

import json
import subprocess

from tests.support.repos import commit, git


def check_triage_bot(program, repo, **options):
    suites = [
        "true",
        "echo FAILED test_tax; exit 1",
        "echo FAILED test_tax; echo FAILED test_cart - KeyError; exit 1",
    ]
    commits = [commit(repo, {"suite.sh": f"touch report.xml; {suite}"}) for suite in suites]
    runs = [
        subprocess.run([*program, repo, each, "sh suite.sh"], capture_output=True, **options)
        for each in commits
    ]
    assert [run.returncode for run in runs] == [0, 1, 1], runs[-1].stderr
    assert json.loads(runs[-1].stdout)["failures"] == [
        {"test": "test_tax", "since": commits[1]},
        {"test": "test_cart", "since": commits[2]},
    ]
    assert len(git(repo, "worktree", "list").splitlines()) == 1
