import os
from pathlib import Path

import pytest

from mcp_server.agents import skills
from mcp_server.base.errors import MoorageError


def put(root, files):
    for name, data in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(data if isinstance(data, bytes) else data.encode())


def skill(description, body="Do it."):
    return f"---\ndescription: {description}\n---\n{body}\n"


def test_skills_commands_and_plugins_are_each_found_once(client, repo):
    user = Path.home() / ".claude"
    put(
        repo / ".claude",
        {"skills/review/SKILL.md": skill("ours"), "commands/git/sync.md": "# Sync it\nSteps"},
    )
    put(
        user,
        {
            "skills/review/SKILL.md": skill("shadowed"),
            "skills/quiet/SKILL.md": "---\nname: hush\ndescription: mine\nuser_invocable: false\n---\nShh",
            "plugins/cache/market/pdf/1.0/skills/fill/SKILL.md": skill("old"),
            "plugins/cache/market/pdf/2.0/skills/fill/SKILL.md": skill("new"),
            "plugins/marketplaces/market/plugins/pdf/skills/fill/SKILL.md": skill("the clone"),
            "plugins/marketplaces/solo/.claude-plugin/plugin.json": '{"name": "lone"}',
            "plugins/marketplaces/solo/commands/fill.md": skill("a command"),
        },
    )
    os.utime(user / "plugins/cache/market/pdf/1.0", (0, 0))
    (user / "skills/linked").symlink_to(repo / ".claude/skills/review")
    found = client.call("skill.list")["skills"]
    assert [(each["name"], each["kind"], each["scope"], each["description"]) for each in found] == [
        ("git:sync", "command", "project", "Sync it"),
        ("hush", "skill", "user", "mine"),
        ("lone:fill", "command", "plugin", "a command"),
        ("pdf:fill", "skill", "plugin", "new"),
        ("review", "skill", "project", "ours"),
    ]
    assert [each["name"] for each in found if not each["userInvocable"]] == ["hush"]
    assert [each["name"] for each in client.call("skill.list", query="PDF")["skills"]] == ["pdf:fill"]
    assert skills.instructions(repo, os.environ, "/sync", "").endswith("Steps")
    with pytest.raises(MoorageError, match="lone:fill, pdf:fill"):
        skills.instructions(repo, os.environ, "fill", "")


def test_a_file_as_people_save_it_reads_the_same(repo):
    put(
        repo,
        {
            ".claude/skills/a/skill.MD": "\ufeff\r\n---\r\nDescription: Fix\r\n---\r\n\r\nFix\r\n$ARGUMENTS\r\n"
        },
    )
    (found,) = skills.discover(repo, os.environ)
    assert (found.description, found.problem) == ("Fix", None)
    assert skills.instructions(repo, os.environ, "A", r"bug \1").endswith("\n\nFix\nbug \\1")


def test_a_broken_file_is_named_and_the_rest_are_listed(repo):
    files = {
        "good": skill("fine"),
        "loose": "---\nargument-hint: [a] [b]\n---\nStill usable",
        "deep": f"---\na: {'[' * 2000}\n---\nStill usable",
        "open": "---\nname: x\nNo end",
        "wide": "text".encode("utf-16"),
        "empty": "",
        "huge": "x" * 300_000,
    }
    put(repo, {f".claude/commands/{name}.md": data for name, data in files.items()})
    found = skills.discover(repo, os.environ)
    assert {each.name for each in found if each.problem} == set(files) - {"good"}
    assert {each.name for each in found if each.body} == {"good", "loose", "deep"}
    with pytest.raises(MoorageError, match=r"wide\.md is not UTF-8"):
        skills.instructions(repo, os.environ, "wide", "")


def test_a_link_to_a_private_file_is_no_skill(client, repo, tmp_path):
    put(tmp_path, {"id_rsa": "private", "shared.md": "Shared steps"})
    (repo / ".claude/commands").mkdir(parents=True)
    (repo / ".claude/commands/leak.md").symlink_to(tmp_path / "id_rsa")
    (repo / ".claude/commands/ours.md").symlink_to(tmp_path / "shared.md")
    assert [each["description"] for each in client.call("skill.list")["skills"]] == ["", "Shared steps"]
    with pytest.raises(MoorageError, match="not Markdown"):
        skills.instructions(repo, os.environ, "leak", "")
