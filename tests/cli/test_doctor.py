import json
import os
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from mcp_server.cli.clients import test_runners
from mcp_server.cli.clients.doctor import examine
from mcp_server.cli.clients.known import program
from tests.support.clients import moorage
from tests.support.repos import git, make_repo


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(content if isinstance(content, str) else json.dumps(content))


def troubles(folder):
    found = [each for each in examine(folder) if each.status in ("warning", "error")]
    assert all(each.fix for each in found)
    return found


def only_trouble(folder):
    (finding,) = troubles(folder)
    return f"{finding.status} {finding.check}: {finding.detail} -> {finding.fix}"


def test_a_fresh_set_up_is_sound_and_the_doctor_stores_nothing(repo, home):
    moorage("install", "cursor", cwd=repo)
    report = json.loads(moorage("doctor", "--json", cwd=repo).stdout)
    states = {each["check"]: each["status"] for each in report["checks"]}
    assert report["ok"]
    assert states.pop("providers") == "note"
    assert [states[name] for name in ("git", "project", "state", "settings", "cursor", "test runners")] == [
        "ok"
    ] * 6
    assert not home.exists()


def test_without_git_it_says_so_once_checks_the_rest_and_exits_1(repo):
    output = moorage("doctor", cwd=repo, env={"PATH": "/nowhere"}, code=1).stdout
    assert output.count("git is not on PATH") == 1
    assert "-> Install git" in output
    assert "providers" in output


def test_an_old_git(tmp_path, monkeypatch):
    write(tmp_path, {"bin/git": "#!/bin/sh\necho 'git version 2.9.5 (Apple Git-1)'\n"})
    (tmp_path / "bin/git").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path / 'bin'}:{os.environ['PATH']}")
    assert "error git: git version 2.9.5 (Apple Git-1) is too old" in only_trouble(tmp_path)


def test_a_repository_with_no_commit(tmp_path):
    assert "Make a first commit" in only_trouble(make_repo(tmp_path / "empty", {}))


def test_the_state_directory(repo, home, person):
    person.call("session.status")
    assert troubles(repo) == []
    home.chmod(0o755)
    assert f"chmod 700 {home}" in only_trouble(repo)
    home.chmod(0o700)
    with closing(sqlite3.connect(home / "moorage.db")) as db:
        db.execute("PRAGMA user_version = 999")
    assert "newer Moorage" in only_trouble(repo)


def test_a_damaged_database_is_left_as_it_is(repo, home):
    home.mkdir(0o700)
    (home / "moorage.db").write_text("not a database" * 100)
    assert "error state: The state database is damaged" in only_trouble(repo)
    assert (home / "moorage.db").read_text() == "not a database" * 100


def test_a_file_in_place_of_the_state_directory(repo, home):
    home.write_text("")
    assert f"{home} is not a folder" in troubles(repo)[0].detail


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("[knowledge\n", "error settings: "),
        ("[activities]\nmisspelt = 1\n", "activities.misspelt: unknown name"),
        ('[providers.main]\napi_key_env = "MY_KEY"\n', "warning providers: main needs $MY_KEY"),
        ('[providers.main]\napi_key = "sk-secret"\n', "error providers: "),
        ('[providers.main]\ntype = "openai"\nbase_url = "http://127.0.0.1:1"\n', "main names no model"),
    ],
)
def test_settings_and_providers(repo, home, configure, text, expected):
    configure(text)
    home.chmod(0o700)
    assert expected in only_trouble(repo)
    assert "sk-secret" not in only_trouble(repo)


def test_a_providers_key_is_never_shown(repo, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "a-dummy-key-of-some-length")
    (finding,) = (each for each in examine(repo) if each.check == "providers")
    assert finding.status == "ok"
    assert "dummy" not in str(finding)


def test_a_projects_settings(repo):
    write(repo, {".moorage.toml": "setpu = 'make'\n"})
    assert "setpu: unknown name" in only_trouble(repo)


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({"command": "/gone/moorage"}, "cannot be run. -> moorage install cursor"),
        ({"args": []}, "lack `serve`"),
        ({"args": ["serve", "--session", "a"]}, "no --root"),
        ({"args": ["serve", "--root", "${workspaceFolder}"]}, "no --session"),
        ({"args": ["serve", "--session", "a", "--root", "/gone"]}, "/gone, is not a folder"),
        ({"args": ["serve", "--session", "a", "--root", "~"]}, "is another project"),
        ({"args": ["serve", "--session", "a", "--root", ".", "--toolsets", "x"]}, "Unknown toolset"),
        ({"env": {}}, "does not pass on"),
        ({"env": {"MOORAGE_HOME": "/elsewhere"}}, "its state is in /elsewhere"),
        ({"disabled": True}, "switched off"),
    ],
)
def test_a_clients_entry(repo, home, change, expected):
    arguments = ["serve", "--root", str(repo), "--session", "a"]
    entry = {"command": program()[0], "args": arguments, "env": {"MOORAGE_HOME": str(home)}}
    write(repo, {".cursor/mcp.json": {"mcpServers": {"moorage": entry | change}}})
    assert expected in only_trouble(repo)


