"""Landings in `moorage history`."""

import json

from mcp_server.activities import store, test_results
from tests.support.clients import moorage
from tests.support.repos import git


def history(repo, *arguments):
    return json.loads(moorage("history", *arguments, "--json", cwd=repo).stdout)["activities"]


def test_a_landing_is_one_row_with_its_commit(repo, checked_by, branch):
    checked_by("true", 'setup = "true"')
    moorage("land", cwd=branch("pager").root)
    (row,) = [line for line in moorage("history", cwd=repo).stdout.splitlines() if "land" in line]
    assert " landed " in row
    assert f"{git(repo, 'rev-parse', 'main')[:10]} pager" in row


def test_a_tests_history_names_a_check_for_its_branch(host, repo, checked_by, branch):
    checked_by("true")
    moorage("land", cwd=branch("pager").root)
    (check,) = store.latest_named(host.db, "landing check")
    test_results.save(host.db, check.id, check.project_id, test_results.Report({"test_pager": "passed"}))
    (run,) = history(repo, "--test", "test_pager")
    assert (run["name"], run["source"]["head"]) == ("landing check of pager", git(repo, "rev-parse", "main"))
