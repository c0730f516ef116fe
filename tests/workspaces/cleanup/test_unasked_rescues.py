"""Rescues that nobody asked for: of build output, and of services' data."""

import json
from pathlib import Path

import pytest

from tests.support.clients import moorage
from tests.support.repos import commit
from tests.workspaces.worktrees import Worktree

FAR_AHEAD = "9000-01-01T00:00:00.000Z"


def rescue_of_output(agent, branch="work", **options):
    tree = Worktree.create(agent, branch, **options)
    tree.sh("mkdir build; echo mine > build/notes")
    return tree.clean()["rescue"]


def rewrite(rescue, **fields):
    path = Path(rescue["path"], "rescue.json")
    record = {**json.loads(path.read_text()), **fields}
    path.write_text(json.dumps({name: value for name, value in record.items() if value is not None}))


def listed_ids(person):
    return [rescue["id"] for rescue in person.call("rescue.list")["rescues"]]


def test_only_an_ephemeral_worktrees_rescue_expires(agent, person, monkeypatch):
    lasting = rescue_of_output(agent)
    rescue_of_output(agent, "job", ephemeral=True)
    monkeypatch.setattr("mcp_server.base.clock.now", lambda: FAR_AHEAD)
    assert listed_ids(person) == [lasting["id"]]


def test_a_rescue_that_was_stored_with_a_date_loses_it(agent, person):
    rescue = rescue_of_output(agent)
    rewrite(rescue, expiresAt="2020-01-31T00:00:00.000Z", unasked=None, folders=None)
    (listed,) = person.call("rescue.list")["rescues"]
    assert listed["unasked"]
    assert "expiresAt" not in Path(rescue["path"], "rescue.json").read_text()


def test_prune_shows_and_deletes_only_what_was_saved_unasked(agent, person):
    rescue_of_output(agent)
    kept = rescue_of_output(agent, "kept")
    person.call("rescue.keep", rescueId=kept["id"])
    preserved = Worktree.create(agent, "preserved")
    preserved.sh("mkdir build; echo 1 > build/a")
    preserved_id = preserved.clean(preserve=True)["rescue"]["id"]
    assert "build" in moorage("rescues", "--prune", "--yes").stdout
    assert set(listed_ids(person)) == {kept["id"], preserved_id}


def test_prune_deletes_nothing_unless_a_person_agrees(agent, person):
    rescue = rescue_of_output(agent)
    assert rescue["id"] in moorage("rescues", "--prune", code=1).stdout
    assert listed_ids(person) == [rescue["id"]]


@pytest.mark.parametrize(("size", "is_mentioned"), [(1_900_000_000, False), (2_200_000_000, True)])
def test_status_mentions_them_past_2_gb(agent, repo, size, is_mentioned):
    rewrite(rescue_of_output(agent), bytes=size)
    assert ("rescues --prune" in moorage("status", cwd=repo).stdout) == is_mentioned


def worktree_with_data(person, repo, folder):
    commit(
        repo, {".moorage.toml": f'check = "true"\n[services.db]\ncommand = "true"\ndata = ["{folder}/"]\n'}
    )
    person.call("workspace.trust")
    tree = Worktree.create(person, "work")
    commit(tree.root, {"work": "1"})
    tree.sh(f"mkdir -p {folder}/base; for n in $(seq 40); do echo $n > {folder}/base/$n; done")
    return tree


@pytest.mark.parametrize("folder", ["scratch/db", "not-ignored"])
def test_landing_with_cleanup_saves_a_services_data(person, repo, folder):
    tree = worktree_with_data(person, repo, folder)
    assert folder in moorage("land", "work", "--cleanup", cwd=repo).stdout
    tree.restore()
    assert tree.sh(f"cat {folder}/base/40") == "40"


@pytest.mark.parametrize("folder", ["scratch/db", "not-ignored"])
def test_a_services_data_is_named_as_one_folder(person, repo, folder):
    tree = worktree_with_data(person, repo, folder)
    tree.sh("git reset -q --hard main")
    assert tree.clean()["notes"][-1].endswith(f": {folder}.")


def test_data_is_saved_while_an_edit_to_the_settings_is_not_yet_trusted(person, repo):
    tree = worktree_with_data(person, repo, "scratch/db")
    tree.sh("git reset -q --hard main")
    (repo / ".moorage.toml").write_text('check = "false"\n')
    assert "rescue" in tree.clean()


def test_a_file_beside_a_services_data_still_blocks(person, repo):
    tree = worktree_with_data(person, repo, "scratch/db")
    tree.sh("git reset -q --hard main; echo mine > scratch/db.txt")
    assert [blocker["paths"] for blocker in tree.inspect()["blockers"]] == [["scratch/db.txt"]]


def test_data_that_is_too_big_to_save_blocks_as_one_folder(person, repo):
    tree = worktree_with_data(person, repo, "scratch/db")
    tree.sh("git reset -q --hard main; truncate -s 500000001 scratch/db/big")
    assert [blocker["paths"] for blocker in tree.inspect()["blockers"]] == [["scratch/db"]]
