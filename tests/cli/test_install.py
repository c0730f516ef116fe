import codecs
import json
import os
import tomllib
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from mcp import StdioServerParameters
from typer.testing import CliRunner

from mcp_server.base.errors import MoorageError
from mcp_server.cli.clients import known, splicing
from mcp_server.cli.clients.known import program
from mcp_server.cli.setup import app
from tests.support.clients import MOORAGE, Connection, moorage

FILES = {client.name: client.project_file for client in known.CLIENTS}


@pytest.fixture
def install(repo, monkeypatch):
    monkeypatch.chdir(repo)

    def run(*arguments):
        result = CliRunner().invoke(app, ["install", *arguments], catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return result.stdout

    return run


def write(path, data):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data if isinstance(data, bytes) else data.encode())
    return path


def entry(path, table="mcpServers"):
    return (tomllib if path.suffix == ".toml" else json).loads(path.read_text("utf-8-sig"))[table]["moorage"]


@pytest.mark.parametrize(
    ("client", "scope", "file", "table", "flags"),
    [
        ("claude-code", [], ".mcp.json", "mcpServers", ""),
        ("claude", ["--user"], "~/.claude.json", "mcpServers", ""),
        ("cursor", [], ".cursor/mcp.json", "mcpServers", "--root REPO --session cursor"),
        (
            "Cursor",
            ["--user"],
            "~/.cursor/mcp.json",
            "mcpServers",
            "--root ${workspaceFolder} --session cursor",
        ),
        ("codex", [], ".codex/config.toml", "mcp_servers", "--root REPO --session codex"),
        ("codex", ["--user"], "~/.codex/config.toml", "mcp_servers", "--session codex"),
        ("vs-code", [], ".vscode/mcp.json", "servers", "--root REPO --session vscode"),
        ("gemini-cli", ["--user"], "~/.gemini/settings.json", "mcpServers", "--session gemini"),
    ],
)
def test_each_client_gets_its_entry(install, repo, home, monkeypatch, client, scope, file, table, flags):
    (repo / "src").mkdir()
    monkeypatch.chdir(repo / "src")
    path = repo / os.path.expanduser(file)
    printed = install(client, *scope, "--print")
    assert not path.exists()
    assert f"Added Moorage to {path}" in install(client, *scope, "--no-hooks")
    assert path.read_text() == printed
    written = entry(path, table)
    assert [written["command"], *written["args"]] == [
        *program(),
        "serve",
        *flags.replace("REPO", str(repo)).split(),
    ]
    assert written["env"]["MOORAGE_HOME"] == str(home)
    assert not scope or path.stat().st_mode & 0o077 == 0

    before = path.stat().st_ino
    assert "up to date" in install(client, *scope, "--no-hooks")
    assert path.stat().st_ino == before
    assert "Removed" in install(client, *scope, "--uninstall")
    assert "moorage" not in path.read_text() if scope else not path.exists()
    assert "no entry" in install(client, *scope, "--uninstall")


def test_the_entry_works_from_any_folder_with_a_bare_environment_and_after_a_restart(repo, tmp_path, person):
    moorage("install", "cursor", cwd=repo)
    written = entry(repo / ".cursor/mcp.json")
    write(tmp_path / "mcp_server/__init__.py", "raise SystemExit('somebody else')")
    env = {"PATH": "/usr/bin:/bin", **written["env"]}
    client = Connection(StdioServerParameters(**{**written, "env": env}, cwd=tmp_path))
    try:
        status = client.call("session.status")
    finally:
        client.close()
    assert status["binding"]["root"] == str(repo)
    again = person.host.call(person.host.client(repo, key="cursor"), "session.status")
    assert again["sessionId"] == status["sessionId"]


JSON_FILE = '{\n    "z": 1.10,\n    "mcpServers": {\n        "别的": {"args": ["a", "\\u00e9"], "n": 1e400}\n    },\n    "a": []\n}\n'  # fmt: skip # noqa: E501
TOML_FILE = """\
# Mine.
model   = 'x'  # aligned

[mcp_servers.other]
command = "other"

# About profiles.
[profiles.fast]
model = "y"
"""
SAVED = {
    "plain": str.encode,
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "bom": lambda text: codecs.BOM_UTF8 + text.encode(),
    "tabs": lambda text: text.replace("    ", "\t").encode(),
}


