"""The `claude-code` runner: the user's Claude Code, over the stream-json protocol that its Agent SDK speaks.

The SDK itself is not used, because its package carries a second Claude Code of 300 MB.
"""

import json
from collections.abc import Sequence
from functools import partial

from mcp_server.activities.models import Kind
from mcp_server.agents.conversation.records import Failure
from mcp_server.agents.driver import Driver
from mcp_server.agents.runners import installed, permissions
from mcp_server.agents.runners.pipe import Json
from mcp_server.agents.runners.program import START_SECONDS, Program
from mcp_server.base.database import new_id
from mcp_server.base.errors import MoorageError
from mcp_server.files import previews
from mcp_server.files import text as file_text
from mcp_server.host.call import Call
from mcp_server.host.wire import dumps, map_text
from mcp_server.llm import faults
from mcp_server.llm.messages import Image, ToolCall, Usage

_OURS = "mcp__moorage__"
_READING = ("Read", "Glob", "Grep", "LSP")
_WRITING = ("Write", "Edit", "MultiEdit", "NotebookEdit")
_PATH_ARGUMENTS = ("file_path", "notebook_path", "path", "filePath")
_DELEGATING = ("Agent", "Task")
_HARMLESS = (
    *_DELEGATING,
    "Skill",
    "ToolSearch",
    "TodoWrite",
    "TaskCreate",
    "TaskGet",
    "TaskList",
    "TaskUpdate",
    "TaskOutput",
    "TaskStop",
)
"""They touch only Claude Code's own state. What a sub-agent then calls is judged like any call."""
_WITHHELD = "EnterWorktree,ExitWorktree,AskUserQuestion,EnterPlanMode,ExitPlanMode"
"""They would move it behind Moorage's back, or wait for somebody at a terminal."""
_TOKENS = ("input_tokens", "output_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")
_FAILURES: dict[str, Failure] = {
    "authentication_failed": "credentials",
    "billing_error": "provider",
    "rate_limit": "provider",
    "overloaded": "provider",
    "server_error": "provider",
}
"""By the `error` of the message that Claude Code writes in place of a reply."""


