"""A stand-in for a model provider, on loopback, that says what a script tells it to.

It speaks Anthropic's Messages API, OpenAI's chat, Responses and embeddings APIs, and Gemini's API. It refuses what the
first two vendors are documented to refuse (see provider_rules.py), so
the real SDKs can be run against it with no key and no network:

    with ScriptedModel([use("files_read", path="README.md"), "It is a README."]) as model:
        os.environ.update(model.environment)
        ...
        assert model.requests[-1].tool_results

The script is a list of replies, given in order, or a function from a `Request` to a reply.
A reply is a `Reply` or a plain string.
"""

import json
import select
import threading
import uuid
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, Self

from examples import provider_rules

Json = dict[str, Any]

KEY = "scripted-model-dummy-key"


@dataclass(frozen=True)
class Reply:
    text: str = ""
    # (tool name, arguments). Arguments given as a string are sent as they are, valid JSON or not.
    calls: Sequence[tuple[str, Json | str]] = ()
    # In Anthropic's words. The default is `tool_use` with calls and `end_turn` without.
    stop_reason: str | None = None
    # Any other status is an error, whose message is `text`.
    status: int = 200
    # The stream ends cleanly after the content, without saying that the message is complete.
    cut: bool = False
    # The provider gives up after the content, and says so inside the stream.
    overloaded: bool = False
    # The stream goes silent after the content, until this is set or the server closes.
    stall: threading.Event | None = None
    # What an error tells the client to wait before it tries again.
    retry_after_seconds: float = 0.001
    # Streamed before the text, in a form that must be sent back as that provider demands.
    thinking: str = ""
    # 0 is a quarter of the request's length.
    input_tokens: int = 0
    cached_tokens: int = 0
    output_tokens: int = 20


def use(tool: str, /, **arguments: Any) -> Reply:
    """A reply that calls one tool."""
    return Reply(calls=[(tool, arguments)])


def fail(status: int, message: str = "The script says no.") -> Reply:
    return Reply(message, status=status)


def cut(text: str = "This sentence never") -> Reply:
    return Reply(text, cut=True)


def stall(text: str = "Let me think", until: threading.Event | None = None) -> Reply:
    return Reply(text, stall=until or threading.Event())


def _text_of(content: str | list[Json] | None) -> str:
    if isinstance(content, list):
        return "\n".join(block["text"] for block in content if block.get("type", "").endswith("text"))
    return content or ""


@dataclass(frozen=True)
class Request:
    """One request as it arrived. The properties read the same in both wire formats."""

    path: str
    headers: dict[str, str]
    body: Json

    @property
    def model(self) -> str:
        return str(self.body["model"])

    @property
    def _said(self) -> list[Json]:
        if "input" not in self.body:
            return list(self.body["messages"])
        said: list[Json] = []
        for item in self.body[
            "input"
        ]:  # The Responses API has a reply's text and its calls as separate items.
            if item.get("type", "").endswith("call_output"):
                said.append({"role": "tool", "content": item["output"]})
            elif item.get("role") in ("user", "system", "developer"):
                said.append({**item, "role": item["role"].replace("developer", "system")})
            elif not said or said[-1]["role"] != "assistant":
                said.append({"role": "assistant", "content": item.get("content")})
        return said

    @property
    def system(self) -> str:
        inline = [message["content"] for message in self._said if message["role"] == "system"]
        return "\n".join(
            filter(None, map(_text_of, [self.body.get("system"), self.body.get("instructions"), *inline]))
        )

    @property
    def messages(self) -> list[Json]:
        return [message for message in self._said if message["role"] != "system"]

    @property
    def tools(self) -> list[str]:
        return [
            tool.get("function", tool).get("name", tool.get("type")) for tool in self.body.get("tools", [])
        ]

    @property
    def turn(self) -> int:
        """How many replies the conversation holds already."""
        return sum(message["role"] == "assistant" for message in self.messages)

    @property
    def user_texts(self) -> list[str]:
        texts = (_text_of(message["content"]) for message in self.messages if message["role"] == "user")
        return [text for text in texts if text]

    @property
    def tool_results(self) -> list[str]:
        """The text of every tool result in the conversation, oldest first."""
        results = []
        for message in self.messages:
            if message["role"] == "tool":
                results.append(_text_of(message["content"]))
            elif isinstance(message["content"], list):
                blocks = (block for block in message["content"] if block["type"] == "tool_result")
                results.extend(_text_of(block.get("content")) for block in blocks)
        return results


