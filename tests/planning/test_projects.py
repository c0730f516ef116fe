import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from mcp_server.base.errors import MoorageError
from mcp_server.host.records import runs, sessions, workspaces
from mcp_server.planning.fields import EDITABLE
from mcp_server.planning.projects.store import Project
from tests.planning.steps import folder, project_ids, task, task_at
from tests.support.repos import git, make_repo


def create(caller, **fields):
    return caller.call("project.create", **fields)["project"]


def bind(caller, project, path):
    return caller.call("project.bind", projectId=project["id"], path=str(path))["project"]


def test_the_toolset_is_off_by_default_and_stays_small(connect):
    assert connect().refused("project.list").code == "NOT_FOUND"
    assert len(connect(toolsets="planning").tools()) == 21


def test_a_project_that_a_session_met_is_listed_and_can_be_edited(client, me, repo):
    met = client.call("project.get")["project"]
    assert (met["name"], met["path"], met["availability"]) == ("repo", str(repo), "available")
    assert project_ids(me) == [met["id"]]
    assert client.call("project.update", stage="paused")["project"] == {**met, "stage": "paused"}
    assert project_ids(me) == [met["id"]]


def test_every_editable_field_of_the_model_can_be_updated_and_no_other(agent, host):
    values = {"name": "Shop", "description": "Sells things", "stack": ["go"], "stage": "completed"}
    assert set(values) == {name for name, field in Project.model_fields.items() if EDITABLE in field.metadata}
    assert set(host.find("project.update").arguments.model_fields) == {*values, "project_id", "was"}
    assert agent().call("project.update", **values)["project"].items() >= values.items()
    for bad in ({"path": "/tmp"}, {"lifecycle": "trashed"}, {"stage": "active"}, {"name": "  "}, {}):
        assert agent().refused("project.update", **bad).code == "INVALID_ARGUMENT"
    assert agent().call("project.update", description="")["project"]["description"] == ""


def test_lifecycle_and_stage_are_separate_and_the_trash_keeps_tasks(me):
    project = create(me, name="Shop", stage="in_progress")
    task_id = task_at(me, "in_review", projectId=project["id"])
    for _ in range(2):
        trashed = me.call("project.trash", projectId=project["id"])["project"]
    assert (trashed["lifecycle"], trashed["stage"]) == ("trashed", "in_progress")
    assert (project_ids(me), project_ids(me, lifecycle="trashed")) == ([], [project["id"]])
    assert "trash" in me.refused("task.create", projectId=project["id"], title="More").message
    assert (
        "trash"
        in me.refused("task.advance", taskId=task_id, expectedStatus="in_review", to="testing").message
    )
    restored = me.call("project.trash", projectId=project["id"], restore=True)["project"]
    assert (restored["lifecycle"], restored["stage"]) == ("active", "in_progress")
    assert task(me, task_id)["status"] == "in_review"


def test_purge_needs_the_trash_and_a_person_and_leaves_files_and_history(agent, me, host, repo):
    client = agent()
    task_id = task_at(client, "in_progress")
    project_id = task(client, task_id)["projectId"]
    before = sorted(repo.rglob("*"))
    assert client.refused("project.purge", projectId=project_id).code == "INVALID_STATE"
    client.call("project.trash", projectId=project_id)
    asked = client.refused("project.purge", projectId=project_id)
    me.call("approval.answer", requestId=asked.details["requestId"], approve=True)
    assert client.call("project.purge", projectId=project_id)["tasksRemoved"] == 1
    assert project_ids(me) == project_ids(me, lifecycle="trashed") == []
    assert me.refused("task.get", taskId=task_id).code == "NOT_FOUND"
    assert sorted(repo.rglob("*")) == before
    assert sessions.get(host.db, client.caller.session_id).task_id is None
    assert client.call("task.list")["tasks"] == []
    assert create(me, path=str(repo))["id"] == project_id


