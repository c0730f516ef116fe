"""Trusting `.moorage.toml` from the page: exactly the text that was shown, and only by a person."""

import pytest

from tests.console.driving import MARKUP, press
from tests.console.test_promises import guarded  # noqa: F401

# ruff: noqa: F811

expect = pytest.importorskip("playwright.sync_api").expect


def untrusted(client, agent):
    return client.call("overview.untrustedSettings", projectId=agent.status["projectId"])


def test_only_the_text_that_was_shown_is_trusted(visit, agent, person, repo):
    file = repo / ".moorage.toml"
    file.write_text('check = "true"\n')
    person.call("workspace.trust")
    file.write_text('check = "false"\n')
    later = f'check = "false"\n# {MARKUP}\n'
    page = visit("project", agent.status["projectId"], viewport={"width": 900, "height": 700})

    def arrive_late(route):
        file.write_text(later)
        route.continue_()

    page.route("**/api/workspace.trust*", arrive_late, times=1)
    press(page, "Review the settings")
    dialog = page.locator("dialog")
    expect(dialog.locator(".removed, .added")).to_have_text(['-check = "true"', '+check = "false"'])
    press(dialog, "Trust this text")
    expect(dialog).to_contain_text("This changed while you were reading")
    assert dialog.get_by_role("region", name="The whole file").locator("pre").text_content() == later
    assert untrusted(person, agent)["awaitsTrust"]
    press(dialog, "Trust this text")
    expect(page.locator(".toast")).to_contain_text("The settings are trusted")
    assert not untrusted(person, agent)["awaitsTrust"]


def test_a_removal_shows_what_ends_and_can_be_trusted(agent, person, repo):
    (repo / ".moorage.toml").write_bytes(b'check = "true"\r\n')
    person.call("workspace.trust")
    (repo / ".moorage.toml").unlink()
    shown = untrusted(person, agent)["shown"]
    assert shown["changes"][1:] == ['-check = "true"']
    assert person.call("workspace.trust", textDigest=shown["textDigest"])["trusted"]


def test_whoever_may_be_an_agent_neither_reads_nor_trusts_the_text(agent, guarded, person, repo):
    (repo / ".moorage.toml").write_text('check = "true"\n')
    digest = untrusted(person, agent)["shown"]["textDigest"]
    assert "shown" not in untrusted(guarded, agent)
    agent.refused("workspace.trust", textDigest=digest)
    guarded.refused("workspace.trust", textDigest=digest)
    assert untrusted(person, agent)["awaitsTrust"]
