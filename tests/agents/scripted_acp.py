"""A program that speaks the Agent Client Protocol, and does what the `script.json` in its argument's folder says.

The script has `turns`, each a list of steps, and options for the handshake. A step is a method of `Agent` with its
arguments. Every message that the program gets is added to `heard.jsonl`.
"""

import json
import os
import subprocess
import sys
import threading
from pathlib import Path

FOLDER = Path(sys.argv[1])
OPTIONS = [
    {"optionId": kind, "name": kind, "kind": kind} for kind in ("allow_always", "allow_once", "reject_once")
]


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}) + "\n", end="", flush=True)  # One write, for threads.


def receive():
    line = sys.stdin.readline()
    if not line:
        sys.exit()
    with (FOLDER / "heard.jsonl").open("a") as heard:
        heard.write(line)
    return json.loads(line)


def update(name, **fields):
    send(method="session/update", params={"sessionId": "one", "update": {"sessionUpdate": name, **fields}})


class Agent:
    """A step that returns something ends the turn with it."""

    calls = 0

    def answer(self, request):
        script = json.loads((FOLDER / "script.json").read_text())
        method = request["method"]
        self.server = request["params"].get("mcpServers") or getattr(self, "server", None)
        if method in script:
            return script[method]
        if method == "initialize":
            return {
                "result": {
                    "protocolVersion": 1,
                    "agentCapabilities": {"loadSession": script.get("loads", False)},
                }
            }
        if method == "session/load":
            self.say("A replay.")
        if method != "session/prompt":
            return {"result": {"sessionId": "one"}}
        steps = script["turns"].pop(0)
        (FOLDER / "script.json").write_text(json.dumps(script))
        for name, *arguments in steps:
            if ending := getattr(self, name)(*arguments):
                return ending
        return {"result": {"stopReason": "end_turn"}}

    def say(self, text):
        update("agent_message_chunk", content={"type": "text", "text": text})

    def tell(self, name, fields):
        update(name, **fields)

    def print(self, line):
        print(line, flush=True)

    def end(self, ending):
        return ending

    def run(self, command, asking=None):
        """`asking` is what it tells of the call when it asks. Without, it does not ask."""
        self.calls += 1
        call = {"toolCallId": f"call-{self.calls}", "title": command, "kind": "execute", **(asking or {})}
        if asking is not None:
            params = {"sessionId": "one", "toolCall": call, "options": OPTIONS}
            send(id="ask", method="session/request_permission", params=params)
            if receive().get("result", {}).get("outcome", {}).get("optionId") != "allow_once":
                update("tool_call_update", **call, status="failed")
                return
        update("tool_call", **call, status="in_progress")
        output = subprocess.run(command, shell=True, capture_output=True, text=True).stdout
        content = [{"type": "content", "content": {"type": "text", "text": output}}]
        update("tool_call_update", toolCallId=call["toolCallId"], status="completed", content=content)

    def use(self, tool, arguments):
        (server,) = self.server
        update("tool_call", toolCallId="mcp", title="A tool", status="in_progress")
        request = {"id": 1, "method": "tools/call", "params": {"name": tool, "arguments": arguments}}
        with subprocess.Popen([server["command"], *server["args"]], stdin=-1, stdout=-1, text=True) as relay:
            print(json.dumps(request), file=relay.stdin, flush=True)
            (FOLDER / "result.json").write_text(relay.stdout.readline())
        update("tool_call_update", toolCallId="mcp", status="completed")

    def wait(self):
        while receive().get("method") != "session/cancel":
            pass
        return {"result": {"stopReason": "cancelled"}}

    def hang(self):
        (FOLDER / "pid").write_text(str(os.getpid()))
        threading.Event().wait()

    def flood(self):
        while True:
            self.say("more " * 2000)

    def use_while_chatting(self, tool):
        """It gives up after 500 messages, and says whether the tool had answered by then."""
        using = threading.Thread(target=self.use, args=(tool, {}), daemon=True)
        using.start()
        for _ in range(500):
            using.join(0.01)
            if using.is_alive():
                self.tell("usage_update", {"used": 1, "size": 9})
        self.say("Unanswered." if using.is_alive() else "Answered.")

    def leave_a_child(self):
        """It shares the program's output, and ends when the program's input does."""
        subprocess.Popen([sys.executable, "-c", "import sys; sys.stdin.read()"])

    def die(self, words):
        sys.exit(words)


agent = Agent()
while True:
    message = receive()
    if "id" in message and "method" in message:
        send(id=message["id"], **agent.answer(message))
