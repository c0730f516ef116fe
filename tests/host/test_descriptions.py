"""A model need not guess what an argument means, or whether a call may wait for a person."""

from mcp_server.catalog import toolsets
from mcp_server.host.declaration import input_schema

OBVIOUS = {
    *("command", "content", "cursor", "description", "env", "id", "limit", "message", "model", "name"),
    *("path", "paths", "prompt", "query", "summary", "tags", "text", "title"),
    *("executionId", "ideaId", "loopId", "messageId", "projectId", "queueItemId", "sessionId", "stepId"),
    *("taskId", "taskIds"),
}
ON_MOST_TOOLS = {"operationId", "expectedRevision"}
"""Optional, and too common to describe each time."""


def test_every_argument_that_is_not_obvious_has_a_description():
    bare = [
        (tool.name, name)
        for tool in toolsets.tools("all")
        for name, schema in input_schema(tool)["properties"].items()
        if name not in OBVIOUS | ON_MOST_TOOLS and not schema.get("description")
    ]
    assert bare == []


def test_a_tool_that_may_need_approval_says_so():
    risky = [tool for tool in toolsets.tools("all") if tool.risk == "high" or tool.risk_of]
    assert [tool.name for tool in risky if "approv" not in tool.description] == []


def test_an_argument_whose_emptiness_has_a_meaning_exists():
    for tool in toolsets.tools("all"):
        assert set(tool.may_be_empty) <= set(input_schema(tool)["properties"])