def test_a_folder_is_bound_once_however_it_is_spelt(me, repo, tmp_path):
    project = create(me, path=str(repo))
    (tmp_path / "link").symlink_to(repo)
    git(repo, "worktree", "add", tmp_path / "side")
    other = create(me, name="Other")
    for spelling in (f"{repo}/", f"{repo}/../repo", tmp_path / "link", tmp_path / "side"):
        assert me.refused("project.create", path=str(spelling)).details == {"projectId": project["id"]}
        assert me.refused("project.bind", projectId=other["id"], path=str(spelling)).code == "INVALID_STATE"
    assert bind(me, project, repo) == project
    assert len(project_ids(me)) == 2


def test_of_many_racing_to_one_folder_one_wins(me, repo):
    def attempt(_):
        try:
            return create(me, path=str(repo))["id"]
        except MoorageError as error:
            assert error.code == "INVALID_STATE"

    with ThreadPoolExecutor(6) as pool:
        assert list(filter(None, pool.map(attempt, range(6)))) == project_ids(me)


def test_a_session_opened_in_a_bound_folder_joins_its_project(me, agent, tmp_path):
    project = bind(me, create(me, name="Notes"), folder(tmp_path / "文档 notes"))
    assert agent(tmp_path / "文档 notes").call("project.get")["project"] == project


def test_binding_to_a_folder_that_has_sessions_keeps_the_id_and_joins_the_tasks(me, agent, repo):
    client = agent()
    theirs = task_at(client, "in_progress")
    project = create(me, name="Shop")
    ours = task_at(me, "todo", projectId=project["id"])
    bound = bind(me, project, repo)
    assert project_ids(me) == [project["id"]] == [client.call("project.get")["project"]["id"]]
    assert [each["id"] for each in client.call("task.list")["tasks"]] == [theirs, ours]
    assert me.call("project.get", projectId=bound["hostProjectId"])["project"] == bound
    assert client.call("task.update", taskId=ours, claim=True)["task"]["workspace"]["root"] == str(repo)


@pytest.mark.parametrize("worktree", ["beside", "repo/.claude/worktrees/inside"])
def test_a_moved_repository_takes_its_workspaces_and_sessions_along(
    me, agent, host, repo, tmp_path, worktree
):
    git(repo, "worktree", "add", "-b", "side", tmp_path / worktree)
    (tmp_path / worktree / "draft.txt").write_text("only here")
    at_home, away = agent(), agent(tmp_path / worktree, "away")
    task_id = task_at(away, "in_progress")
    before = at_home.call("project.get")
    moved = repo.rename(tmp_path / "moved")
    assert me.call("project.get", projectId=before["project"]["id"])["project"]["availability"] == "missing"

    assert bind(me, before["project"], moved)["availability"] == "available"
    after = at_home.call("project.get")["binding"]
    assert after == {"workspaceId": before["binding"]["workspaceId"], "revision": 2, "root": str(moved)}
    assert [run.cwd for run in runs.of_session(host.db, at_home.caller.session_id)] == [str(repo), str(moved)]
    there = task(me, task_id)["workspace"]
    assert (there["root"], there["availability"]) == (
        str(tmp_path / worktree.replace("repo", "moved")),
        "available",
    )
    assert git(there["root"], "status", "--short") == "?? draft.txt"
    assert agent(moved, "new").call("project.get")["project"]["id"] == before["project"]["id"]


def test_a_repository_that_was_opened_after_its_move_becomes_one_project_again(me, agent, repo, tmp_path):
    project = create(me, path=str(repo), name="Shop")
    old = task_at(me, "todo", projectId=project["id"])
    side = agent(key="before").call("workspace.createWorktree", branch="side")["workspace"]["root"]
    client = agent(repo.rename(tmp_path / "moved"))
    client.call("project.update", stage="paused")
    new = task_at(client, "todo")
    assert bind(me, project, tmp_path / "moved")["name"] == "Shop"
    assert project_ids(me) == [project["id"]]
    assert {each["id"] for each in client.call("task.list")["tasks"]} == {old, new}
    assert git(side, "rev-parse", "--git-common-dir") == str(tmp_path / "moved/.git")


