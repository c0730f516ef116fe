"""The `codex` runner: the user's Codex, over the JSON-RPC protocol of `codex app-server`."""

import os
import shlex
from collections.abc import Sequence
from itertools import count
from pathlib import Path
from typing import Any

from mcp_server import __version__
from mcp_server.agents.conversation.records import Failure
from mcp_server.agents.driver import Driver
from mcp_server.agents.runners import installed, permissions
from mcp_server.agents.runners.pipe import Json
from mcp_server.agents.runners.program import START_SECONDS, Program
from mcp_server.base.errors import MoorageError
from mcp_server.host.records import workspaces
from mcp_server.llm import faults
from mcp_server.llm.messages import Image, ToolCall, Usage

_AGENT_ENDINGS = {"completed": "completed", "interrupted": "stopped", "failed": "failed"}
_FAILURES: dict[str, Failure] = {
    "unauthorized": "credentials",
    "usageLimitExceeded": "provider",
    "apiKeySpendLimitExceeded": "provider",
    "projectSpendLimitExceeded": "provider",
    "organizationSpendLimitExceeded": "provider",
    "rateLimitExceeded": "provider",
    "flexUnavailable": "provider",
    "serverOverloaded": "provider",
    "policyCapacityUnavailable": "provider",
    "internalServerError": "provider",
}
"""By an error's `codexErrorInfo`, where that is a name."""
_MOST_EARLY_CHARACTERS = 1_000_000
FEATURES = {"unbounded_connection_retries": False}
"""With that feature, Codex waits for ever for a provider that is down."""


