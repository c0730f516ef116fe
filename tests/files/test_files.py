import os
import re
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mcp_server.files import operations, searching, text
from mcp_server.host.grants import Grant
from mcp_server.host.records import journal, workspaces
from tests.support.clients import Direct
from tests.support.repos import commit, git, make_repo


@pytest.fixture
def me(host, repo):
    return Direct(host, host.client(repo))


def put(root, files):
    for name, data in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(data if isinstance(data, bytes) else data.encode())


def listed(me, **arguments):
    result = me.call("files.list", **arguments)
    entries = result["entries"]
    while cursor := result.get("nextCursor"):
        result = me.call("files.list", **arguments, cursor=cursor)
        entries += result["entries"]
    return {entry["path"]: entry for entry in entries}, result["truncated"]


def test_the_five_tools_through_a_client(client, repo):
    assert client.call("files.write", path="src/新.py", content="a = 1\nb = 2\n")["created"]
    assert client.call("files.edit", path=str(repo / "src/新.py"), old="2", new="3")["replacements"] == 1
    assert client.call("files.read", path="src/../src/新.py")["content"] == "a = 1\nb = 3\n"
    assert client.call("files.search", pattern=r"b = \d")["matches"] == [
        {"path": "src/新.py", "line": 2, "text": "b = 3"}
    ]
    assert client.call("files.list", path="src")["entries"] == [
        {"path": "src/新.py", "type": "file", "size": 12}
    ]


def test_nothing_outside_the_workspace_or_closed_within_it_is_touched(me, repo, tmp_path):
    put(tmp_path, {"outside/secret": "needle", "repo-sibling/secret": "needle"})
    put(repo, {".ssh/id": "needle", "deep/.AWS/credentials": "needle", ".git/note": "needle"})
    git(repo, "worktree", "add", "-q", "trees/other")
    put(repo, {"trees/other/secret": "needle"})
    links = {"out": "../outside", "leak": "../outside/secret", "dangling": "../outside/new", "data": ".git"}
    for name, target in links.items():
        (repo / name).symlink_to(target)
    for path in [
        *("../outside/secret", str(tmp_path / "outside/secret"), "../repo-sibling/secret"),
        *("out/secret", "out/../outside/secret", "leak", "dangling", "out/new/file"),
        *(".git/note", ".GIT/note", "data/note", "sub/.git", ".ssh/id", "deep/.AWS/credentials"),
        *("trees/other/secret", "trees/other/new"),
    ]:
        for tool, arguments in {
            "read": {},
            "write": {"content": "x"},
            "edit": {"old": "needle", "new": "x"},
            "list": {},
            "search": {"pattern": "needle"},
        }.items():
            assert me.refused(f"files.{tool}", path=path, **arguments).code == "PERMISSION_DENIED", (
                tool,
                path,
            )
    assert os.listdir(tmp_path / "outside") == ["secret"]
    assert me.call("files.search", pattern="needle")["matches"] == []
    entries, _ = listed(me, recursive=True, skipNoise=False)
    assert {path for path, entry in entries.items() if entry.get("pruned")} == {
        ".git",
        ".ssh",
        "deep/.AWS",
        "trees/other",
    }
    assert not any("secret" in path for path in entries)


def test_the_state_directory_is_closed_when_it_lies_in_the_workspace(host, tmp_path):
    inside = Direct(host, host.client(tmp_path))
    assert inside.refused("files.write", path="state/config.toml", content="").code == "PERMISSION_DENIED"


def test_a_submodule_and_a_worktree_under_dot_claude_are_ordinary_places(host, me, repo, tmp_path):
    git(
        repo, "-c", "protocol.file.allow=always", "submodule", "add", "-q", make_repo(tmp_path / "lib"), "lib"
    )
    assert me.call("files.edit", path="lib/README.md", old="Sample", new="Library")["replacements"] == 1
    git(repo, "worktree", "add", "-q", ".claude/worktrees/task")
    there = Direct(host, host.client(repo / ".claude/worktrees/task"))
    assert there.call("files.write", path="new.txt", content="x")["created"]


def test_configuration_can_be_read_but_not_written(me, repo):
    put(repo, {"shared/mcp.json": "{}"})
    (repo / ".mcp.json").symlink_to("shared/mcp.json")
    (repo / "innocent").symlink_to(".moorage.toml")
    for path in [
        *(
            ".moorage.toml",
            ".Moorage.TOML",
            "innocent",
            ".mcp.json",
            "shared/mcp.json",
            "app/.claude/settings.json",
        ),
        *(".cursor/mcp.json", ".vscode/mcp.json", ".codex/config.toml", ".gemini/settings.json"),
    ]:
        assert me.refused("files.write", path=path, content="x").code == "PERMISSION_DENIED", path
    assert me.call("files.read", path=".mcp.json")["content"] == "{}"
    assert me.call("files.write", path=".gitignore", content="x")["created"]


