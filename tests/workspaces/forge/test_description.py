"""What an update does to a request's title and body."""

import pytest

from mcp_server.vcs.objects import Commit
from mcp_server.workspaces.forge import description
from mcp_server.workspaces.forge.protocol import Request


def wording(*messages):
    commits = [Commit("c" * 40, "", ["p"], "", "", "", message) for message in messages]
    return description.write("login", "main", commits, None, str)


def request(title, body):
    return Request.model_construct(base="main", title=title, body=body)


def test_nothing_is_sent_when_nothing_has_changed():
    ours = wording("First")
    assert description.changes_to(request(ours.title, ours.body.replace("\n", "\r\n")), ours) == {}


def test_a_title_that_nobody_has_edited_follows_the_commits():
    old = wording("First")
    assert description.changes_to(request(old.title, old.body), wording("Second"))["title"] == "Second"


def test_a_request_that_was_opened_by_hand_keeps_its_words_and_gains_ours():
    ours = wording("First")
    assert description.changes_to(request("Mine", "My words"), ours) == {"body": f"My words\n\n{ours.body}"}


def test_what_a_person_wrote_between_the_markers_outlives_two_updates():
    body = wording("First").body.replace("**Commits**", "My words\n\n**Commits**")
    for subject in ("Second", "Third"):
        body = description.changes_to(request("First", body), wording(subject))["body"]
    assert body.count("My words") == 1
    assert body.endswith(wording("Third").body)


@pytest.mark.parametrize("line", ["/merge", "<!-- /moorage -->", "```", "@everyone <img src=x>", "x\r/close"])
def test_no_line_of_a_message_leaves_its_code_block(line):
    body = wording(f"Subject\n\n{line}").body
    block = body.partition("**Commits**")[2].partition("**Untested")[0]
    assert all(own.startswith("    ") for own in block.splitlines() if own)


def test_a_long_history_fits_a_body():
    assert len(wording(*["word " * 200] * 500).body) < 65_536
