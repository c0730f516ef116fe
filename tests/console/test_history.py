"""In Chromium: which runs History lists."""

import pytest

from tests.support.clients import Direct
from tests.support.repos import git

expect = pytest.importorskip("playwright.sync_api").expect


def test_history_keeps_to_the_project_of_the_run_that_it_was_opened_from(visit, agent, host, repo, tmp_path):
    git(tmp_path, "clone", str(repo), "other")
    other = Direct(host, host.client(tmp_path / "other", key="other"))
    other.call("activity.start", name="tests", command="false", waitSeconds=30)
    own = agent.call("activity.start", name="tests", command="true", waitSeconds=30)
    page = visit("activity", own["activity"]["id"])
    page.get_by_role("link", name="History").click()
    expect(page.locator("tbody .status")).to_have_text(["Exited"])


def test_a_failed_test_links_to_its_own_history(visit, agent):
    def run(name, outcome):
        report = f'<testsuite><testcase classname="app" name="login/é">{outcome}</testcase></testsuite>'
        command = f"echo '{report}' > $MOORAGE_JUNIT/report.xml"
        return agent.call("activity.start", name=name, command=command, waitSeconds=30)["activity"]

    run("all", "")
    agent.call("activity.start", name="unit", command="true", waitSeconds=30)
    failed = run("unit", '<failure message="no such user"/>')
    page = visit("activity", failed["id"])
    page.locator(".tests").get_by_role("link").click()
    expect(page.locator("tbody .status")).to_have_text(["Failed", "Passed"])
    expect(page.locator("tbody tr").first).to_contain_text("no such user")
