"""The plugin's skill names only what exists."""

import json
import re
from pathlib import Path

import typer

from mcp_server.cli import app

SKILL = (Path(__file__).parents[2] / "plugin/skills/moorage/SKILL.md").read_text()
QUOTED = set(re.findall(r"`([^`]+)`", SKILL))


def test_each_tool_is_one_that_the_plugins_server_offers(connect):
    named = {word for word in QUOTED if re.fullmatch(r"[a-z]+_\w+", word)}
    assert "workspace_land" in named
    assert named <= {tool.name for tool in connect().tools()}


def test_each_field_is_one_that_a_tool_has(connect):
    named = {word for word in QUOTED if word.isalpha()} - {"moorage", "recovery"}
    schemas = json.dumps([(tool.input_schema, tool.output_schema) for tool in connect().tools()])
    assert {word for word in named if f'"{word}":' not in schemas} == set()


def test_each_command_exists():
    named = {words.split()[1] for words in QUOTED if words.startswith("moorage ")}
    assert "approve" in named
    assert named <= typer.main.get_command(app.build()).commands.keys()
