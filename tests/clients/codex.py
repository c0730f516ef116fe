"""The real Codex CLI, and as much of the Responses API as it needs to follow a script."""

import json
import os
import subprocess
import threading
import uuid
from http.server import BaseHTTPRequestHandler, HTTPServer

NAMESPACE = "mcp__moorage"


def tool(operation, /, **arguments):
    """`result = yield from tool(...)`."""
    output = yield {
        "namespace": NAMESPACE,
        "name": operation.replace(".", "_"),
        "arguments": json.dumps(arguments),
    }
    text = output if isinstance(output, str) else "".join(part["text"] for part in output)
    assert "{" in text, text
    return json.JSONDecoder().raw_decode(text, text.index("{"))[0]


def shell(command):
    """`output = yield from shell(...)`."""
    return (
        yield {"name": "exec_command", "arguments": json.dumps({"cmd": command, "yield_time_ms": 30_000})}
    )


def run(folder, steps, *arguments):
    """One `codex exec`. `steps` yields function calls, and is sent each one's output. Returns the requests."""
    requests, ending = [], []

    def next_item(body):
        requests.append(body)
        outputs = [item["output"] for item in body["input"] if item.get("type") == "function_call_output"]
        try:
            call = steps.send(outputs[-1] if len(requests) > 1 else None)
            return {"type": "function_call", "call_id": f"call_{uuid.uuid4().hex}", **call}
        except Exception as end:
            ending.append(end)
        return {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Done."}]}

    class Handler(BaseHTTPRequestHandler):
        def log_message(self, *_):
            pass

        def do_POST(self):
            item = next_item(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(200)
            self.send_header("Content-Type", "text/event-stream")
            self.end_headers()
            for event in (
                {"type": "response.created", "response": {"id": "scripted"}},
                {"type": "response.output_item.done", "item": item},
                {"type": "response.completed", "response": {"id": "scripted"}},
            ):
                self.wfile.write(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n".encode())

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        settings = {
            "model": "scripted",
            "model_provider": "scripted",
            "model_providers.scripted.name": "scripted",
            "model_providers.scripted.base_url": f"http://127.0.0.1:{server.server_port}/v1",
            "model_providers.scripted.env_key": "SCRIPTED_KEY",
            # `codex exec` has nobody to ask about each tool.
            "mcp_servers.moorage.default_tools_approval_mode": "approve",
        }
        flags = [word for name, value in settings.items() for word in ("-c", f'{name}="{value}"')]
        done = subprocess.run(
            ["codex", "exec", *flags, *arguments, "Go on."],
            cwd=folder,
            env={**os.environ, "SCRIPTED_KEY": "dummy"},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=300,
        )
        server.shutdown()
    assert done.returncode == 0 and ending, done.stdout + done.stderr
    if not isinstance(ending[0], StopIteration):
        raise ending[0]
    return requests