class Codex(Program):
    key_variables = ("OPENAI_API_KEY", "CODEX_API_KEY")

    def __init__(self, driver: Driver) -> None:
        super().__init__(driver)
        self._numbers = count(1)
        self._responses: dict[int, Json] = {}
        self._thread = ""
        self._turns: dict[str, str] = {}
        """The turn that each thread is in. Any thread but ours is a sub-agent's."""
        self._totals: dict[str, int] = {}
        self._is_new_reply = True
        self._may_be_the_answer = False
        """The reply under way ends with words, so far."""
        self._items: dict[str, Json] = {}
        """Commands and file changes that have begun and not ended."""

    def command(self) -> list[str]:
        return [installed.require("codex", self.driver.host.environment), "app-server"]

    def greet(self) -> None:
        brief = self.driver.brief
        client = {"name": "moorage", "version": __version__}
        self._ask("initialize", clientInfo=client, capabilities={"experimentalApi": True})
        self.send({"method": "initialized"})
        config = self._ask("config/read", cwd=str(self.root))["config"]
        may_write = self.driver.caller.grant.includes("files.write")
        options = {
            "cwd": str(self.root),
            "model": brief.model,
            "approvalPolicy": "untrusted",  # Under any other, it asks about almost nothing.
            "approvalsReviewer": "user",
            "sandbox": "workspace-write" if may_write else "read-only",
            "config": {
                "mcp_servers": servers_disabled(config),
                "features": FEATURES,
                "sandbox_workspace_write": {"writable_roots": self._writable_roots(config)},
            },
            "developerInstructions": self.instructions,
        }
        if brief.resume_id:
            opened = self._ask("thread/resume", threadId=brief.resume_id, excludeTurns=True, **options)
        else:
            tools = [
                {
                    "type": "function",
                    "name": tool.name,
                    "description": tool.description,
                    "inputSchema": tool.schema,
                }
                for tool in self.tools
            ]
            opened = self._ask("thread/start", dynamicTools=tools, **options)
        self._thread = opened["thread"]["id"]
        self.model = opened.get("model")
        self.note_own_transcript(self._thread)

    def _writable_roots(self, config: Json) -> list[str]:
        """The user's, and git's folders: Codex runs a command that its sandbox has stopped again, from its start."""
        sandbox = config.get("sandbox_workspace_write") or {}
        roots = list(sandbox.get("writable_roots") or ())
        if self.driver.caller.grant.includes("activity.start"):
            workspace = workspaces.get(self.driver.host.db, self.session.workspace_id)
            roots += [str(folder) for folder in {workspace.git_dir, workspace.common_dir} if folder]
        return roots

    def tell(self, text: str, images: Sequence[Image]) -> None:
        pictures = [{"type": "image", "url": image.data_url} for image in images]
        self._ask("turn/start", threadId=self._thread, input=[*pictures, {"type": "text", "text": text}])
        self.driver.amend(resume_id=self._thread)

    def interrupt(self) -> None:
        self.listen(lambda: self._thread in self._turns or not self.is_working, 1)
        self.stop_child(self._thread)

    def stop_child(self, key: str) -> None:
        if key in self._turns:
            self._request("turn/interrupt", threadId=key, turnId=self._turns[key])
        elif key in self._items:
            thread = self._items[key]["threadId"]
            for terminal in self._ask("thread/backgroundTerminals/list", threadId=thread)["data"]:
                if terminal["itemId"] == key:
                    self._request(
                        "thread/backgroundTerminals/terminate",
                        threadId=thread,
                        processId=terminal["processId"],
                    )

    def _request(self, method: str, **params: Any) -> int:
        number = next(self._numbers)
        self.send({"id": number, "method": method, "params": params})
        return number

    def _ask(self, method: str, **params: Any) -> Json:
        number = self._request(method, **params)
        self.listen(lambda: number in self._responses or self.driver.cancelled.is_set(), START_SECONDS)
        response = self._responses.pop(number, {"error": {"message": "it gave no answer"}})
        if "error" in response:
            raise MoorageError("TARGET_UNAVAILABLE", f"{method} failed: {response['error']['message']}", "")
        return dict(response["result"])

    def handle(self, message: Json) -> None:
        if "method" not in message:
            self._responses[message["id"]] = message
        elif "id" in message:
            answer = self._answer(message["method"], message["params"])
            if answer:
                self.send({"id": message["id"], **answer})
        else:
            if message["method"].startswith("item/"):
                self.heard_from_model()
            self._on_event(message["method"], message.get("params") or {})

    def _on_event(self, method: str, params: Json) -> None:
        thread = params.get("threadId")
        if not thread:
            return
        if method == "turn/started":
            self._on_turn_started(thread, params["turn"])
        elif method == "turn/completed":
            self._on_turn_completed(thread, params["turn"])
        elif method == "thread/tokenUsage/updated":
            self._count(thread, params["tokenUsage"])
        elif method == "error" and params.get("willRetry"):
            self.say_retry(params["error"].get("additionalDetails") or params["error"]["message"])
        elif method == "item/agentMessage/delta" and thread == self._thread:
            self.text += params["delta"]
        elif method == "item/commandExecution/outputDelta" and params["itemId"] in self._items:
            self._on_output(params["itemId"], params["delta"])
        elif method == "item/started":
            self._on_item_started(thread, params["item"])
        elif method == "item/completed":
            self._on_item_completed(thread, params["item"])

    def _on_turn_started(self, thread: str, turn: Json) -> None:
        self._turns[thread] = turn["id"]
        if thread != self._thread:
            self.child_began(thread, "agent", f"Codex sub-agent {thread}")

    def _on_turn_completed(self, thread: str, turn: Json) -> None:
        self._turns.pop(thread, None)
        error = turn.get("error") or {}
        problem = error.get("message", "")
        if thread != self._thread:
            self.child_ended(thread, _AGENT_ENDINGS[turn["status"]], problem)
            return
        self.is_working = False
        self._is_new_reply = True
        if turn["status"] == "completed":
            self.failure = None
        else:
            self.failure = problem or f"Its turn was {turn['status']}."
            self.failure_kind = _failure_kind(error)

    def _on_output(self, item_id: str, output: str) -> None:
        item = self._items[item_id]
        if item_id in self.children:
            item["is_streamed"] = True
            self.children[item_id].write(output)
        elif len(item.setdefault("early_output", "")) < _MOST_EARLY_CHARACTERS:
            item["early_output"] += output  # For its log, if it goes on in the background.

    def _count(self, thread: str, usage: Json) -> None:
        """The counts of a resumed thread are told again, so only one that grew during a turn is new."""
        total = usage["total"]["totalTokens"]
        is_new = thread in self._turns and self._totals.get(thread) != total
        self._totals[thread] = total
        if not is_new:
            return
        self.spend(usage_of(usage["last"]))
        if thread == self._thread:
            self._on_reply_ended()

    def _on_reply_ended(self) -> None:
        if self._is_new_reply:  # Codex reported none of its calls.
            self.driver.turns += 1
        self._notice_background_commands()
        if not self._may_be_the_answer:
            self.check_whether_to_go_on()
        self._is_new_reply = True
        self._may_be_the_answer = False

    def _on_item_started(self, thread: str, item: Json) -> None:
        if thread == self._thread and self._is_new_reply and item["type"] != "userMessage":
            self._is_new_reply = False
            self.driver.turns += 1
        if thread == self._thread:
            self._may_be_the_answer = item["type"] == "agentMessage"
        if item["type"] in ("commandExecution", "fileChange"):
            self._items[item["id"]] = {**item, "threadId": thread}
            if thread == self._thread:
                self.retention.add(item["id"])  # It runs some commands unasked.
                self.own_call_began(ToolCall(item["id"], item["type"], _arguments_of(item)))

    def _on_item_completed(self, thread: str, item: Json) -> None:
        if item["type"] == "agentMessage" and thread in self.children:
            self.children[thread].write(f"{item['text']}\n")
        elif item["type"] == "agentMessage" and thread == self._thread:
            if not self.text.endswith(item["text"]):  # Otherwise it has arrived in pieces already.
                self.text += item["text"]
            self.text += "\n"
        elif item["id"] in self._items:
            self._on_own_call_completed(item)

    def _on_own_call_completed(self, item: Json) -> None:
        as_begun = self._items.pop(item["id"])
        output = item.get("aggregatedOutput") or item["status"]
        unstreamed_output = "" if as_begun.get("is_streamed") else output
        self.child_ended(item["id"], "failed", unstreamed_output, item.get("exitCode"))
        self.own_call_ended(
            item["id"], as_begun.get("refusal") or output, is_error=item["status"] != "completed"
        )

    def _notice_background_commands(self) -> None:
        """Tokens are counted once a reply's calls have results, so a command that still runs is in the background."""
        for key, item in self._items.items():
            is_our_command = item["type"] == "commandExecution" and item["threadId"] == self._thread
            if is_our_command and key not in self.children:
                self.child_began(key, "process", item["command"])
                if item.get("early_output"):
                    self._on_output(key, item.pop("early_output"))
                news = f"It goes on in the background, as {self.children[key].id}."
                self.own_call_ended(key, news, is_error=False)

    def _answer(self, method: str, params: Json) -> Json | None:
        """Codex calls its model as soon as a reply's calls have results, so the last moment to stop it is here."""
        if method == "item/tool/call":
            return self._answer_call(
                params["threadId"], ToolCall(params["callId"], params["tool"], params["arguments"])
            )
        if method not in ("item/commandExecution/requestApproval", "item/fileChange/requestApproval"):
            return {"error": {"code": -32601, "message": "Nobody is here to answer that. Do without it."}}
        item = self._items.get(params["itemId"], {})
        try:
            self.check_whether_to_go_on(can_hear_news=False)
            with self.deciding_on(params["itemId"]):
                if method == "item/commandExecution/requestApproval":
                    self._require_permission_to_run({**item, **params})
                else:
                    self._require_permission_to_change(item)
        except MoorageError as error:
            # The answer carries no reason, so it is kept for the call's result in the transcript.
            item["refusal"] = f"{error.code}: {error.message}"
            return {"result": {"decision": "cancel" if self.is_over() else "decline"}}
        return {"result": {"decision": "accept"}}

    def _answer_call(self, thread: str, call: ToolCall) -> Json | None:
        """None if the turn ends here. Then it is interrupted, and the next message brings the result."""
        result = self.call_moorage(call)
        self.check_whether_to_go_on(can_hear_news=thread == self._thread)
        if self.halt:
            self.undelivered.append((call, result))
            return None
        content = [{"type": "inputText", "text": result.text}]
        return {"result": {"contentItems": content, "success": not result.is_error}}

    def _require_permission_to_run(self, command: Json) -> None:
        folder = self.root / (command.get("cwd") or ".")
        printing = _printing_of(command, folder)
        permissions.require(
            self.driver,
            "commandExecution",
            _arguments_of(command),
            "activity.start",
            printing=printing,
            command=command.get("command") or "",
        )

    def _require_permission_to_change(self, item: Json) -> None:
        if not item.get("changes"):
            raise MoorageError("PERMISSION_DENIED", "It did not say which files it would change.", "")
        paths = []
        for change in item["changes"]:
            for path in (change["path"], change["kind"].get("move_path")):
                if path:
                    paths.append(path)
        permissions.require(
            self.driver,
            "fileChange",
            _arguments_of(item),
            "files.write",
            paths,
            preview=lambda _: _diff_of(item),
        )


