"""What an AI node is shown of changes that are too long."""

from mcp_server.planning.workflows import ai_material
from mcp_server.planning.workflows.graph import AiConfig
from tests.support.clients import Direct


def test_changes_are_not_cut_inside_a_secret(host, repo):
    secret = "Zq81xKp02LmW77rTa"
    (repo / ".env").write_text(f"API_TOKEN={secret}\n")
    (repo / "long.txt").write_text(secret * 5000)
    workspace_id = Direct(host, host.client(repo)).call("session.status")["binding"]["workspaceId"]
    config = AiConfig.model_construct(changes_since="HEAD", gate=False)
    (shown,) = ai_material.work_to_show(host, workspace_id, [], config)
    assert "long.txt" in shown
    assert "Zq" not in shown