def test_a_clients_broken_file_is_named(repo):
    write(repo, {".mcp.json": "{"})
    assert f"{repo / '.mcp.json'} is not valid JSON" in only_trouble(repo)


def test_codex_must_trust_the_project(repo):
    moorage("install", "codex", "--no-hooks", cwd=repo)
    assert "until the project is trusted" in only_trouble(repo)
    write(Path.home(), {".codex/config.toml": f'[projects."{repo}"]\ntrust_level = "trusted"\n'})
    assert troubles(repo) == []


def test_the_plugin_needs_the_command_and_no_second_server(repo, monkeypatch):
    monkeypatch.setenv(
        "PATH", os.pathsep.join(p for p in os.get_exec_path() if not Path(p, "moorage").exists())
    )
    write(Path.home(), {".claude/settings.json": {"enabledPlugins": {"moorage@moorage": True}}})
    assert "neither on PATH" in only_trouble(repo)
    (Path.home() / ".local/bin").mkdir(parents=True)
    (Path.home() / ".local/bin/moorage").symlink_to(program()[0])
    assert troubles(repo) == []
    local = {"mcpServers": {"moorage": {"command": program()[0], "args": ["serve"]}}}
    write(Path.home(), {".claude.json": {"projects": {str(repo): local}}})
    assert "listed twice" in only_trouble(repo)
    write(repo, {".claude/settings.local.json": {"enabledPlugins": {"moorage@moorage": False}}})
    assert troubles(repo) == []


def test_only_worktrees_inside_the_project_are_a_concern(repo, tmp_path):
    write(repo, {"package.json": {"devDependencies": {"jest": "30"}}})
    git(repo, "worktree", "add", "-q", tmp_path / "beside")
    assert troubles(repo) == []
    for name in "ab":
        git(repo, "worktree", "add", "-q", repo / ".claude/worktrees" / name)
    assert '"<rootDir>/.claude/worktrees/" to modulePathIgnorePatterns' in only_trouble(tmp_path / "beside")


def test_it_warns_before_the_first_nested_worktree(repo):
    write(repo, {"tests/test_a.py": "", ".moorage.toml": 'worktree_directory = "trees"\n'})
    assert "pytest would also run the tests under trees" in only_trouble(repo)


VITEST = {"package.json": {"scripts": {"test": "vitest run"}}}


@pytest.mark.parametrize(
    ("files", "runner"),
    [
        ({"package.json": {"scripts": {"test": "mocha"}}, "vite.config.ts": ""}, None),
        ({"package.json": {"jest": {"testPathIgnorePatterns": ["/node_modules/"]}}}, "Jest"),
        ({"package.json": {"jest": {"modulePathIgnorePatterns": ["<rootDir>/.claude/"]}}}, None),
        ({"jest.config.js": "module.exports = { roots: ['<rootDir>/src'] }"}, None),
        ({"jest.config.js": "module.exports = { roots: ['<rootDir>'] }"}, "Jest"),
        ({"jest.config.ts": "export default {\n  // roots: ['src'],\n}"}, "Jest"),
        (VITEST, "Vitest"),
        (VITEST | {"vite.config.ts": "{ test: { include: ['src/**/*.test.ts'] } }"}, None),
        (VITEST | {"vitest.config.ts": "{ test: { include: ['**/*.test.ts'] } }"}, "Vitest"),
        (VITEST | {"vitest.config.ts": "{ test: { coverage: { include: ['src/**'] } } }"}, "Vitest"),
        (VITEST | {"vitest.config.ts": "{ test: { exclude: ['.claude/worktrees/**'] } }"}, None),
        ({"tests/test_a.py": ""}, None),
        ({"pytest.ini": "\ufeff[pytest]\r\nnorecursedirs = build\r\n"}, "pytest"),
        ({"setup.cfg": "[tool:pytest]\nnorecursedirs = build .claude/worktrees\n"}, None),
        ({"pyproject.toml": "[tool.pytest.ini_options]\nnorecursedirs = ['build']\n"}, "pytest"),
        ({"pyproject.toml": "[tool.pytest]\nnorecursedirs = ['build']\ntestpaths = ['tests']\n"}, None),
    ],
)
def test_which_runners_crawl(tmp_path, files, runner):
    write(tmp_path, files)
    found = [finding.detail.split()[0] for finding in test_runners.crawling(tmp_path, ".claude/worktrees")]
    assert found == ([runner] if runner else [])