def _diff_of(item: Json) -> str:
    """Codex gives hunks for a file that it updates, and the whole text of one that it adds or deletes."""
    lines = []
    for change in item["changes"]:
        kind = change["kind"]
        lines += [f"--- {change['path']}", f"+++ {kind.get('move_path') or change['path']}"]
        sign = {"add": "+", "delete": "-"}.get(kind["type"], "")
        lines += [sign + line for line in change["diff"].splitlines()]
    return "\n".join(lines)


def servers_disabled(config: Json) -> Json:
    """The user's own entry for Moorage would have a wider grant than this agent's."""
    return {name: {"enabled": False} for name in config.get("mcp_servers") or {}}


def usage_of(tokens: Json) -> Usage:
    cache_read = tokens["cachedInputTokens"]
    cache_written = tokens.get("cacheWriteInputTokens", 0)
    uncached = tokens["inputTokens"] - cache_read - cache_written
    return Usage(uncached, tokens["outputTokens"], cache_read, cache_written)


def _failure_kind(error: Json) -> Failure | None:
    """An error's `codexErrorInfo` is a name, or an object that holds a failed request's details under its name."""
    info = error.get("codexErrorInfo") or ""
    message = error.get("message", "")
    if message.startswith("Missing environment variable"):  # The one that should hold the provider's key.
        return "credentials"
    if message.startswith("stream disconnected"):
        return "provider"
    if isinstance(info, str):
        return _FAILURES.get(info)
    for details in info.values():
        if isinstance(details, dict) and "httpStatusCode" in details:
            return faults.cause_of_reported(details["httpStatusCode"], message)
    return None


def _printing_of(command: Json, folder: Path) -> list[permissions.Printing]:
    """The parts of a command that Codex has recognised as a read or a search."""
    printing = []
    for action in command.get("commandActions") or ():
        if action["type"] not in ("read", "search"):
            continue
        # Codex names only the first file, and of a search's folder only the last part.
        try:
            words = shlex.split(action["command"])[1:]
        except ValueError:
            words = []
        named = [word for word in words if word != action.get("query")]
        paths = [folder / word for word in named if os.path.exists(folder / word)]
        if action["type"] == "read":
            paths.append(folder / action["path"])
        printing.append(permissions.Printing(paths or [folder], action.get("query")))
    return printing


def _arguments_of(item: Json) -> Json:
    return {name: item[name] for name in ("command", "cwd", "changes") if item.get(name)}