@pytest.mark.parametrize("saved", SAVED)
@pytest.mark.parametrize(
    ("client", "text"),
    [
        ("cursor", JSON_FILE),
        ("codex", TOML_FILE),
        ("codex", "model = 'x'\n"),
        ("codex", "[a]\nb = 1\n# End.\n"),
    ],
)
def test_every_other_byte_survives_install_and_uninstall(install, repo, client, text, saved):
    original = SAVED[saved](text)
    path = write(repo / FILES[client], original)
    install(client)
    installed = path.read_bytes()
    remaining = iter(installed)
    assert all(byte in remaining for byte in original)
    assert installed.count(b"\r\n") == (installed.count(b"\n") if saved == "crlf" else 0)
    assert client == "codex" or SAVED[saved]('\n        "moorage": {\n            "command"')[3:] in installed
    assert (
        client != "codex"
        or "About" not in text
        or SAVED[saved]("# About profiles.\n[profiles")[3:] in installed
    )
    install(client, "--uninstall")
    assert path.read_bytes() == original


@pytest.mark.parametrize(
    "text",
    [
        'mcp_servers = { other = { command = "x" } }\n',
        'mcp_servers.other.command = "x"\nmodel = "y"\n',
        '[mcp_servers]\nother = { command = "x" }\n',
        '[mcp_servers.other]\ncommand = "x"\n[a]\nb = 1\n[mcp_servers.third]\ncommand = "y"',
        '[mcp_servers.other]\ncommand = "x"\n[mcp_servers.moorage]\ncommand = "old"\n[a]\n[mcp_servers.moorage.env]\nA = "1"\n',  # noqa: E501
    ],
)
def test_every_way_to_write_a_toml_table(install, repo, text):
    path = write(repo / FILES["codex"], text)
    install("codex")
    assert entry(path, "mcp_servers")["required"] is True
    install("codex", "--uninstall")
    expected = tomllib.loads(text)
    expected["mcp_servers"].pop("moorage", None)
    assert tomllib.loads(path.read_text()) == expected


def test_comments_in_and_after_our_toml_entry_stay(install, repo):
    rest = "# About profiles.\n[profiles.fast]\nmodel = 'y'\n"
    path = write(
        repo / FILES["codex"], f"a = 1\n\n[mcp_servers.moorage]\nrequired = false  # Mine.\n\n{rest}"
    )
    install("codex")
    assert "required = false  # Mine.\n" in path.read_text()
    assert path.read_text().endswith(rest)
    install("codex", "--uninstall")
    assert path.read_text() == f"a = 1\n\n{rest}"


def test_a_link_and_a_mode_are_kept(install, repo, tmp_path):
    target = write(tmp_path / "dotfiles/mcp.json", "{}")
    target.chmod(0o640)
    (repo / ".mcp.json").symlink_to(target)
    install("claude-code")
    assert (repo / ".mcp.json").is_symlink()
    assert target.stat().st_mode & 0o777 == 0o640
    assert entry(target)["type"] == "stdio"


def test_installing_again_mends_the_paths_and_keeps_what_a_person_added(install, repo, home):
    arguments = ["serve", "--root=/moved", "--allow", "low", "--session", "mine"]
    old = {"command": "/gone", "args": arguments, "env": {"A": "1"}, "disabled": True}
    path = write(repo / FILES["cursor"], json.dumps({"mcpServers": {"moorage": old}}))
    assert "Updated" in install("cursor", "--toolsets", "all")
    assert entry(path) == {
        "command": program()[0],
        "args": ["serve", "--root", str(repo), "--allow", "low", "--session", "mine", "--toolsets", "all"],
        "env": {"A": "1", "MOORAGE_HOME": str(home)},
        "disabled": True,
    }


def test_the_state_directory_is_named_only_when_the_shell_chose_it(install, tmp_path, monkeypatch):
    monkeypatch.delenv("MOORAGE_HOME")
    assert "MOORAGE_HOME" not in install("codex", "--print")
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))
    assert "MOORAGE_HOME" in install("codex", "--print")


@pytest.mark.parametrize(("client", "variable", "file"), [
    ("codex", "CODEX_HOME", "config.toml"), ("claude-code", "CLAUDE_CONFIG_DIR", ".claude.json"),
])  # fmt: skip
def test_a_clients_own_variable_moves_its_file(install, tmp_path, monkeypatch, client, variable, file):
    monkeypatch.setenv(variable, str(tmp_path / "elsewhere"))
    install(client, "--user")
    assert "moorage" in (tmp_path / "elsewhere" / file).read_text()


