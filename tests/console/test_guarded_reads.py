"""A console that was started in an agent's shell reads no secret, and does nothing that is a person's."""

import pytest

from tests.console.test_promises import SECRET, guarded  # noqa: F401
from tests.console.test_send_back import pending_id, send_back, tree  # noqa: F401
from tests.support.repos import commit, git

# ruff: noqa: F811


def comment(person, tree, path, code="", text="Why?"):
    about = {"code": code, "isRemoved": False}
    person.call("review.comment", workspaceId=tree.id, path=path, line=1, text=text, about=about, hold=True)


def test_a_commented_line_of_a_file_of_secrets_is_withheld(guarded, person, tree):
    comment(person, tree, ".env", code="PIN=seven-3-nine")
    assert "seven-3-nine" in str(person.call("review.changes", workspaceId=tree.id))
    assert "seven-3-nine" not in str(guarded.call("review.changes", workspaceId=tree.id))


@pytest.mark.parametrize("field", ["code", "text"])
def test_a_comment_shows_no_secret(guarded, person, tree, field):
    comment(person, tree, "one.txt", **{field: f"use {SECRET}"})
    (tree.root / ".env").write_text(f"API_TOKEN={SECRET}\n")
    assert SECRET not in str(guarded.call("review.changes", workspaceId=tree.id))


@pytest.mark.parametrize("read", ["review.changes", "overview.landingPlan"])
def test_a_commits_subject_shows_no_secret(guarded, repo, tree, read):
    commit(tree.root, {"one.txt": "more\n"}, f"Rotate {SECRET}")
    (repo / ".env").write_text(f"API_TOKEN={SECRET}\n")
    shown = str(guarded.call(read, workspaceId=tree.id))
    assert "Rotate" in shown
    assert SECRET not in shown


def test_a_file_that_became_a_folder_shows_no_file_of_secrets_in_it(guarded, agent, repo, tree):
    commit(repo, {"conf": "old\n"})
    git(tree.root, "rebase", "main")
    git(tree.root, "rm", "conf")
    commit(tree.root, {"conf/.env": "PIN=seven-3-nine\n"})
    shown = str(guarded.call("review.lines", workspaceId=tree.id, path="conf"))
    assert "old" in shown
    assert "seven-3-nine" not in shown


def test_the_losses_of_a_file_that_became_a_folder_show_no_file_of_secrets(guarded, tree):
    git(tree.root, "rm", "one.txt")
    (tree.root / "one.txt").mkdir()
    (tree.root / "one.txt/.env").write_text("COLOUR=seven-3-nine\n")
    git(tree.root, "add", "-f", "one.txt/.env")
    assert "seven-3-nine" not in str(guarded.call("overview.losses", workspaceId=tree.id))


def test_the_losses_show_no_renamed_file_of_secrets(guarded, tree):
    commit(tree.root, {".env": "COLOUR=seven-3-nine\n"})
    git(tree.root, "mv", ".env", "settings.old")
    shown = str(guarded.call("overview.losses", workspaceId=tree.id))
    assert "settings.old" in shown
    assert "seven-3-nine" not in shown


def test_a_denial_shows_no_secret(guarded, agent, person, tree):
    (tree.root / ".env").write_text(f"API_TOKEN={SECRET}\n")
    comment(person, tree, "one.txt", text=f"Take out {SECRET}")
    request_id = send_back(person)["id"]
    assert SECRET not in str(guarded.call("overview.request", requestId=request_id))


def test_an_agent_reads_no_secret_in_a_denial(agent, person, tree):
    (tree.root / ".env").write_text(f"API_TOKEN={SECRET}\n")
    comment(person, tree, "one.txt", text=f"Take out {SECRET}")
    send_back(person)
    assert SECRET not in str(agent.call("session.status")["denials"])


def test_a_refused_declaration_shows_no_secret(guarded, agent, repo):
    (repo / ".env").write_text(f"API_TOKEN={SECRET}\n")
    (repo / ".moorage.toml").write_text(f'[services.web]\ncommand = "serve"\nneeds = ["{SECRET}"]\n')
    workspace_id = agent.call("session.status")["binding"]["workspaceId"]
    assert SECRET not in str(guarded.call("overview.services", workspaceId=workspace_id))


def test_only_a_person_sends_back_or_withdraws(guarded, agent, person, tree):
    (saved,) = person.call("review.changes", workspaceId=tree.id)["comments"]
    calls = {
        "review.sendBack": {"requestId": pending_id(person)},
        "review.withdraw": {"workspaceId": tree.id, "commentId": saved["id"]},
    }
    for caller in (guarded, agent):
        for name, arguments in calls.items():
            assert caller.refused(name, **arguments).code == "PERMISSION_DENIED"


def test_a_patch_withholds_a_file_of_secrets(guarded, person, tree):
    commit(tree.root, {".env": "PIN=seven-3-nine\n"})
    assert "seven-3-nine" in person.call("workspace.diff", workspaceId=tree.id, patch=True)["patch"]
    assert "seven-3-nine" not in str(guarded.call("workspace.diff", workspaceId=tree.id, patch=True))


def test_a_commented_line_is_stored_without_its_secret(host, person, tree):
    (tree.root / ".env").write_text(f"API_TOKEN={SECRET}\n")
    comment(person, tree, "one.txt", code=f"use {SECRET}")
    stored = host.db.one("SELECT code FROM commented_lines")["code"]
    assert stored.startswith("use ")
    assert SECRET not in stored