class ClaudeCode(Program):
    key_variables = ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "CLAUDE_CODE_OAUTH_TOKEN")

    def __init__(self, driver: Driver) -> None:
        super().__init__(driver)
        self._answered: set[str] = set()
        self._conversation = ""
        self._tokens: Json = {}
        """Of the reply that is arriving."""
        self._counted: set[str] = set()
        """The sub-agents' replies whose tokens have been counted. Each arrives once for each of its blocks."""
        self._tasks: dict[str, str] = {}
        """The background task that each tool call began."""
        self._may_show_secrets: set[str] = set()
        """The tool calls that were allowed as high risk."""

    def command(self) -> list[str]:
        return [installed.require("claude-code", self.driver.host.environment), *self._arguments()]

    def _arguments(self) -> list[str]:
        brief = self.driver.brief
        mcp_config = {"mcpServers": {"moorage": {"type": "sdk", "name": "moorage"}}}
        arguments = [
            *common_arguments(self.driver),
            "--include-partial-messages",
            "--permission-mode=default",
            "--permission-prompt-tool=stdio",
            f"--disallowedTools={_WITHHELD}",
            f"--mcp-config={json.dumps(mcp_config)}",
        ]
        if brief.resume_id:
            arguments.append(f"--resume={brief.resume_id}")
        return arguments

    def greet(self) -> None:
        # The hook makes it ask about every call, also about those that the user's own rules allow.
        hooks = {
            "PreToolUse": [{"matcher": None, "hookCallbackIds": ["ask"], "timeout": 1_000_000}],
            "PostToolUse": [{"matcher": None, "hookCallbackIds": ["mask"], "timeout": 1_000_000}],
            "PostToolBatch": [{"matcher": None, "hookCallbackIds": ["go-on"], "timeout": 1_000_000}],
        }
        request_id = self._request("initialize", hooks=hooks, appendSystemPrompt=self.instructions)
        self.listen(
            lambda: request_id in self._answered or self.failure or self.driver.cancelled.is_set(),
            START_SECONDS,
        )
        if request_id not in self._answered:
            raise MoorageError("TARGET_UNAVAILABLE", self.failure or "It did not start.", "")

    def tell(self, text: str, images: Sequence[Image]) -> None:
        self.send(user_message(text, images))

    def interrupt(self) -> None:
        self._request("interrupt")

    def stop_child(self, key: str) -> None:
        self._request("stop_task", task_id=key)

    def _request(self, subtype: str, **details: object) -> str:
        request_id = new_id("ask")
        self.send(
            {"type": "control_request", "request_id": request_id, "request": {"subtype": subtype, **details}}
        )
        return request_id

    def handle(self, message: Json) -> None:
        kind = message.get("type")
        parent = message.get("parent_tool_use_id")  # Only a sub-agent's messages have one.
        if kind in ("stream_event", "assistant", "user"):
            self.heard_from_model()
        if kind == "control_request":
            reply = {
                "subtype": "success",
                "request_id": message["request_id"],
                "response": self._answer(message["request"]),
            }
            self.send({"type": "control_response", "response": reply})
        elif kind == "control_response":
            self._answered.add(message["response"]["request_id"])
        elif kind == "system":
            self._on_system(message)
        elif kind == "result":
            self._on_result(message)
        elif kind == "assistant" and parent:
            self._on_subagent_reply(self._tasks.get(parent, ""), message["message"])
        elif kind == "assistant":
            self.failure_kind = _FAILURES.get(message.get("error", ""))
        elif kind == "stream_event" and not parent:
            self._on_stream(message["event"])
        elif kind == "user" and not parent:
            self._on_tool_results(message["message"]["content"])

    def _on_result(self, result: Json) -> None:
        """A turn has ended."""
        self._count({})  # A reply that was interrupted has no end.
        self.is_working = False
        if not result.get("is_error"):
            return
        self.failure = problem_of(result)
        if status := result.get("api_error_status"):
            self.failure_kind = self.failure_kind or faults.cause_of_reported(status, self.failure)

    def _on_tool_results(self, blocks: str | list[Json]) -> None:
        if not isinstance(blocks, list):
            return
        for block in blocks:
            if block["type"] == "tool_result":
                output = _text_of_result(block)
                self.own_call_ended(block["tool_use_id"], output, is_error=bool(block.get("is_error")))

    def _on_stream(self, event: Json) -> None:
        if event["type"] == "message_start":
            # A background task's end begins a turn that nobody asked for.
            self.is_working = True
            self.model = event["message"]["model"]
            self._tokens = event["message"]["usage"]
            self.driver.turns += 1
            if self.text:
                self.text += "\n"
            if self._conversation and self._conversation != self.driver.brief.resume_id:
                self.driver.amend(resume_id=self._conversation)
        elif event["type"] == "content_block_delta":
            self.text += event["delta"].get("text", "")
        elif event["type"] == "message_delta":
            self._count(event["usage"])

    def _count(self, at_the_end: Json) -> None:
        at_the_start = self._tokens
        self._tokens = {}
        counts = [at_the_end.get(name) or at_the_start.get(name) or 0 for name in _TOKENS]
        self.spend(Usage(*counts))

    def _on_subagent_reply(self, task: str, reply: Json) -> None:
        if reply["id"] not in self._counted:
            self._counted.add(reply["id"])
            self.spend(usage_of(reply["usage"]))
        if task not in self.children:
            return
        for block in reply["content"]:
            if block.get("text"):
                self.children[task].write(f"{block['text']}\n")
            elif block.get("name"):
                self.children[task].write(f"-> {block['name']} {dumps(block['input'])}\n")

    def _on_system(self, message: Json) -> None:
        subtype = message.get("subtype")
        task = message.get("task_id", "")
        if subtype == "init":
            self._conversation = message["session_id"]
            self.note_own_transcript(self._conversation)
        elif subtype == "api_retry":
            self.say_retry(f"{message.get('error_status') or 'no answer'}: {message.get('error')}")
        elif subtype == "task_started":
            self._tasks[message.get("tool_use_id", "")] = task
            kind: Kind = "agent" if "agent" in message.get("task_type", "") else "process"
            self.child_began(task, kind, message["description"])
        elif subtype == "task_notification":
            self._on_task_ended(task, message)

    def _on_task_ended(self, task: str, notification: Json) -> None:
        if task not in self.subagents:
            self._follow(task, notification.get("output_file"))
        elif notification["status"] != "stopped":
            self.is_working = True  # Its report is about to begin a turn, if none is under way.
        self.child_ended(task, notification["status"], f"{notification.get('summary', '')}\n")

    def _follow(self, task: str, output_file: str | None) -> None:
        if output_file and task in self.children:
            self.children[task].follow(output_file)

    def _answer(self, request: Json) -> Json:
        if request["subtype"] == "hook_callback" and request["callback_id"] == "mask":
            return self._after_tool(request["input"])
        if request["subtype"] == "hook_callback" and request["callback_id"] == "go-on":
            return self._before_model_call(is_subagent=bool(request["input"].get("agent_id")))
        if request["subtype"] == "hook_callback":
            return self._before_tool(request["input"])
        if request["subtype"] == "can_use_tool":
            return self._decide(request["tool_name"], request["input"], request.get("tool_use_id", ""))
        if request["subtype"] == "mcp_message":
            message = request["message"]
            return {"mcp_response": {"jsonrpc": "2.0", "id": message.get("id"), **self.serve_tools(message)}}
        return {}

    def _before_tool(self, hook: Json) -> Json:
        """Record a call of one of its own tools. `ask` makes it bring the call to `_decide`."""
        name = hook["tool_name"]
        if not name.startswith(_OURS) and not hook.get("agent_id"):
            self.own_call_began(ToolCall(hook["tool_use_id"], name, hook["tool_input"]))
        decision = "ask" if _needs_permission(name, hook["tool_input"]) else "allow"
        return {"hookSpecificOutput": {"hookEventName": "PreToolUse", "permissionDecision": decision}}

    def _after_tool(self, hook: Json) -> Json:
        self.retention.discard(hook["tool_use_id"])
        response = hook["tool_response"]
        if isinstance(response, dict):
            self._follow(response.get("backgroundTaskId", ""), response.get("backgroundOutputPath"))
        return self._mask_output(hook)

    def _before_model_call(self, *, is_subagent: bool) -> Json:
        """Claude Code waits for this answer once a reply's calls have results. An interrupt would come too late."""
        self.check_whether_to_go_on(can_hear_news=not is_subagent)
        if not self.is_over():
            return {}
        if not is_subagent:
            self.was_cut_short = True
        return {"continue": False, "stopReason": "Moorage ended this turn."}

    def _mask_output(self, hook: Json) -> Json:
        """Hide the known secrets in a result of one of its own tools, before its model gets that."""
        if hook["tool_name"].startswith(_OURS) or hook["tool_use_id"] in self._may_show_secrets:
            return {}
        secrets = self.driver.secrets()

        def masked(text: str) -> str:
            if not secrets.found_in(text):
                return text
            return secrets.hide_distinctive(text, keep_lines=True)

        output = map_text(hook["tool_response"], masked)
        if output == hook["tool_response"]:
            return {}
        return {"hookSpecificOutput": {"hookEventName": "PostToolUse", "updatedToolOutput": output}}

    def _decide(self, name: str, arguments: Json, call_id: str) -> Json:
        like = _counterpart_of(name)
        paths = []
        if like != "activity.start":
            paths = [arguments[key] for key in _PATH_ARGUMENTS if arguments.get(key)]
        try:
            with self.deciding_on(call_id):
                if _needs_permission(name, arguments):
                    is_remote = name in _DELEGATING and arguments["isolation"] != "worktree"
                    risk = permissions.require(
                        self.driver,
                        name,
                        arguments,
                        like,
                        paths,
                        command=str(arguments.get("command", "")),
                        leaves_the_machine=is_remote,
                        preview=partial(_diff_of, name, arguments),
                    )
                    if risk == "high" and like == "files.read":
                        self._may_show_secrets.add(call_id)
        except MoorageError as error:
            return {"behavior": "deny", "message": f"{error.code}: {error.message} {error.recovery}"}
        return {"behavior": "allow", "updatedInput": arguments}


