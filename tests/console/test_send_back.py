"""Send back outside a task: who is given the comments, and how often."""

import pytest

from tests.support.repos import commit


@pytest.fixture
def tree(tree, person):
    """With a comment that waits."""
    person.call("review.comment", workspaceId=tree.id, path="one.txt", line=1, text="Say more", hold=True)
    return tree


def pending_id(person):
    (request,) = person.call("approval.list")["approvals"]
    return request["id"]


def send_back(person, reason=""):
    return person.call("review.sendBack", requestId=pending_id(person), reason=reason)["approval"]


def recipients(person, tree):
    return [
        each.get("deliveredTo") for each in person.call("review.changes", workspaceId=tree.id)["comments"]
    ]


def test_a_comment_waits_until_the_client_reads_the_denial(person, tree):
    send_back(person)
    assert recipients(person, tree) == [None]


def test_reading_the_denial_delivers_only_the_comments_in_it(agent, person, tree):
    send_back(person)
    person.call("review.comment", workspaceId=tree.id, path="one.txt", line=1, text="Later", hold=True)
    session_id = agent.call("session.status")["sessionId"]
    assert recipients(person, tree) == [session_id, None]


def test_a_second_send_back_repeats_no_comment(agent, person, tree):
    send_back(person)
    commit(tree.root, {"one.txt": "more\n"})
    agent.call("workspace.land", workspaceId=tree.id)
    assert send_back(person, "Still no")["choice"] == "Still no"


def test_a_comment_is_sent_with_its_lines_present_number(agent, person, tree):
    about = {"code": "asked about", "isRemoved": False}
    person.call("review.comment", workspaceId=tree.id, path="one.txt", line=1, text="Why?", about=about)
    commit(tree.root, {"one.txt": "above\nasked about\n"})
    agent.call("workspace.land", workspaceId=tree.id)
    assert "On one.txt, line 2:\nWhy?" in send_back(person)["choice"]


def test_a_denial_shows_no_secret(agent, person, tree):
    token = "ghp_" + "a1B2c3" * 6
    send_back(person, f"Remove {token}")
    assert token not in str(agent.call("session.status")["denials"])


def test_the_losses_show_no_secret(person, tree):
    secret = "Zq81xKp02LmW77rTa"
    (tree.root / ".env").write_text(f"API_TOKEN={secret}\n")
    (tree.root / "notes.txt").write_text(f"use {secret}\n")
    assert secret not in str(person.call("overview.losses", workspaceId=tree.id))


def test_an_agent_cannot_send_back(agent, person, tree):
    assert agent.refused("review.sendBack", requestId=pending_id(person)).code == "PERMISSION_DENIED"


def test_send_back_is_recorded_as_such(person, tree):
    assert person.call("overview.request", requestId=send_back(person)["id"])["isSentBack"]


def test_a_denial_with_a_reason_is_not_recorded_as_sent_back(person, tree):
    request_id = pending_id(person)
    person.call("approval.answer", requestId=request_id, approve=False, choice="Never")
    assert not person.call("overview.request", requestId=request_id)["isSentBack"]


def test_with_nothing_to_send_back_the_request_still_waits(person, tree):
    request_id = pending_id(person)
    (comment,) = person.call("review.changes", workspaceId=tree.id)["comments"]
    person.call("review.withdraw", workspaceId=tree.id, commentId=comment["id"])
    assert person.refused("review.sendBack", requestId=request_id).code == "INVALID_ARGUMENT"
    assert pending_id(person) == request_id


def test_a_long_line_in_chinese_takes_a_comment(person, tree):
    about = {"code": "字" * 300, "isRemoved": False}
    person.call("review.comment", workspaceId=tree.id, path="one.txt", line=1, text="Why?", about=about)
    assert person.call("review.changes", workspaceId=tree.id)["comments"][-1]["about"]["code"] == "字" * 200
