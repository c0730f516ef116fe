import json
import os
import signal
import subprocess
from urllib.parse import quote, urlsplit

import psutil
import pytest

from mcp_server.base.errors import MoorageError
from mcp_server.console import server
from mcp_server.host.wire import MAX_CALL_BYTES
from tests.console.driving import fetch
from tests.support.clients import MOORAGE, Direct


@pytest.fixture
def request_id(host, repo):
    careful = Direct(host, host.client(repo, allow="low"))
    return careful.refused("activity.start", command="true").details["requestId"]


def approval(request_id):
    return json.dumps({"requestId": request_id, "approve": True})


def test_the_page_needs_the_token_and_never_passes_it_on(console):
    for query in (
        "",
        "?token=",
        "?token=wrong",
        f"?token={quote('令牌')}",
        f"?token={console.access.token}x",
    ):
        refused = console.get(f"/{query}")
        assert refused.status == 401
        assert "moorage console" in refused.text
        assert "<script" not in refused.text
    page = console.get(f"/?token={console.access.token}")
    assert page.status == 200
    assert console.access.token not in page.text
    assert page.headers["Set-Cookie"] is None
    assert page.headers["Referrer-Policy"] == "no-referrer"
    policy = page.headers["Content-Security-Policy"]
    assert "default-src 'none'" in policy
    assert "frame-ancestors 'none'" in policy
    assert "unsafe" not in policy


def test_only_its_own_page_with_the_token_can_call(console, me, request_id):
    port = console.access.port
    for status, headers in [
        (401, {"Authorization": ""}),
        (401, {"Authorization": "Bearer wrong", "Cookie": f"token={console.access.token}"}),
        (401, {"Authorization": f"Bearer {console.access.site_key('p-abcdef')}"}),
        (403, {"Host": f"rebound.example:{port}"}),
        (403, {"Host": f"127.0.0.1:{port + 1}"}),
        (403, {"Origin": f"http://127.0.0.1:{port + 1}"}),
        (403, {"Origin": "https://elsewhere.example"}),
        (403, {"Origin": "null"}),
    ]:
        refused = console.post("/api/approval.answer", approval(request_id), **headers)
        assert refused.status == status, headers
        assert refused.headers["Access-Control-Allow-Origin"] is None
    assert console.get(f"/api/approval.list?token={console.access.token}").status == 405
    assert console.get("/static/main.js", Host="rebound.example").status == 403
    assert console.get("/static/../access.py").status == 404
    assert len(me.call("approval.list")["approvals"]) == 1

    own = {"Host": f"localhost:{port}", "Origin": f"http://localhost:{port}"}
    answered = console.post("/api/approval.answer", approval(request_id), **own)
    assert answered.json["approval"]["state"] == "approved"


def test_bad_calls_get_errors_that_name_the_cause(console):
    for path, body, status, code, words in [
        ("overview.get", "{", 400, "INVALID_ARGUMENT", "not valid JSON"),
        ("overview.get", b"\xff\xfe\xfd", 400, "INVALID_ARGUMENT", "not valid JSON"),
        ("overview.get", "[" * 100_000, 400, "INVALID_ARGUMENT", "not valid JSON"),
        ("overview.get", '{"extra": 1}', 400, "INVALID_ARGUMENT", "extra"),
        ("overview.get", " " * (MAX_CALL_BYTES + 1), 413, "LIMIT_EXCEEDED", "limit"),
        ("nothing.here", "{}", 404, "NOT_FOUND", "nothing.here"),
        ("activity.start", '{"command": "true"}', 409, "INVALID_STATE", "needs a project"),
    ]:
        answer = console.post(f"/api/{path}", body)
        assert (answer.status, answer.json["error"]["code"]) == (status, code)
        assert words in answer.json["error"]["message"]


def test_a_call_with_a_root_leaves_no_session_open(console, host, repo):
    session_id = console.post(f"/api/session.status?root={quote(str(repo))}").json["sessionId"]
    session = host.call(host.person(), "overview.session", {"sessionId": session_id})["session"]
    assert session["closedAt"]
    assert not session["attached"]


def test_a_taken_port_is_named_but_the_usual_one_is_only_a_preference(monkeypatch):
    with server.listen(0) as taken:
        port = taken.getsockname()[1]
        with pytest.raises(MoorageError, match=f"Port {port} is in use"):
            server.listen(port)
        monkeypatch.setattr(server, "USUAL_PORT", port)
        with server.listen(None) as other:
            assert other.getsockname()[1] != port


def test_the_command_in_an_agents_shell_says_that_it_cannot_approve(me, request_id):
    process = subprocess.Popen(
        [*MOORAGE, "console", "--port", "0"],
        env={**os.environ, "CLAUDECODE": "1"},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    try:
        link = urlsplit(process.stdout.readline().strip())
        token = link.query.removeprefix("token=")
        bearer = {"Authorization": f"Bearer {token}"}
        assert fetch(link.port, "GET", f"/?{link.query}").status == 200
        sockets = psutil.Process(process.pid).net_connections()
        assert [each.laddr.ip for each in sockets if each.status == "LISTEN"] == ["127.0.0.1"]

        seen = fetch(link.port, "POST", "/api/overview.get", "{}", **bearer).json
        assert (seen["guard"], seen["approvals"][0]["id"]) == ("in an agent's shell", request_id)
        refused = fetch(link.port, "POST", "/api/approval.answer", approval(request_id), **bearer)
        assert refused.json["error"]["code"] == "PERMISSION_DENIED"
        assert len(me.call("approval.list")["approvals"]) == 1

        process.send_signal(signal.SIGINT)
        rest = process.stdout.read()
        assert process.wait(60) == 0
    finally:
        process.kill()
        process.communicate()
    assert "cannot approve" in rest
    assert token not in rest
    assert "Traceback" not in rest