def hashed_words(text: str) -> list[float]:
    """A toy embedding: texts that share words point the same way."""
    vector = [0.0] * 64
    for word in text.lower().split():
        vector[zlib.crc32(word.encode()) % len(vector)] += 1.0
    return vector


@dataclass
class ScriptedModel:
    script: Iterable[Reply | str] | Callable[[Request], Reply | str] = ()
    embed: Callable[[str], list[float]] = hashed_words
    # Requests for a reply, and for embeddings, in order of arrival.
    requests: list[Request] = field(default_factory=list)
    embedding_requests: list[Request] = field(default_factory=list)
    # The window and the longest reply that it states for its models, and enforces.
    limits: tuple[int, int] = (1_000_000, 128_000)
    # Why each request that broke a provider's rule was refused.
    refusals: list[str] = field(default_factory=list)
    # The stalled replies whose client has hung up.
    abandoned: list[Reply] = field(default_factory=list)

    def __enter__(self) -> Self:
        self.closed = threading.Event()
        self._lock = threading.Lock()
        self._server = _Server(("127.0.0.1", 0), _Handler)
        self._server.model = self
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self.closed.set()
        self._server.shutdown()
        self._server.server_close()

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self._server.server_port}"

    @property
    def environment(self) -> dict[str, str]:
        """The variables that make this the only provider."""
        return {"ANTHROPIC_API_KEY": KEY, "ANTHROPIC_BASE_URL": self.url}

    @property
    def codex_settings(self) -> dict[str, str]:
        """The keys of Codex's config.toml that make this its provider."""
        provider = {
            "model_providers.scripted.name": "scripted",
            "model_providers.scripted.base_url": f"{self.url}/v1",
        }
        return {"model": "scripted", "model_provider": "scripted", **provider}

    @property
    def gemini_environment(self) -> dict[str, str]:
        """The variables that make this Gemini CLI's provider."""
        return {"GEMINI_API_KEY": KEY, "GOOGLE_GEMINI_BASE_URL": self.url}

    def answer(self, request: Request) -> Reply:
        """The script's next reply. It may be replaced at any time: `model.script = [...]`."""
        with self._lock:
            self.requests.append(request)
            script = self.script
            if not callable(script):
                self.script = remaining = iter(script)
                reply = next(remaining, fail(400, "The script has no more replies."))
        if callable(script):
            reply = script(request)
        reply = Reply(reply) if isinstance(reply, str) else reply
        return replace(reply, input_tokens=reply.input_tokens or provider_rules.tokens_in(request.body))


def _stop_reason(reply: Reply) -> str:
    return reply.stop_reason or ("tool_use" if reply.calls else "end_turn")


def _calls(reply: Reply) -> Iterator[tuple[str, str, str]]:
    for name, arguments in reply.calls:
        encoded = arguments if isinstance(arguments, str) else json.dumps(arguments)
        yield f"toolu_{uuid.uuid4().hex[:20]}", name, encoded


