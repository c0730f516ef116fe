"""The demo's model: a script on loopback, in as little of Anthropic's Messages API as its SDK accepts."""

import json
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from typing import Any

from mcp_server.cli.demo import shop

Json = dict[str, Any]


@contextmanager
def serving() -> Iterator[str]:
    """Gives the script's URL."""
    with ThreadingTCPServer(("127.0.0.1", 0), _Handler) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_address[1]}"
        finally:
            server.shutdown()


def _reply_to(request: Json) -> Json:
    """An attempt is two replies: one runs its command, and the next claims success."""
    if "tools" not in request:  # It is asked for lessons, and has none.
        return {"type": "text", "text": "[]"}
    first_message = json.dumps(request["messages"][0])
    agent = next(agent for agent in shop.AGENTS if agent.task in first_message)
    replies = sum(message["role"] == "assistant" for message in request["messages"])
    attempt, has_run = divmod(replies, 2)
    if has_run or attempt >= len(agent.attempts):
        return {"type": "text", "text": "It is done, and all the tests pass."}
    arguments = {"command": agent.attempts[attempt], "waitSeconds": 30}
    return {"type": "tool_use", "id": f"call_{attempt}", "name": "activity_start", "input": arguments}


def _events(body: bytes) -> str:
    """The whole reply comes in the stream's first event. A token is taken to be four bytes."""
    request = json.loads(body)
    block = _reply_to(request)
    message = {
        "id": "msg_demo",
        "type": "message",
        "role": "assistant",
        "model": request["model"],
        "content": [block],
        "stop_reason": "tool_use" if block["type"] == "tool_use" else "end_turn",
        "usage": {"input_tokens": len(body) // 4, "output_tokens": len(json.dumps(block)) // 4},
    }
    events: list[Json] = [{"type": "message_start", "message": message}, {"type": "message_stop"}]
    return "".join(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in events)


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, format: str, *args: Any) -> None:
        """Stay out of the demo's output."""

    def handle(self) -> None:
        with suppress(ConnectionError):  # An agent that is stopped hangs up.
            super().handle()

    def do_POST(self) -> None:
        events = _events(self.rfile.read(int(self.headers["Content-Length"])))
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        self.wfile.write(events.encode())
