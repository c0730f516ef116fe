"""The lists of commands, and `moorage` alone."""

import pytest
import typer

from mcp_server.cli import app, help_pages
from tests.support.clients import moorage
from tests.support.repos import git

TOP = typer.main.get_command(app.build())
GROUPS = [name for name, command in TOP.commands.items() if hasattr(command, "commands")]


def test_every_command_is_in_one_section():
    placed = [name for names in help_pages.SECTIONS.values() for name in names]
    assert sorted(placed) == sorted(name for name, command in TOP.commands.items() if not command.hidden)


def test_remove_suggests_cleanup():
    assert "Did you mean 'cleanup'?" in moorage("remove", "work", "--preserve", code=2).stderr


def test_only_words_that_are_no_command_get_a_suggestion():
    assert not help_pages.MEANT_BY.keys() & TOP.commands.keys()


def test_each_suggestion_is_a_command():
    assert set(help_pages.MEANT_BY.values()) <= TOP.commands.keys()


def test_the_days_commands_come_first():
    assert "\n\nEvery day:\n  status " in moorage("--help").stdout.partition("Set up:")[0]


@pytest.mark.parametrize("words", [[], *([name] for name in GROUPS)], ids=str)
def test_each_description_is_whole_at_80_columns(words):
    group = TOP.commands[words[0]] if words else TOP
    shown = moorage(*words, "--help", env={"COLUMNS": "80"}).stdout
    assert max(map(len, shown.splitlines())) <= 80
    for name, command in group.commands.items():
        if not command.hidden:
            sentence = " ".join(command.help.split()).partition(". ")[0]
            assert "".join([name, *sentence.split()]) in "".join(shown.split())


def test_alone_in_a_repository_it_is_status(repo):
    assert moorage(cwd=repo).stdout == moorage("status", cwd=repo).stdout


def test_alone_in_a_stray_folder_it_makes_no_state(tmp_path):
    state = tmp_path / "unused"
    shown = moorage(cwd=tmp_path, env={"MOORAGE_HOME": str(state)}, code=2).stderr
    assert "moorage --help" in shown
    assert not state.exists()


def test_alone_in_a_stray_folder_it_records_no_project(host, tmp_path):
    moorage(cwd=tmp_path, code=2)
    assert host.db.one("SELECT 1 FROM projects") is None


def test_a_repository_of_dotfiles_is_no_project(tmp_path):
    git(tmp_path, "init", "-q")
    assert "in no project" in moorage(cwd=tmp_path, env={"HOME": str(tmp_path)}, code=2).stderr


def test_alone_in_a_plain_folder_that_is_a_project_it_is_status(tmp_path):
    folder = tmp_path / "plain"
    folder.mkdir()
    moorage("status", cwd=folder)
    assert "BRANCH" in moorage(cwd=folder).stdout
