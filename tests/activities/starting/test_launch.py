import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from mcp_server.activities.starting import admission
from tests.support.repos import git, make_repo


def test_a_live_name_is_started_once_even_at_once(client, start, stop):
    with ThreadPoolExecutor(6) as pool:
        started = list(pool.map(lambda _: start("sleep 600", name="dev"), range(6)))
    assert len({each["id"] for each in started}) == 1
    assert client.refused("activity.start", command="sleep 601", name="dev").code == "INVALID_STATE"
    stop(started[0])
    assert start("sleep 600", name="dev")["id"] != started[0]["id"]


def test_cwd_or_workspace_id_picks_a_workspace_without_moving_the_binding(client, finish, repo, tmp_path):
    other = tmp_path / "made by git"
    git(repo, "worktree", "add", "-q", "-b", "side", other)
    (other / "sub").mkdir()
    result = finish("pwd", cwd=str(other / "sub"))
    assert result["tail"] == f"{other}/sub\n"
    assert result["binding"]["root"] == str(repo)
    assert result["activity"]["workspaceId"] != result["binding"]["workspaceId"]
    assert finish("pwd", workspaceId=result["activity"]["workspaceId"], cwd="sub")["tail"] == f"{other}/sub\n"


@pytest.mark.parametrize("cwd", ["..", "/", "absent", "README.md", "link", "x" * 5000, "../elsewhere"])
def test_a_cwd_outside_the_project_is_refused(client, repo, tmp_path, cwd):
    (repo / "link").symlink_to(make_repo(tmp_path / "elsewhere"))
    assert client.refused("activity.start", command="true", cwd=cwd).code == "INVALID_ARGUMENT"
    assert client.call("activity.list")["activities"] == []


@pytest.mark.parametrize(
    "arguments",
    [
        {"command": " "},
        {"command": "x" * 70_000},
        {"command": "a\0b"},
        {"env": {"A=B": "c"}},
        {"env": {"A": "x" * 200_000}},
        {"readyUrl": "http://example.invalid/"},
        {"readyUrl": "file:///etc/hostname"},
        {"readyUrl": "http://localhost:$PORT/"},
        {"readyPattern": "("},
        {"waitSeconds": 301},
        {"kind": "agent"},
    ],
)
def test_bad_arguments_start_nothing(client, arguments):
    assert client.refused("activity.start", **{"command": "true", **arguments}).code == "INVALID_ARGUMENT"
    assert client.call("activity.list")["activities"] == []


def test_the_number_of_live_activities_is_limited(client, start, stop, monkeypatch):
    monkeypatch.setattr(admission, "MAX_LIVE_PER_SESSION", 2)
    first, _ = start("sleep 600"), start("sleep 600")
    assert client.refused("activity.start", command="true").code == "LIMIT_EXCEEDED"
    stop(first)
    assert start("sleep 600")["state"] == "running"


def test_a_worktree_does_not_run_the_primarys_environment(client, finish, repo, monkeypatch):
    (repo / ".venv/bin").mkdir(parents=True)
    monkeypatch.setenv("VIRTUAL_ENV", str(repo / ".venv"))
    monkeypatch.setenv("PATH", f"{repo}/.venv/bin", prepend=":")
    show = 'echo "$VIRTUAL_ENV $PATH"'
    assert finish(show)["tail"].startswith(f"{repo}/.venv {repo}/.venv/bin:")
    git(repo, "worktree", "add", "-q", "-b", "side", repo / "nested")
    assert str(repo) not in finish(show, cwd="nested")["tail"]


def test_keys_are_not_inherited_and_secrets_never_reach_the_disk(finish, monkeypatch, configure, home, host):
    configure('[activities]\npass_env = ["OPENAI_API_KEY"]\n[providers.own]\napi_key_env = "OWN_THING"\n')
    withheld = {
        "ANTHROPIC_API_KEY": "model-key-1",
        "CLAUDE_CODE_MESSAGING_TOKEN": "client-2",
        "OWN_THING": "own-key-3",
    }
    masked = {
        "OPENAI_API_KEY": "passed-key-4",
        "DB_PASSWORD": "hunter2-5",
        "DB_URL": "pg://me:url-pass-6@db/x",
    }
    for name, value in {**withheld, **masked}.items():
        monkeypatch.setenv(name, value)
    pattern = "|".join([*withheld, *masked, "MY_TOKEN"])
    result = finish(
        f"env | grep -E '^({pattern})=' | sort # given-token-7", env={"MY_TOKEN": "given-token-7"}
    )
    assert result["tail"] == "DB_PASSWORD=***\nDB_URL=pg://me:***@db/x\nMY_TOKEN=***\nOPENAI_API_KEY=***\n"
    stored = b"".join(path.read_bytes() for path in home.rglob("*") if path.is_file())
    for secret in (*withheld.values(), "passed-key-4", "hunter2-5", "url-pass-6", "given-token-7"):
        assert secret.encode() not in stored