def test_a_grants_paths_apply_to_where_a_link_leads(host, me, repo):
    put(repo, {"src/a.py": "", "tests/test_a.py": "assert True"})
    (repo / "src/link.py").symlink_to("../tests/test_a.py")
    workspace = workspaces.get(host.db, me.call("files.list")["binding"]["workspaceId"])
    session = host.open_session(workspace, "agent", Grant("medium", paths=(("src/",),)))
    coder = Direct(host, host.worker(session.id))
    assert coder.call("files.write", path="src/b.py", content="")["created"]
    for path in ("tests/test_a.py", "src/../tests/test_a.py", "src/link.py"):
        assert coder.refused("files.edit", path=path, old="True", new="1").code == "PERMISSION_DENIED"
        assert coder.refused("files.write", path=path, content="").code == "PERMISSION_DENIED"
    assert coder.call("files.read", path="tests/test_a.py")["content"] == "assert True"


def test_changes_keep_line_ends_marks_modes_and_links(me, repo):
    put(repo, {"run.bat": "\ufeffone\r\ntwo\r\nthree\nfour\r\n"})
    (repo / "run.bat").chmod(0o751)
    (repo / "alias").symlink_to("run.bat")
    me.call("files.edit", path="alias", old="one\ntwo", new="1\n1.5\n2")
    assert (repo / "run.bat").read_bytes().decode() == "\ufeff1\r\n1.5\r\n2\r\nthree\nfour\r\n"
    me.call("files.write", path="alias", content="a\nb\n")
    assert (repo / "run.bat").read_bytes().decode() == "\ufeffa\r\nb\r\n"
    assert (repo / "run.bat").stat().st_mode & 0o777 == 0o751
    assert (repo / "alias").is_symlink()
    assert sorted(os.listdir(repo)) == [".git", "README.md", "alias", "run.bat"]


@given(st.lists(st.sampled_from(["a", "b", "\n", "\r\n"]), min_size=1), st.data())
def test_an_edit_changes_only_what_it_matched(parts, data):
    start = data.draw(st.integers(0, len(parts) - 1))
    old = "".join(parts[start : start + data.draw(st.integers(1, 4))]).replace("\r\n", "\n")
    after, count = text.edited("".join(parts).encode(), "f", old, "X", everywhere=True)
    assert (after.decode(), count) == re.subn(old.replace("\n", "\r?\n"), "X", "".join(parts))


def test_bad_input_is_explained_and_changes_nothing(me, repo):
    put(repo, {"twice": "x x", "latin": b"caf\xe9", "wide": "a".encode("utf-16"), "many": "a" * 10_000})
    os.mkfifo(repo / "pipe")
    (repo / "loop").symlink_to("loop")
    with open(repo / "huge", "wb") as file:
        file.truncate(text.MAX_FILE_BYTES + 1)
    for tool, arguments, cause in [
        ("edit", {"path": "twice", "old": "x", "new": "y"}, "2 times"),
        ("edit", {"path": "twice", "old": "z", "new": "y"}, "does not hold"),
        ("edit", {"path": "absent", "old": "z", "new": "y"}, "There is no absent"),
        ("edit", {"path": "latin", "old": "caf", "new": "y"}, "not UTF-8"),
        ("edit", {"path": "many", "old": "a", "new": "b" * 10_000, "replaceAll": True}, "16 MiB"),
        ("read", {"path": "wide"}, "not UTF-8"),
        ("read", {"path": "pipe"}, "a pipe"),
        ("read", {"path": "huge"}, "16 MiB"),
        ("read", {"path": "loop"}, "symbolic links"),
        ("write", {"path": ".", "content": ""}, "a folder"),
        ("write", {"path": "twice/under", "content": ""}, "twice/under"),
        ("write", {"path": "n" * 300, "content": ""}, "too long"),
        ("list", {"path": "twice"}, "Not a directory"),
        ("search", {"pattern": "("}, "not a valid regular expression"),
        ("search", {"pattern": "a", "path": "absent"}, "There is no absent"),
    ]:
        error = me.refused(f"files.{tool}", **arguments)
        assert cause in error.message
        assert error.code != "INTERNAL", error.message
    assert (repo / "twice").read_text() == "x x"
    assert me.host.interrupted() == []


def test_edits_at_once_all_land(me, repo):
    put(repo, {"f": "".join(f"<{number}>" for number in range(12))})
    with ThreadPoolExecutor(6) as threads:
        list(threads.map(lambda n: me.call("files.edit", path="f", old=f"<{n}>", new="."), range(12)))
    assert (repo / "f").read_text() == "." * 12


@pytest.mark.parametrize("dying", [(operations, "write_atomic"), (journal, "succeed")])
def test_an_interrupted_edit_happens_once(me, repo, monkeypatch, dying):
    def die(*_):
        raise KeyboardInterrupt

    put(repo, {"f": "a"})
    edit = {"path": "f", "old": "a", "new": "ab", "operationId": "once"}
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(*dying, die)
        me.call("files.edit", **edit)
    assert me.call("files.edit", **edit)["bytes"] == 2
    assert (repo / "f").read_text() == "ab"