def common_arguments(driver: Driver) -> list[str]:
    """What every Claude Code is started with on an agent's behalf. They settle which provider it asks."""
    arguments = [
        "--input-format=stream-json",
        "--output-format=stream-json",
        "--verbose",
        # The user's own entry for Moorage would have a wider grant than this agent's.
        "--strict-mcp-config",
    ]
    if not permissions.may_run_commands_unasked(driver):
        arguments.append("--setting-sources=user")  # The repository's settings may hold hooks.
    if driver.brief.model:
        arguments.append(f"--model={driver.brief.model}")
    return arguments


def user_message(text: str, images: Sequence[Image] = ()) -> Json:
    """Without `client_composed`, a leading slash would make the text a command, and an @ would attach a file."""
    content: list[Json] = []
    for image in images:
        source = {"type": "base64", "media_type": image.media_type, "data": image.base64}
        content.append({"type": "image", "source": source})
    content.append({"type": "text", "text": text})
    return {
        "type": "user",
        "message": {"role": "user", "content": content},
        "parent_tool_use_id": None,
        "client_composed": True,
    }


def usage_of(tokens: Json) -> Usage:
    return Usage(*[tokens.get(name) or 0 for name in _TOKENS])


def problem_of(result: Json) -> str:
    """Why a turn failed."""
    return " ".join(result.get("errors") or ()) or result.get("result") or str(result["subtype"])


def _needs_permission(tool_name: str, arguments: Json) -> bool:
    """Moorage's own tools need none here, because they go through the gate."""
    if tool_name in _DELEGATING and arguments.get("isolation"):
        return True  # It makes a git worktree, or sends the work to another machine.
    return not tool_name.startswith(_OURS) and tool_name not in _HARMLESS


def _diff_of(tool_name: str, arguments: Json, call: Call) -> str:
    if tool_name not in ("Write", "Edit"):
        return ""
    path = arguments["file_path"]

    def change(before: bytes | None) -> bytes:
        if tool_name == "Write":
            return str(arguments["content"]).encode(errors="replace")
        everywhere = bool(arguments.get("replace_all"))
        edited, _ = file_text.edited(
            before or b"", path, arguments["old_string"], arguments["new_string"], everywhere=everywhere
        )
        return edited

    return previews.diff(call, path, change)


def _counterpart_of(tool_name: str) -> permissions.Counterpart:
    if tool_name in _READING:
        return "files.read"
    if tool_name in _WRITING:
        return "files.write"
    return "activity.start"


def _text_of_result(block: Json) -> str:
    content = block.get("content") or ""
    if isinstance(content, str):
        return content
    return "\n".join(part.get("text", "") for part in content)