def test_the_list_has_live_ones_first_over_all_pages(client, start, finish):
    live = [start("sleep 600")["id"] for _ in range(2)]
    done = [finish(f"exit {code}")["activity"]["id"] for code in (0, 1, 0)]
    seen, cursor = [], None
    while True:
        listed = client.call("activity.list", limit=2, cursor=cursor)
        seen += [each["id"] for each in listed["activities"]]
        if not (cursor := listed.get("nextCursor")):
            break
    assert seen == [*reversed(live), *reversed(done)]
    assert [each["id"] for each in client.call("activity.list", state="failed")["activities"]] == [done[1]]


def test_input_reaches_a_process_that_asked_for_it(client, start):
    activity = start("wc -c", stdin=True)
    for _ in range(3):
        client.call("activity.write", activityId=activity["id"], text="é" * 30_000)
    client.call("activity.write", activityId=activity["id"], close=True)
    assert client.call("activity.wait", activityId=activity["id"])["tail"].strip() == "180000"
    assert client.refused("activity.write", activityId=activity["id"], text="x").code == "INVALID_STATE"
    assert "stdin" in client.refused("activity.write", activityId=start("sleep 600")["id"], text="x").recovery


def test_a_shell_has_a_terminal_with_ctrl_c_and_end_of_input(client, start, printed):
    activity = start(f"{sys.executable} -I -S -q", kind="shell")

    def send(text, **more):
        client.call("activity.write", activityId=activity["id"], text=text, **more)

    printed(activity, ">>>")
    send("import os, time; print('tty', os.isatty(0), os.isatty(1), 6 * 7); time.sleep(600)\n")
    printed(activity, "^tty True True 42$")
    send("\x03")
    printed(activity, "KeyboardInterrupt")
    send("print('again', 1 + 1)\n")
    printed(activity, "^again 2")
    while client.call("activity.wait", activityId=activity["id"], waitSeconds=0.3)["timedOut"]:
        send("", close=True)  # A line editor drops an end of input that comes before its prompt.
    assert client.call("activity.status", activityId=activity["id"])["activity"]["state"] == "exited"


def test_an_interactive_shell_stops_without_waiting_out_the_grace(client, start, stop, printed):
    activity = start("bash --norc -i", kind="shell")
    client.call("activity.write", activityId=activity["id"], text="sleep 600 & echo up$((1+1))\n")
    printed(activity, "up2")
    assert stop(activity, graceSeconds=300)["state"] == "stopped"


def test_typed_input_is_not_kept_in_the_journal(client, start, home):
    client.call("activity.write", activityId=start("read password", stdin=True)["id"], text="open sesame\n")
    assert not any(b"open sesame" in path.read_bytes() for path in home.glob("moorage.db*"))


def test_a_secret_written_in_the_command_is_masked_everywhere(finish, home):
    result = finish("API_TOKEN=hunter2hunter2 printenv API_TOKEN", name="with hunter2hunter2")
    assert (result["tail"], result["activity"]["name"]) == ("***\n", "with ***")
    assert not any(b"hunter2" in path.read_bytes() for path in home.rglob("*") if path.is_file())


def test_a_long_line_reaches_a_terminal_whole(client, start):
    activity = start("wc -c", kind="shell")
    client.call("activity.write", activityId=activity["id"], text="x" * 10_000 + "\n", close=True)
    assert client.call("activity.wait", activityId=activity["id"])["tail"].endswith("10001\n")


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such a name")
def test_a_folder_whose_name_is_not_utf8_is_named(client, connect, repo):
    (folder := repo / "caf\udce9").mkdir()
    (repo / "link").symlink_to(folder)
    assert "not UTF-8" in client.refused("activity.start", command="true", cwd="link").message
    assert "not UTF-8" in connect(folder).refused("session.status").message
