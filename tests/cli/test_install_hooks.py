"""The hooks that `moorage install` writes, and what `moorage doctor` says of them."""

import json
import subprocess
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mcp_server.cli import hook_events
from mcp_server.cli.clients import connections, hook_entries, known, splicing
from tests.cli.test_install import SAVED, VALUES, write
from tests.support.clients import moorage
from tests.support.repos import commit, git

FILES = {
    "claude-code": ".claude/settings.local.json",
    "codex": ".codex/hooks.json",
    "cursor": ".cursor/hooks.json",
    "gemini": ".gemini/settings.json",
}
USERS_FILES = {**FILES, "claude-code": ".claude/settings.json"}
each_client = pytest.mark.parametrize("client", FILES)

OWN_HOOKS = """\
{
    // Mine.
    "hooks": {
        "Stop": [
            {"hooks": [{"type": "command", "command": "say 别的"}]} // Last.
        ],
        "PreToolUse": [
            {"matcher": "Bash", "hooks": [{"type": "command", "command": "lint && moorage hook claude-code"}]},
        ],
        "SessionEnd": [{"hooks": [{"type": "command", "command": "it's"}]}]
    },
    "n": 1.10
}
"""


@pytest.fixture
def install(repo):
    return lambda *arguments: moorage("install", *arguments, cwd=repo).stdout


def events_in(path, client):
    return [handler.event for handler in hook_entries.handlers_in(path, hook_events.BY_CLIENT[client])]


def all_events(client):
    return list(hook_events.BY_CLIENT[client].events)


def findings(client, folder):
    return connections.check_hooks(known.named(client), folder)


@each_client
def test_a_project_gets_a_hook_for_each_event_in_a_file_that_git_ignores(install, repo, client):
    install(client)
    assert events_in(repo / FILES[client], client) == all_events(client)
    assert FILES[client] not in git(repo, "status", "--porcelain", "--untracked-files=all")


@each_client
def test_a_user_gets_them_in_a_private_file(install, client):
    install(client, "--user")
    path = Path.home() / USERS_FILES[client]
    assert events_in(path, client) == all_events(client)
    assert path.stat().st_mode & 0o077 == 0


@each_client
def test_a_second_install_changes_nothing(install, repo, client):
    install(client)
    files = [repo / FILES[client], repo / ".git/info/exclude"]
    before = [path.stat().st_ino for path in files]
    assert "are up to date" in install(client)
    assert [path.stat().st_ino for path in files] == before


@each_client
def test_no_hooks_writes_none(install, repo, client):
    install(client, "--no-hooks")
    assert events_in(repo / FILES[client], client) == []
    assert [finding.status for finding in findings(client, repo)] == ["note"]


@pytest.mark.parametrize("client", ["claude-code", "codex", "cursor"])
def test_uninstall_removes_a_file_that_held_only_our_hooks_and_its_exclusion(install, repo, client):
    exclude = write(repo / ".git/info/exclude", "mine\n")
    install(client)
    install(client, "--uninstall")
    assert not (repo / FILES[client]).exists()
    assert exclude.read_text() == "mine\n"


@pytest.mark.parametrize("saved", SAVED)
def test_a_persons_own_hooks_and_every_other_byte_survive(install, repo, saved):
    original = SAVED[saved](OWN_HOOKS)
    path = write(repo / FILES["claude-code"], original)
    install("claude-code")
    assert sorted(events_in(path, "claude-code")) == sorted(all_events("claude-code"))
    stop = json.loads(splicing.as_json(path.read_text("utf-8-sig")))["hooks"]["Stop"]
    assert stop[0]["hooks"][0]["command"] == "say 别的"
    install("claude-code", "--uninstall")
    assert path.read_bytes() == original


def test_a_handler_that_a_person_put_in_our_group_stays(install, repo):
    mine = {"type": "command", "command": "mine"}
    group = {"hooks": [{"type": "command", "command": "/gone/moorage hook codex"}, mine]}
    path = write(repo / FILES["codex"], json.dumps({"hooks": {"Stop": [group]}}))
    install("codex")
    assert events_in(path, "codex").count("Stop") == 1
    install("codex", "--uninstall")
    assert json.loads(path.read_text()) == {"hooks": {"Stop": [{"hooks": [mine]}]}}


def test_installing_again_mends_a_path_in_place_and_drops_an_old_event(install, repo):
    old = {"command": "/gone/moorage hook cursor"}
    hooks = {"stop": [old, {"command": "mine"}], "former": [old]}
    path = write(repo / FILES["cursor"], json.dumps({"version": 1, "hooks": hooks}))
    assert findings("cursor", repo)[0].status == "error"
    install("cursor")
    assert json.loads(path.read_text())["hooks"]["stop"][1] == {"command": "mine"}
    assert sorted(events_in(path, "cursor")) == sorted(all_events("cursor"))
    assert [finding.status for finding in findings("cursor", repo)] == ["ok"]


