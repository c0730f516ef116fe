"""A tool call as a program tells of it, piece by piece, and the decision on one that it asks about."""

import difflib
import re
from collections.abc import Collection

from acp import schema

from mcp_server.agents.driver import Driver
from mcp_server.agents.runners import permissions
from mcp_server.agents.runners.pipe import Json
from mcp_server.base.errors import MoorageError
from mcp_server.host.wire import dumps

News = schema.ToolCallStart | schema.ToolCallProgress | schema.ToolCallUpdate

_TITLE_OF_OURS = re.compile(r"(?:mcp[_-]+)?moorage[-_:/. ]+(\w+)|(\w+) \(moorage MCP Server\)")


class ToldCall:
    def __init__(self, call_id: str) -> None:
        self._told = schema.ToolCallUpdate(tool_call_id=call_id)
        self.is_recorded = False
        self.is_moorages = False
        """It calls one of Moorage's tools, so it is recorded and judged when it arrives at the MCP server."""

    def hear(self, news: News, moorages_tools: Collection[str]) -> None:
        fields = {name: getattr(news, name) for name in schema.ToolCallUpdate.model_fields}
        changes = {name: value for name, value in fields.items() if value is not None}
        if (
            not news.locations
        ):  # A request for permission may have an empty list, for a call that named its files.
            changes.pop("locations", None)
        self._told = self._told.model_copy(update=changes)
        self.is_moorages = self.is_moorages or self._names_one_of(moorages_tools)

    def _names_one_of(self, tools: Collection[str]) -> bool:
        """The protocol does not say whose tool a call is for, so each program has its own way."""
        if self.kind != "other":  # A model chooses the title of a command.
            return False
        match (self._told.field_meta or {}).get("gemini-cli"):
            case {"mcp": {"server_name": "moorage"}}:
                return True
        title = _TITLE_OF_OURS.fullmatch(self._told.name or self._told.title or "")
        return title is not None and (title[1] or title[2]) in tools

    @property
    def kind(self) -> str:
        return self._told.kind or "other"

    @property
    def status(self) -> str:
        return self._told.status or "pending"

    @property
    def arguments(self) -> Json:
        told = {"title": self._told.title, "input": self._told.raw_input, "paths": self._paths}
        return {name: value for name, value in told.items() if value}

    @property
    def output(self) -> str:
        texts = []
        for part in self._told.content or ():
            if part.type == "content" and part.content.type == "text":
                texts.append(part.content.text)
        if not texts and self._told.raw_output is not None:
            return dumps(self._told.raw_output)
        return "\n".join(texts) or self.status

    @property
    def _command(self) -> str:
        """Some programs give it only as the title."""
        if self.kind != "execute":
            return ""
        match self._told.raw_input:
            case {"command": str(command)}:
                return command
            case {"command": list(words)}:
                return " ".join(map(str, words))
        return self._told.title or ""

    @property
    def _edits(self) -> list[schema.FileEditToolCallContent]:
        return [part for part in self._told.content or () if part.type == "diff"]

    @property
    def _paths(self) -> list[str]:
        paths = [place.path for place in self._told.locations or ()]
        paths += [edit.path for edit in self._edits]
        return list(dict.fromkeys(paths))

    def require_permission(self, driver: Driver) -> None:
        """Return once it may run, or raise the refusal."""
        if self.kind == "read" and not self._paths:  # It may be asking because the file holds secrets.
            raise MoorageError("PERMISSION_DENIED", "It did not say which files it would read.", "")
        if self.kind in ("read", "search"):
            permissions.require(driver, self.kind, self.arguments, "files.read", self._paths)
        elif self.kind not in ("edit", "delete", "move"):
            permissions.require(driver, self.kind, self.arguments, "activity.start", command=self._command)
        elif self._paths:
            permissions.require(
                driver, self.kind, self.arguments, "files.write", self._paths, preview=lambda _: self._diff()
            )
        else:
            raise MoorageError("PERMISSION_DENIED", "It did not say which files it would change.", "")

    def _diff(self) -> str:
        lines: list[str] = []
        for edit in self._edits:
            old = (edit.old_text or "").splitlines()
            lines += difflib.unified_diff(old, edit.new_text.splitlines(), edit.path, edit.path, lineterm="")
        return "\n".join(lines)
