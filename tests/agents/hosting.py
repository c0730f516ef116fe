"""A conversation run in the test's own process, which spares a worker and its import of the SDK."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor

from mcp_server.agents import rights
from mcp_server.agents.conversation import records
from mcp_server.agents.loop import converse
from mcp_server.host.records import sessions, workspaces


class Hosted:
    def __init__(
        self, starter, task="Do it.", *, allow="low", toolsets=None, paths=None, workspace=None, **brief
    ):
        self.starter, self.host = starter, starter.host
        parent = sessions.get(
            self.host.db, starter.caller.session_id or starter.call("session.status")["sessionId"]
        )
        tools = [each.name for each in self.host.tools(toolsets or rights.DEFAULT_TOOLSETS)]
        place = workspaces.get(self.host.db, workspace or parent.workspace_id)
        grant = starter.caller.grant.narrow(allow, tools, paths)
        self.id = self.host.open_session(place, "agent", grant, parent=parent).id
        records.begin(self.host, self.id, records.Brief(tools=tools, **brief), task)
        self.cancelled, self.threads, self.log = threading.Event(), ThreadPoolExecutor(), []

    def run(self, **options):
        return converse(
            self.host, self.id, **{"cancelled": self.cancelled, "say": self.log.append, **options}
        )

    def start(self, **options):
        return self.threads.submit(self.run, **options)

    def tell(self, message):
        records.tell(self.host, self.id, message)

    def transcript(self, **arguments):
        return self.starter.call("agent.transcript", sessionId=self.id, **arguments)

    def messages(self, role):
        return [message for message in self.transcript()["messages"] if message["role"] == role]

    def texts(self, role):
        return [message["text"] for message in self.messages(role)]

    def outcomes(self):
        """For each tool call, `ok` or its error's code."""
        return [json.loads(text).get("error", {}).get("code", "ok") for text in self.texts("tool")]