@each_client
def test_a_tracked_file_gets_no_hooks_and_the_users_own_does(install, repo, client):
    commit(repo, {FILES[client]: "{}\n"})
    assert "is tracked by git" in install(client)
    assert "hook" not in json.loads((repo / FILES[client]).read_text())
    users_file = Path.home() / USERS_FILES[client]
    assert events_in(users_file, client) == all_events(client)
    install(client, "--uninstall")
    assert events_in(users_file, client) == []


def test_a_file_that_gitignore_lets_in_gets_no_hooks(install, repo):
    commit(repo, {".gitignore": ".cursor/*\n!.cursor/hooks.json\n"})
    install("cursor")
    assert not (repo / FILES["cursor"]).exists()


def test_a_link_to_a_tracked_file_gets_no_hooks(install, repo):
    commit(repo, {"shared/hooks.json": "{}\n"})
    (repo / ".cursor").symlink_to("shared")
    install("cursor")
    assert (repo / "shared/hooks.json").read_text() == "{}\n"


def test_uninstalling_from_a_project_leaves_the_hooks_of_an_install_for_the_user(install, repo):
    commit(repo, {FILES["cursor"]: "{}\n"})
    install("cursor", "--user")
    install("cursor", "--uninstall")
    assert events_in(Path.home() / FILES["cursor"], "cursor") == all_events("cursor")


@each_client
def test_worktrees_from_before_and_after_have_the_hooks_and_can_be_removed(install, repo, client, person):
    before = person.call("workspace.createWorktree", branch="before")["workspace"]
    install(client)
    after = person.call("workspace.createWorktree", branch="after")["workspace"]
    for made in (before, after):
        root = Path(made["root"])
        assert [FILES[client] in finding.detail for finding in findings(client, root)] == [True]
        assert git(root, "status", "--porcelain") == ""
        moorage("cleanup", str(root), cwd=repo)
        assert not root.exists()


def test_uninstall_reaches_the_worktrees(install, repo, tmp_path):
    git(repo, "worktree", "add", "-q", tmp_path / "other")
    install("cursor")
    install("cursor", "--uninstall")
    assert not (tmp_path / "other" / FILES["cursor"]).exists()


@each_client
def test_uninstall_leaves_no_file_that_install_made(install, repo, client):
    install(client)
    install(client, "--uninstall")
    assert git(repo, "status", "--porcelain", "--ignored") == ""


def test_uninstall_gives_geminis_settings_back_in_every_checkout(install, repo, person):
    original = b'{\n  // Mine.\n  "ui": {"hideTips": true}\n}\n'
    path = write(repo / FILES["gemini"], original)
    install("gemini")
    root = Path(person.call("workspace.createWorktree", branch="other")["workspace"]["root"])
    install("gemini", "--uninstall")
    assert path.read_bytes() == original
    assert (root / FILES["gemini"]).read_bytes() == original
    moorage("cleanup", str(root), cwd=repo)
    assert not root.exists()


def test_uninstall_says_when_git_goes_on_ignoring_a_persons_file(install, repo, person):
    write(repo / FILES["gemini"], '{"ui": {}}')
    install("gemini")
    person.call("workspace.createWorktree", branch="other")
    assert "Git still ignores .gemini/settings.json" in install("gemini", "--uninstall")


def test_uninstall_leaves_a_worktrees_tracked_entry(install, repo, tmp_path):
    commit(repo, {".mcp.json": '{"mcpServers": {"moorage": {"command": "moorage"}}}'})
    git(repo, "worktree", "add", "-q", tmp_path / "other")
    install("claude-code", "--uninstall")
    assert git(tmp_path / "other", "status", "--porcelain") == ""


@each_client
def test_paths_reach_the_program_as_text(install, repo, tmp_path, monkeypatch, client):
    folder = tmp_path / """it's "a" $HOME `pwd` 别"""
    program = write(folder / "moorage", '#!/bin/sh\nprintf "%s|" "$MOORAGE_HOME" "$@"\n')
    program.chmod(0o755)
    monkeypatch.setattr(known, "program", lambda: [str(program)])
    monkeypatch.setenv("MOORAGE_HOME", str(folder))
    text = hook_entries.edited(repo / "absent.json", hook_events.BY_CLIENT[client])
    path = write(repo / "hooks.json", text)
    entry = hook_entries.handlers_in(path, hook_events.BY_CLIENT[client])[0].entry
    line = entry.get("hooks", [entry])[0]["command"]
    assert subprocess.check_output(line, shell=True, text=True) == f"{folder}|hook|{client}|"
    assert hook_entries.edited(path, hook_events.BY_CLIENT[client]) is None


