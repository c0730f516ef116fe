"""`python -m benchmarks.concerns REPOSITORY CHECK` prints the concerns that a project's last commits would raise.

Each commit is judged as a candidate for its first parent. The check runs in a throwaway clone, with the tools that
are on PATH. Its reports are kept in the temporary folder, so judging again runs nothing.
"""

import argparse
import hashlib
import json
import os
import subprocess
import tempfile
from itertools import pairwise
from pathlib import Path

from mcp_server.activities.test_results import Report
from mcp_server.vcs import objects
from mcp_server.workspaces import test_files
from mcp_server.workspaces.checking import evidence, manifests, reports
from tests.support.repos import git

KEPT = Path(tempfile.gettempdir(), f"moorage-concerns-{os.getuid()}")
PASSED_ON = ("PATH", "NODE_PATH", "PYTHONPATH")


def digest(clone, commit, check):
    """Commits that differ only in documents, or in the versions of their dependencies, share a run."""
    parts = [check]
    for line in git(clone, "ls-tree", "-r", commit).splitlines():
        path = line.partition("\t")[2]
        if manifests.is_manifest(path):
            parts.append(repr(manifests.runner_section(path, objects.content(clone, commit, path))))
        elif test_files.is_source(path) or test_files.is_test(path) or test_files.is_steering(path):
            parts.append(line)
    return hashlib.sha256("\n".join(parts).encode()).hexdigest()


def run_check(clone, commit, check, folder):
    git(clone, "checkout", "-qf", commit)
    git(clone, "clean", "-qfdx")
    (folder / "reports").mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as home:
        env = {name: os.environ[name] for name in PASSED_ON if name in os.environ}
        env |= {"HOME": home, "MOORAGE_HOME": home, "CI": "true"}
        env |= reports.variables_that_ask(clone, check, folder / "reports", env)
        done = subprocess.run(["timeout", "120", "sh", "-c", check], cwd=clone, env=env, capture_output=True)
    kept = {"passed": done.returncode == 0}
    try:
        report = reports.read(folder / "reports", str)
    except reports.NoReport as problem:
        kept["why"] = str(problem)
    else:
        if report is not None:
            kept |= {"results": report.results, "unloaded": sorted(report.unloaded)}
    (folder / "run.json").write_text(json.dumps(kept))


def checked(clone, commit, check):
    folder = KEPT / digest(clone, commit, check)
    if not (folder / "run.json").exists():
        run_check(clone, commit, check, folder)
    kept = json.loads((folder / "run.json").read_text())
    report = None
    if "results" in kept:
        report = Report(kept["results"], unloaded=frozenset(kept["unloaded"]))
    return evidence.Checked(commit, kept["passed"], report, kept.get("why"))


def replay(clone, check, count):
    commits = git(clone, "rev-list", "--first-parent", "--reverse", f"-{count + 1}", "HEAD").split()
    runs = [checked(clone, commit, check) for commit in commits]
    raised = 0
    for target, candidate in pairwise(runs):
        concerns = evidence.compare(clone, check, target, candidate).concerns
        if concerns:
            raised += 1
            verdict = "passed" if candidate.passed else "failed"
            print(git(clone, "log", "-1", "--format=%h %s", candidate.commit), f"({verdict})")
            print(*(f"    {concern}" for concern in concerns), sep="\n")
    failed = sum(not run.passed for run in runs[1:])
    silent = sum(run.report is None for run in runs[1:])
    print(f"{len(runs) - 1} commits: {raised} raise a concern, {failed} fail, {silent} give no report")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("repository", type=Path)
    parser.add_argument("check")
    parser.add_argument("--commits", type=int, default=200)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        git(folder, "clone", "-q", "--shared", arguments.repository.resolve(), "clone")
        replay(Path(folder, "clone"), arguments.check, arguments.commits)


if __name__ == "__main__":
    main()