def test_relocating_takes_no_worktree_from_a_repository_that_now_has_the_old_place(me, agent, repo, tmp_path):
    git(repo, "worktree", "add", repo / "side")
    project = agent(repo / "side").call("project.get")["project"]
    moved = repo.rename(tmp_path / "moved")
    git(make_repo(repo), "worktree", "add", repo / "side")
    bind(me, project, moved)
    for root in (repo, moved):
        assert git(root / "side", "rev-parse", "--git-common-dir") == str(root / ".git")


@pytest.mark.parametrize("name", [" ", "n" * 250], ids=["blank", "long"])
def test_a_folder_with_an_odd_name_or_manifest_is_still_listed(me, tmp_path, name):
    project = create(me, path=str(folder(tmp_path / name, {"package.json": '{"description": "\\ud800"}'})))
    assert project_ids(me) == [project["id"]]
    assert project["description"] == "\ufffd"


def test_binding_to_a_copy_leaves_the_original_and_its_worktrees_alone(me, agent, host, repo, tmp_path):
    git(repo, "worktree", "add", tmp_path / "side")
    client = agent(tmp_path / "side")
    project = client.call("project.get")["project"]
    shutil.copytree(repo, tmp_path / "copy")
    assert bind(me, project, tmp_path / "copy")["path"] == str(tmp_path / "copy")
    assert git(tmp_path / "side", "rev-parse", "--git-common-dir") == str(repo / ".git")
    assert workspaces.primary(host.db, project["id"]).root == repo
    successor = create(me, path=str(repo))
    assert client.call("project.get")["project"]["id"] == successor["id"] != project["id"]


def test_a_lost_project_can_be_bound_to_a_fresh_clone(me, agent, repo, tmp_path):
    client = agent()
    project = client.call("project.get")["project"]
    fresh = make_repo(tmp_path / "fresh")
    shutil.rmtree(repo)
    assert bind(me, project, fresh)["hostProjectId"] == project["id"]
    assert client.call("project.get")["binding"]["root"] == str(fresh)


def test_a_missing_folder_or_a_file_is_refused(me, repo):
    assert "does not exist" in me.refused("project.create", path=str(repo / "absent")).message
    assert "is not a folder" in me.refused("project.create", path=str(repo / "README.md")).message
    assert "does not exist" in me.refused("project.create", path="/" + "x" * 4000).message
    assert "relative" in me.refused("project.create", path="repo").message
    assert me.refused("project.create").code == "INVALID_ARGUMENT"
    assert project_ids(me) == []


def test_a_client_sees_its_own_project_and_those_made_from_it(agent, me, configure, tmp_path):
    foreign = create(me, path=str(folder(tmp_path / "foreign")))
    secret = task_at(me, "todo", projectId=foreign["id"])
    client = agent()
    own, made = client.call("project.get")["project"], create(client, name="Spin-off")
    assert project_ids(agent(key="later")) == [own["id"], made["id"]]
    for operation in ("project.get", "project.trash", "project.purge", "task.list", "workflow.list"):
        assert client.refused(operation, projectId=foreign["id"]).code == "NOT_FOUND"
    assert client.refused("task.get", taskId=secret).code == "NOT_FOUND"
    configure("[planning]\nshare_projects = true")
    assert task(client, secret)["status"] == "todo"


def test_taking_another_projects_folder_needs_a_person(agent, tmp_path):
    elsewhere = folder(tmp_path / "elsewhere")
    task_at(agent(elsewhere), "todo")
    client = agent()
    made = create(client, name="Mine")
    assert (
        client.refused("project.bind", projectId=made["id"], path=str(elsewhere)).code == "APPROVAL_REQUIRED"
    )
    assert client.refused("project.create", path=str(elsewhere)).code == "APPROVAL_REQUIRED"
    assert client.refused("project.import", paths=[str(elsewhere)]).code == "APPROVAL_REQUIRED"