@pytest.mark.parametrize(("client", "code"), [("gemini", 0), ("cursor", 127)])
def test_with_moorage_removed_a_hook_ends_in_a_way_that_blocks_nothing(client, code):
    entries = hook_entries.entries_for(
        hook_events.BY_CLIENT[client], hook_entries.Command(["/gone/moorage"], "")
    )
    entry = next(iter(entries.values()))
    line = entry.get("hooks", [entry])[0]["command"]
    assert subprocess.run(line, shell=True, capture_output=True).returncode == code


@pytest.mark.parametrize(
    "text", ['{"hooks": []}', '{"hooks": {"stop": {}}}', '{"hooks": {}, "hooks": {}}', "{,,"]
)
def test_a_file_that_cannot_take_hooks_is_left_alone_and_named(repo, text):
    path = write(repo / FILES["cursor"], text)
    done = moorage("install", "cursor", cwd=repo, code=None)
    assert done.returncode != 0
    assert str(path) in done.stderr
    assert "--no-hooks" in done.stderr
    assert path.read_text() == text


def test_codex_is_said_to_skip_hooks_that_are_not_trusted(install):
    assert "Codex skips 8 of the 8 hooks" in install("codex")


def test_a_setting_that_switches_all_hooks_off_is_named(install):
    write(Path.home() / ".claude/settings.json", '{"disableAllHooks": true}')
    assert "no hook runs, because of `disableAllHooks`" in install("claude-code")


@given(
    st.lists(VALUES, min_size=1, max_size=3),
    VALUES,
    st.sampled_from(["", ",", " // a, b\n", ", // a\n", " /* , */ ", "\n"]),
    st.sampled_from(["", "\n  "]),
)
def test_an_item_goes_last_in_an_array_and_comes_out_again(items, value, ending, lead):
    text = f'{{{lead}"a": {json.dumps(items)[:-1]}{ending}]}}'
    spliced = splicing.put(text, ["a", len(items)], value)
    assert json.loads(splicing.as_json(spliced)) == {"a": [*items, value]}
    assert splicing.remove(spliced, ["a", len(items)]).split() == text.split()


@pytest.mark.parametrize(
    ("arguments", "warns"), [(["gemini"], False), (["gemini", "--no-hooks"], True), (["claude-code"], True)]
)
def test_it_warns_of_commits_only_if_git_does_not_ignore_the_entry(install, arguments, warns):
    assert ("keep it out of commits" in install(*arguments)) == warns


def test_it_warns_of_commits_if_git_tracks_the_entry_despite_a_rule(install, repo):
    commit(repo, {".gemini/settings.json": "{}"})
    commit(repo, {".gitignore": ".gemini\n"})
    assert "keep it out of commits" in install("gemini")


@pytest.mark.parametrize(("installed", "removed"), [(["--user"], []), ([], ["--user"])])
def test_uninstalling_the_other_file_names_the_command_that_is_meant(install, installed, removed):
    install("codex", *installed)
    meant = " ".join(["moorage install codex", *installed, "--uninstall"])
    assert meant in install("codex", *removed, "--uninstall")


def test_uninstalling_the_only_entry_names_no_other(install):
    install("codex", "--user")
    assert "still starts" not in install("codex", "--user", "--uninstall")


@pytest.mark.parametrize("name", ["a", "b"])
def test_a_worktrees_faulty_file_is_named_and_keeps_no_other_from_being_uninstalled(install, repo, name):
    roots = {each: repo.with_name(each) for each in ("a", "b")}
    for root in roots.values():
        git(repo, "worktree", "add", str(root))
    install("codex")
    faulty = roots.pop(name) / FILES["codex"]
    faulty.write_text("{ half")
    assert str(faulty) in install("codex", "--uninstall")
    assert not any((root / FILES["codex"]).exists() for root in [repo, *roots.values()])


@pytest.fixture
def copied_settings(install, repo):
    """A worktree's copy of Claude Code's settings, with our hooks in it."""
    install("claude-code")
    git(repo, "worktree", "add", str(repo.with_name("idea")))
    copy = repo.with_name("idea") / FILES["claude-code"]
    copy.parent.mkdir()
    copy.write_text((repo / FILES["claude-code"]).read_text().replace("{", '{"model": "mine",', 1))
    return copy


def test_uninstall_reaches_a_worktrees_copy_of_claude_codes_settings(install, copied_settings):
    install("claude-code", "--uninstall")
    assert json.loads(copied_settings.read_text()) == {"model": "mine"}


def test_uninstall_does_not_offer_a_worktrees_copy_to_git(install, copied_settings):
    install("claude-code", "--uninstall")
    assert git(copied_settings.parents[1], "status", "--porcelain") == ""


def test_installing_again_mends_a_worktrees_copy_after_a_move(install, repo, copied_settings):
    copied_settings.write_text(copied_settings.read_text().replace(known.program()[0], "/gone/moorage"))
    install("claude-code")
    assert "/gone/" not in copied_settings.read_text()
