"""A password in `.moorage.toml` stays out of the database."""

import pytest

from mcp_server.base.errors import MoorageError
from tests.support.repos import commit
from tests.workspaces.worktrees import Worktree

PASSWORD = "hunter2-x9-kq7"
URL = f"postgresql://app:{PASSWORD}@localhost/app"
IN_ENV = f'check = "true"\n[env]\nDATABASE_URL = "{URL}"'
IN_A_SERVICE = f'check = "true"\n[services.job]\ncommand = "true"\nonce = true\nenv.DATABASE_URL = "{URL}"'


def files_with_the_password(home):
    files = [file for file in home.rglob("*") if file.is_file()]
    return [file for file in files if PASSWORD.encode() in file.read_bytes()]


@pytest.mark.parametrize("text", [IN_ENV, IN_A_SERVICE])
def test_no_password_reaches_the_database(person, agent, declare, home, text):
    declare(text)
    person.call("workspace.init")
    tree = Worktree.create(agent, "work")
    commit(tree.root, {"work": "w\n"})
    if text == IN_A_SERVICE:
        agent.call("activity.up")
    assert person.call("workspace.land", workspaceId=tree.id)["landing"]["state"] == "landed"
    assert not [file for file in files_with_the_password(home) if file.name.startswith("moorage.db")]


def test_only_its_owner_can_read_the_trusted_text(declare, home):
    declare(IN_ENV)
    (file,) = files_with_the_password(home)
    assert file.stat().st_mode & 0o777 == 0o600


def test_a_person_is_shown_the_text_whole(person, declare):
    declare(IN_ENV)
    assert person.call("workspace.init")["text"] == IN_ENV


def test_a_trusted_text_of_a_newer_format_is_refused(agent, declare, home):
    declare(IN_ENV)
    (file,) = files_with_the_password(home)
    file.write_text('{"format": 2}')
    with pytest.raises(MoorageError, match="newer Moorage"):
        agent.call("activity.start", command="true")
