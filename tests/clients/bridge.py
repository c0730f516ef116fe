"""An HTTP front for `moorage serve`, since the conformance suite speaks only HTTP. Messages pass through unchanged."""

import json
import queue
import subprocess
import sys
import threading
import uuid
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from mcp.shared.inbound import ERROR_CODE_HTTP_STATUS

SESSION = "Mcp-Session-Id"


class StdioServer:
    """One `moorage serve`. Each line that it writes goes to the open request that the line belongs to."""

    def __init__(self, root):
        command = [sys.executable, "-m", "mcp_server", "serve", "--toolsets", "all"]
        self.process = subprocess.Popen(command, cwd=root, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self.lines_by_request = {}
        threading.Thread(target=self._distribute, daemon=True).start()

    def send(self, line):
        self.process.stdin.write(line + b"\n")
        self.process.stdin.flush()

    def ask(self, request_id, line):
        """The lines that belong to a request, of which the last is its reply."""
        lines = queue.Queue()
        self.lines_by_request[request_id] = lines
        self.send(line)
        while True:
            line = lines.get()
            yield line
            if "method" not in json.loads(line):
                return

    def _distribute(self):
        for line in self.process.stdout:
            message = json.loads(line)
            if "method" in message:
                meta = message.get("params", {}).get("_meta", {})
                latest = next(reversed(self.lines_by_request))
                request_id = meta.get("io.modelcontextprotocol/subscriptionId", latest)
            else:
                request_id = message["id"]
            self.lines_by_request[request_id].put(line.rstrip())

    def close(self):
        self.process.stdin.close()
        self.process.wait(60)


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        line = self.rfile.read(int(self.headers["Content-Length"]))
        message = json.loads(line)
        session = self.headers[SESSION]
        # A handshake gets a process of its own. Stateless requests, which introduce themselves in `_meta`, share one.
        if message.get("method") == "initialize" and "_meta" not in message["params"]:
            session = uuid.uuid4().hex
        server = self.server.process_for(session)
        if "id" in message and "method" in message:
            with suppress(ConnectionError):
                self._relay(server.ask(message["id"], line), session)
        else:
            server.send(line)
            self._begin(202, session)

    def _relay(self, lines, session):
        first = next(lines)
        message = json.loads(first)
        if "method" in message:
            self._begin(200, session, "text/event-stream")
            self.wfile.write(b"data: %s\n\n" % first)
            for line in lines:
                self.wfile.write(b"data: %s\n\n" % line)
            return
        status = 200
        if "error" in message and not session:
            status = ERROR_CODE_HTTP_STATUS.get(message["error"]["code"], 200)
        self._begin(status, session)
        self.wfile.write(first)

    def do_GET(self):
        self._begin(405)

    do_DELETE = do_GET

    def _begin(self, status, session=None, content_type="application/json"):
        self.send_response(status)
        self.send_header("Content-Type", content_type)
        if session:
            self.send_header(SESSION, session)
        self.end_headers()

    def log_message(self, *_):
        """Requests are not logged."""


class Bridge(ThreadingHTTPServer):
    def __init__(self, root):
        super().__init__(("127.0.0.1", 0), Handler)
        self.root = root
        self.processes = {}
        self._starting = threading.Lock()

    def process_for(self, session):
        with self._starting:
            if session not in self.processes:
                self.processes[session] = StdioServer(self.root)
            return self.processes[session]


@contextmanager
def bridged(root):
    """The URL at which a Moorage for the project at `root` answers."""
    with Bridge(root) as bridge:
        threading.Thread(target=bridge.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{bridge.server_port}/mcp"
        finally:
            bridge.shutdown()
            for process in bridge.processes.values():
                process.close()
