"""A session's status goes to a model, in a briefing or as a tool's result."""

from mcp_server.workspaces import notes


def test_a_secret_in_a_review_comment_is_masked(me, repo):
    workspace_id = me.call("session.status")["binding"]["workspaceId"]
    (repo / ".env").write_text("API_TOKEN=only-for-the-user-1234\n")
    notes.add_comment(me.host.db, workspace_id, "a.py", 1, "Do not log only-for-the-user-1234")
    (comment,) = me.call("session.status")["reviewComments"]
    assert "only-for-the-user-1234" not in comment["text"]