def _halves(text: str) -> list[str]:
    return [piece for piece in (text[: len(text) // 2], text[len(text) // 2 :]) if piece]


def _event(kind: str, **data: Any) -> str:
    return f"event: {kind}\ndata: {json.dumps({'type': kind, **data})}\n\n"


def _anthropic_message(request: Request, reply: Reply) -> Json:
    content: list[Json] = [{"type": "text", "text": reply.text}] if reply.text else []
    content += [
        {"type": "tool_use", "id": id, "name": name, "input": json.loads(arguments)}
        for id, name, arguments in _calls(reply)
    ]
    return {
        "id": f"msg_{uuid.uuid4().hex[:20]}",
        "type": "message",
        "role": "assistant",
        "model": request.model,
        "content": content,
        "stop_reason": _stop_reason(reply),
        "stop_sequence": None,
        "usage": {
            "input_tokens": reply.input_tokens,
            "output_tokens": reply.output_tokens,
            "cache_read_input_tokens": reply.cached_tokens,
        },
    }


def _anthropic_events(request: Request, reply: Reply) -> tuple[list[str], list[str]]:
    """The events that carry the content, and those that complete the message."""

    blocks: list[tuple[Json, list[Json]]] = []
    if reply.thinking:
        pieces = [
            {"type": "thinking_delta", "thinking": reply.thinking},
            {
                "type": "signature_delta",
                "signature": provider_rules.signature(request.body, request.body["messages"]),
            },
        ]
        blocks.append(({"type": "thinking", "thinking": "", "signature": ""}, pieces))
    if reply.text:
        pieces = [{"type": "text_delta", "text": piece} for piece in _halves(reply.text)]
        blocks.append(({"type": "text", "text": ""}, pieces))
    for id, name, arguments in _calls(reply):
        pieces = [{"type": "input_json_delta", "partial_json": piece} for piece in _halves(arguments)]
        blocks.append(({"type": "tool_use", "id": id, "name": name, "input": {}}, pieces))
    empty = _anthropic_message(
        request, Reply(input_tokens=reply.input_tokens, cached_tokens=reply.cached_tokens, output_tokens=1)
    )
    content = [_event("message_start", message=empty | {"stop_reason": None})]
    for index, (block, deltas) in enumerate(blocks):
        content.append(_event("content_block_start", index=index, content_block=block))
        content += [_event("content_block_delta", index=index, delta=delta) for delta in deltas]
        content.append(_event("content_block_stop", index=index))
    delta = {"stop_reason": _stop_reason(reply), "stop_sequence": None}
    ending = _event("message_delta", delta=delta, usage={"output_tokens": reply.output_tokens})
    if reply.overloaded:
        return content, [_event("error", error={"type": "overloaded_error", "message": "Overloaded"})]
    return content, [ending, _event("message_stop")]


_FINISH_REASONS = {
    "tool_use": "tool_calls",
    "error": "error",
    "max_tokens": "length",
    "refusal": "content_filter",
}


def _openai_envelope(request: Request, kind: str, **data: Any) -> Json:
    return {"id": "chatcmpl-scripted", "object": kind, "created": 0, "model": request.model, **data}


def _openai_usage(reply: Reply) -> Json:
    total = reply.input_tokens + reply.output_tokens
    return {
        "prompt_tokens": reply.input_tokens,
        "completion_tokens": reply.output_tokens,
        "total_tokens": total,
    }


def _openai_message(request: Request, reply: Reply) -> Json:
    calls = [
        {"id": id, "type": "function", "function": {"name": name, "arguments": arguments}}
        for id, name, arguments in _calls(reply)
    ]
    message = {"role": "assistant", "content": reply.text or None, "tool_calls": calls or None}
    choice = {
        "index": 0,
        "message": message,
        "finish_reason": _FINISH_REASONS.get(_stop_reason(reply), "stop"),
    }
    return _openai_envelope(request, "chat.completion", choices=[choice], usage=_openai_usage(reply))


def _openai_events(request: Request, reply: Reply) -> tuple[list[str], list[str]]:
    def chunk(**data: Any) -> str:
        return f"data: {json.dumps(_openai_envelope(request, 'chat.completion.chunk', **data))}\n\n"

    def delta(finish_reason: str | None = None, **data: Any) -> str:
        return chunk(choices=[{"index": 0, "delta": data, "finish_reason": finish_reason}])

    content = [
        delta(role="assistant"),
        *(delta(reasoning_content=piece) for piece in _halves(reply.thinking)),
    ]
    content += [delta(content=piece) for piece in _halves(reply.text)]
    for index, (id, name, arguments) in enumerate(_calls(reply)):
        opening = {"index": index, "id": id, "type": "function", "function": {"name": name, "arguments": ""}}
        if request.model.startswith("gemini") and index == 0:
            opening["extra_content"] = {"google": {"thought_signature": f"signed-{id}"}}
        content.append(delta(tool_calls=[opening]))
        content += [
            delta(tool_calls=[{"index": index, "function": {"arguments": piece}}])
            for piece in _halves(arguments)
        ]
    finish = delta(_FINISH_REASONS.get(_stop_reason(reply), "stop"))
    return content, [finish, chunk(choices=[], usage=_openai_usage(reply)), "data: [DONE]\n\n"]


def _responses_items(reply: Reply) -> list[Json]:
    items: list[Json] = []
    if reply.thinking:
        items.append({"type": "reasoning", "summary": [], "encrypted_content": reply.thinking})
    if reply.text:
        items.append(
            {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": reply.text}]}
        )
    for id, name, arguments in _calls(reply):
        namespace, _, name = name.rpartition("/")  # Codex groups some tools: `mcp__moorage/session_status`.
        call = {"type": "function_call", "call_id": id, "name": name, "arguments": arguments}
        items.append(call | ({"namespace": namespace} if namespace else {}))
    return [{"id": f"item_{uuid.uuid4().hex[:20]}", **item} for item in items]


def _responses_message(request: Request, reply: Reply) -> Json:
    read = reply.input_tokens + reply.cached_tokens
    usage = {
        "input_tokens": read,
        "input_tokens_details": {"cached_tokens": reply.cached_tokens},
        "output_tokens": reply.output_tokens,
        "total_tokens": read + reply.output_tokens,
    }
    cut_by = {"max_tokens": "max_output_tokens", "refusal": "content_filter"}.get(_stop_reason(reply))
    return {
        "id": f"resp_{uuid.uuid4().hex[:20]}",
        "status": "incomplete" if cut_by else "completed",
        "incomplete_details": cut_by and {"reason": cut_by},
        "output": _responses_items(reply),
        "usage": usage,
    }


def _responses_events(request: Request, reply: Reply) -> tuple[list[str], list[str]]:
    response = _responses_message(request, reply)
    content = [_event("response.created", response={"id": response["id"]})]
    for item in response["output"]:
        if item["type"] == "message":
            content.append(_event("response.output_item.added", item=item | {"content": []}))
            content += [
                _event("response.output_text.delta", item_id=item["id"], delta=piece)
                for piece in _halves(reply.text)
            ]
        content.append(_event("response.output_item.done", item=item))
    return content, [_event(f"response.{response['status']}", response=response)]


def _from_gemini(request: Request) -> Request:
    """The request with the body of a chat request, so that the same scripts can read it."""
    model, _, method = request.path.rpartition("/")[2].partition(":")
    messages = []
    for content in request.body["contents"]:
        blocks = []
        for part in content["parts"]:
            if "functionResponse" in part:
                response = part["functionResponse"]["response"]
                output = response.get("output") or json.dumps(response)
                messages.append({"role": "tool", "content": output})
            else:
                blocks.append({"type": "text" if "text" in part else "other", **part})
        if blocks:
            role = "assistant" if content.get("role") == "model" else "user"
            messages.append({"role": role, "content": blocks})
    instructions = request.body.get("systemInstruction", {}).get("parts", [])
    groups = request.body.get("tools", [])
    body = {
        "model": model,
        "system": "\n".join(part["text"] for part in instructions),
        "messages": messages,
        "tools": [tool for group in groups for tool in group.get("functionDeclarations", [])],
        "stream": method == "streamGenerateContent",
    }
    return replace(request, body=body)


def _gemini_message(request: Request, reply: Reply) -> Json:
    parts: list[Json] = [{"text": reply.text}] if reply.text else []
    parts += [
        {"functionCall": {"id": id, "name": name, "args": json.loads(arguments)}}
        for id, name, arguments in _calls(reply)
    ]
    finish = {"max_tokens": "MAX_TOKENS", "refusal": "SAFETY"}.get(_stop_reason(reply), "STOP")
    return {
        "candidates": [{"content": {"role": "model", "parts": parts}, "finishReason": finish}],
        "usageMetadata": {
            "promptTokenCount": reply.input_tokens,
            "candidatesTokenCount": reply.output_tokens,
            "totalTokenCount": reply.input_tokens + reply.output_tokens,
        },
    }


def _gemini_events(request: Request, reply: Reply) -> tuple[list[str], list[str]]:
    ending = _gemini_message(request, reply)
    (candidate,) = ending["candidates"]
    content = {"candidates": [{"content": candidate["content"]}]}
    candidate["content"] = {"role": "model", "parts": [{"text": ""}]}
    return [f"data: {json.dumps(content)}\n\n"], [f"data: {json.dumps(ending)}\n\n"]


_FORMATS = {
    "/responses": (_responses_message, _responses_events),
    "/messages": (_anthropic_message, _anthropic_events),
    "/chat/completions": (_openai_message, _openai_events),
}
_ERROR_TYPES = {
    400: "invalid_request_error",
    401: "authentication_error",
    404: "not_found_error",
    429: "rate_limit_error",
    529: "overloaded_error",
}


class _Server(ThreadingHTTPServer):
    model: ScriptedModel
    request_queue_size = 64


class _Handler(BaseHTTPRequestHandler):
    server: _Server

    def log_message(self, format: str, *args: Any) -> None:
        """Stay out of the caller's output."""

    def do_GET(self) -> None:
        window, longest = self.server.model.limits
        if "/v1/models/" in self.path:
            self._json(
                200, {"id": self.path.rpartition("/")[2], "max_input_tokens": window, "max_tokens": longest}
            )
        else:
            self._error(fail(404, f"Nothing is served at {self.path}."))

    def do_POST(self) -> None:
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        request = Request(self.path.partition("?")[0], {k.lower(): v for k, v in self.headers.items()}, body)
        wire = next((pair for ending, pair in _FORMATS.items() if request.path.endswith(ending)), None)
        try:
            if wire and (refusal := provider_rules.refusal(request.path, body, *self.server.model.limits)):
                self.server.model.refusals.append(refusal)
                self._error(fail(400, refusal))
            elif wire:
                self._reply(request, *wire)
            elif request.path.endswith((":generateContent", ":streamGenerateContent")):
                self._reply(_from_gemini(request), _gemini_message, _gemini_events)
            elif request.path.endswith(":countTokens"):
                self._json(200, {"totalTokens": len(json.dumps(body)) // 4})
            elif request.path.endswith("/embeddings"):
                self._embeddings(request)
            elif request.path.endswith("/count_tokens"):
                self._json(200, {"input_tokens": len(json.dumps(body)) // 4})
            else:
                self._error(fail(404, f"Nothing is served at {request.path}."))
        except ConnectionError:
            pass  # The client hung up, as one that is stopped or times out does.

    def _reply(
        self,
        request: Request,
        whole: Callable[[Request, Reply], Json],
        events: Callable[[Request, Reply], tuple[list[str], list[str]]],
    ) -> None:
        reply = self.server.model.answer(request)
        if reply.status != 200:
            self._error(reply)
        elif request.body.get("stream"):
            content, ending = events(request, reply)
            self._head(200, "text/event-stream")
            self.wfile.write("".join(content).encode())
            if self._carries_on(reply):
                self.wfile.write("".join(ending).encode())
        elif self._carries_on(reply):
            self._json(200, whole(request, reply))

    def _carries_on(self, reply: Reply) -> bool:
        while reply.stall and not reply.stall.wait(0.02):
            if self.server.model.closed.is_set():
                return False
            if select.select([self.connection], [], [], 0)[0]:
                self.server.model.abandoned.append(reply)
                return False
        return not reply.cut

    def _embeddings(self, request: Request) -> None:
        self.server.model.embedding_requests.append(request)
        texts = request.body["input"]
        data = [
            {"object": "embedding", "index": index, "embedding": self.server.model.embed(text)}
            for index, text in enumerate([texts] if isinstance(texts, str) else texts)
        ]
        usage = {"prompt_tokens": len(data), "total_tokens": len(data)}
        self._json(200, {"object": "list", "model": request.model, "data": data, "usage": usage})

    def _error(self, reply: Reply) -> None:
        error = {"type": _ERROR_TYPES.get(reply.status, "api_error"), "message": reply.text}
        self._head(reply.status, "application/json", reply.retry_after_seconds)
        self.wfile.write(json.dumps({"type": "error", "error": error}).encode())

    def _json(self, status: int, body: Json) -> None:
        self._head(status, "application/json")
        self.wfile.write(json.dumps(body).encode())

    def _head(self, status: int, content_type: str, retry_after: float = 0) -> None:
        self.send_response(status)
        self.send_header("Content-Type", content_type)
        if retry_after:
            self.send_header("Retry-After-Ms", str(round(retry_after * 1000)))
        self.end_headers()