def test_a_long_file_is_read_in_pages_or_by_lines(me, repo):
    whole = "".join(f'line "{number}" 行\n' for number in range(5000))
    put(repo, {"long": whole})
    result = me.call("files.read", path="long")
    content = result["content"]
    while cursor := result.get("nextCursor"):
        result = me.call("files.read", path="long", cursor=cursor)
        content += result["content"]
    assert (content, result["totalLines"]) == (whole, 5000)
    assert me.call("files.read", path="long", startLine=3, lineCount=1)["content"] == 'line "2" 行\n'
    assert me.call("files.read", path="long", startLine=6000)["content"] == ""


def test_listings_prune_noise_and_stop_at_a_thousand(me, repo):
    put(repo, {f"node_modules/package/file-{number}.js": "" for number in range(1100)} | {"z/a/b.py": ""})
    entries, truncated = listed(me, recursive=True)
    assert list(entries) == [".git", "README.md", "node_modules", "z", "z/a", "z/a/b.py"]
    assert not truncated
    assert entries["node_modules"]["pruned"]
    assert list(listed(me, path="node_modules")[0]) == ["node_modules/package"]
    assert "z/a/b.py" not in listed(me, recursive=True, maxDepth=2)[0]
    entries, truncated = listed(me, recursive=True, skipNoise=False)
    assert len(entries) == 1000
    assert truncated


def test_search_filters_pages_and_shows_the_match_in_a_long_line(me, repo):
    put(
        repo,
        {"a.py": "\ufeffHit\r\nhit\r\n", "b.js": "x" * 9000 + "hit", "c.bin": "hit\0", "dist/d.py": "hit"},
    )

    def places(**arguments):
        return [(match["path"], match["line"]) for match in me.call("files.search", **arguments)["matches"]]

    assert places(pattern="^hit$", ignoreCase=True, glob="*.py") == [("a.py", 1), ("a.py", 2)]
    assert places(pattern="hit", path="dist") == [("dist/d.py", 1)]
    first = me.call("files.search", pattern="hit", limit=1)
    rest = me.call("files.search", pattern="hit", cursor=first["nextCursor"])
    assert [match["text"][-4:] for match in first["matches"] + rest["matches"]] == ["hit", "xhit"]


def test_a_pattern_that_never_ends_is_stopped(me, repo, monkeypatch):
    monkeypatch.setattr(searching, "PATIENCE_SECONDS", 1)
    put(repo, {"slow": "a" * 60 + "!"})
    assert me.refused("files.search", pattern="(a|aa)+$", path="slow").code == "LIMIT_EXCEEDED"


def test_files_of_credentials_are_neither_read_nor_searched(me, repo):
    names = [".netrc", ".claude/.credentials.json", ".docker/Config.json"]
    put(repo, dict.fromkeys([*names, ".docker/Dockerfile"], "needle"))
    assert {me.refused("files.read", path=name).code for name in names} == {"PERMISSION_DENIED"}
    assert [each["path"] for each in me.call("files.search", pattern="needle")["matches"]] == [
        ".docker/Dockerfile"
    ]


def test_what_a_configuration_link_leads_to_is_closed_in_any_case(me, repo):
    put(repo, {"shared/mcp.json": "{}"})
    (repo / ".mcp.json").symlink_to("shared/mcp.json")
    assert me.refused("files.write", path="Shared/MCP.json", content="").code == "PERMISSION_DENIED"


def test_a_search_does_not_quietly_find_nothing(me, repo):
    put(repo, {"a.ts": "x", "b.tsx": "x", "c.js": "x", "{d}.ts": "x", "wide.txt": "x".encode("utf-16")})
    for glob, paths in {"[ab].{ts,tsx}": ["a.ts", "b.tsx"], "{d}.*": ["{d}.ts"]}.items():
        assert [each["path"] for each in me.call("files.search", pattern="x", glob=glob)["matches"]] == paths
    assert me.refused("files.search", pattern="x", glob="{a,b}" * 500).code == "LIMIT_EXCEEDED"
    assert "not UTF-8" in me.refused("files.search", pattern="x", path="wide.txt").message


def test_a_folder_is_not_written_as_a_file(me, repo):
    assert "names a folder" in me.refused("files.write", path="new/", content="").message
    assert "is a file" in me.refused("files.write", path="README.md/x", content="").message
    assert not (repo / "new").exists()


def test_other_letter_case_does_not_pass_a_grants_exception(host, repo):
    caller = host.client(repo)
    caller.grant = Grant("medium", paths=(("*.py", "!tests/**", "!conftest.py"),))
    coder = Direct(host, caller)
    assert coder.call("files.write", path="App.py", content="")["created"]
    for path in ("Tests/test_a.py", "CONFTEST.py", ".GIT/a.py"):
        assert coder.refused("files.write", path=path, content="").code == "PERMISSION_DENIED"


def test_tracked_files_are_searched_whatever_their_folder_is_called(client, repo):
    commit(repo, {"src/build/plan.py": "needle\n"})
    assert [match["path"] for match in client.call("files.search", pattern="needle")["matches"]] == [
        "src/build/plan.py"
    ]


def test_a_search_matches_after_a_very_long_line(me, repo):
    (repo / "long.txt").write_text("x" * 200_000 + "\nweb listening\n")
    (match,) = me.call("files.search", pattern=r"\w+ listening")["matches"]
    assert match["line"] == 2