@pytest.mark.parametrize(
    ("client", "data", "cause"),
    [
        ("cursor", '{"mcpServers": {},,}', "not valid JSON"),
        ("cursor", "[" * 100_000, "not valid JSON"),
        ("cursor", "[]", "JSON object"),
        ("cursor", '{"mcpServers": []}', "does not map names"),
        ("cursor", '{"mcpServers": {"moorage": null}}', "does not map names"),
        ("cursor", '{"mcpServers": {"a": {}}, "mcpServers": {}}', "twice"),
        ("cursor", "{}".encode("utf-16"), "not UTF-8"),
        ("codex", "[mcp_servers\n", "not valid TOML"),
        ("codex", "[[mcp_servers]]\n", "does not map names"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_file_that_cannot_be_edited_is_left_alone_and_named(install, repo, client, data, cause):
    path = write(repo / FILES[client], data)
    before = path.read_bytes()
    with pytest.raises(MoorageError) as caught:
        install(client)
    assert str(path) in caught.value.message
    assert cause in caught.value.message
    assert path.read_bytes() == before
    assert os.listdir(path.parent) == [path.name]
    assert "serve" in install(client, "--print")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["emacs"], "no client"),
        (["cursor", "--toolsets", "nope"], "Unknown toolset"),
        (["cursor", "--print", "--uninstall"], "exclude"),
        (["cursor", "--root", "~"], "home folder"),
        (["cursor", "--root", "absent"], "does not exist"),
    ],
)
def test_bad_arguments_write_nothing(install, repo, arguments, cause):
    with pytest.raises(MoorageError, match=cause):
        install(*arguments)
    assert not (repo / ".cursor").exists()
    assert not (Path.home() / ".cursor").exists()


TEXT = st.text('ab"\\{}[],: \n别', max_size=4)
VALUES = st.recursive(
    st.none() | st.integers() | TEXT,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(TEXT, inner, max_size=2),
    max_leaves=4,
)
OBJECTS = st.dictionaries(TEXT, VALUES, max_size=2)


@given(OBJECTS, OBJECTS, OBJECTS, VALUES, st.sampled_from([None, 0, 2, "\t"]), st.booleans())
def test_splicing_is_exact_and_can_be_undone(before, servers, after, value, indent, ascii_only):
    data = {**before, "servers": servers, **after}
    text = json.dumps(data, indent=indent, ensure_ascii=ascii_only)
    spliced = splicing.put(splicing.put(text, ("servers", "ours"), 0), ("servers", "ours"), value)
    assert json.loads(spliced) == {**data, "servers": {**servers, "ours": value}}
    assert splicing.remove(spliced, ("servers", "ours")) == text
    for key in data:
        assert json.loads(splicing.remove(text, (key,))) == {k: v for k, v in data.items() if k != key}


def test_comments_and_trailing_commas_are_kept(install, repo):
    text = '{\r\n  // Mine.\r\n  "servers": {\r\n    "other": {"url": "http://x//y",}, /* too */\r\n  },\r\n}\r\n'
    path = write(repo / FILES["vscode"], text)
    install("vscode")
    edited = path.read_bytes().decode()
    assert "// Mine." in edited
    assert "/* too */" in edited
    assert set(json.loads(splicing.as_json(edited))["servers"]) == {"other", "moorage"}
    install("vscode", "--uninstall")
    assert path.read_bytes().decode() == text


def test_an_entry_has_one_transport_and_passes_on_what_commands_need(install, repo, monkeypatch, tmp_path):
    path = write(repo / FILES["codex"], '[mcp_servers.moorage]\nurl = "http://localhost:1"\n')
    install("codex")
    assert "url" not in entry(path, "mcp_servers")
    assert {"SSH_AUTH_SOCK", "JAVA_HOME", "https_proxy"} <= set(entry(path, "mcp_servers")["env_vars"])
    monkeypatch.setenv("SSH_AUTH_SOCK", "/run/agent")
    monkeypatch.setenv("GEMINI_CLI_HOME", str(tmp_path))
    install("gemini", "--user")
    assert entry(tmp_path / ".gemini/settings.json")["env"]["SSH_AUTH_SOCK"] == "$SSH_AUTH_SOCK"


def test_a_root_that_the_client_left_unresolved_is_the_current_folder(repo):
    arguments = [*MOORAGE[1:], "serve", "--root", "${workspaceFolder}"]
    caller = Connection(
        StdioServerParameters(command=MOORAGE[0], args=arguments, cwd=repo, env=dict(os.environ))
    )
    assert caller.call("session.status")["binding"]["root"] == str(repo)
    caller.close()
