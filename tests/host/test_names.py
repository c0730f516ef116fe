"""A name stands for an id, and "" for an argument that was left out."""

import pytest

from tests.support.repos import commit, git


def switch(client, name):
    return client.call("workspace.switch", targetWorkspaceId=name)["workspace"]["id"]


def cleanup_arguments(client, name):
    version = client.call("workspace.inspectCleanup", workspaceId=name)["checkVersion"]
    return {"workspaceId": name, "checkVersion": version, "intent": "remove-worktree"}


def run(client, **arguments):
    return client.call("activity.start", command="echo hi", waitSeconds=30, **arguments)["activity"]["id"]


def test_a_branch_names_its_workspace(client, side):
    assert switch(client, "side") == side


def test_a_path_names_its_workspace(client, side, tmp_path):
    assert switch(client, f"{tmp_path}/side/") == side


def test_a_worktree_that_git_has_just_made_has_a_name(client, repo, tmp_path):
    git(repo, "worktree", "add", "-q", "-b", "fresh", tmp_path / "fresh")
    assert client.call("workspace.switch", targetWorkspaceId="fresh")["workspace"]["branch"] == "fresh"


def test_an_unknown_name_lists_the_candidates(client, side):
    assert f"{side} (side, " in client.refused("workspace.diff", workspaceId="sid").recovery


def test_a_folder_inside_a_workspace_does_not_name_it(client, repo):
    assert client.refused("workspace.diff", workspaceId=f"{repo}/gone").code == "NOT_FOUND"


def test_a_branch_in_two_worktrees_is_refused_with_both(client, side, repo, tmp_path):
    git(repo, "worktree", "add", "-q", "--force", tmp_path / "twin", "side")
    assert client.refused("workspace.diff", workspaceId="side").recovery.count("(side, ") == 2


def test_another_projects_path_is_refused_as_an_unknown_one_is(client, host, tmp_path):
    git(tmp_path, "init", "-q", "other")
    host.client(tmp_path / "other", key="other")
    known = client.refused("workspace.diff", workspaceId=f"{tmp_path}/other")
    unknown = client.refused("workspace.diff", workspaceId=f"{tmp_path}/none")
    assert (known.code, known.recovery) == (unknown.code, unknown.recovery)


def test_a_repeat_is_for_the_workspace_that_the_name_first_meant(client, side, repo, tmp_path):
    arguments = cleanup_arguments(client, "side")
    first = client.call("workspace.cleanup", operationId="once", **arguments)
    git(repo, "worktree", "add", "-q", tmp_path / "second", "side")
    assert client.call("workspace.cleanup", operationId="once", **arguments) == first
    assert (tmp_path / "second").exists()


def test_a_name_and_its_id_ask_for_the_same_approval(client, side):
    requests = {
        client.refused("workspace.cleanup", discard=True, **cleanup_arguments(client, name)).details[
            "requestId"
        ]
        for name in ("side", side)
    }
    assert len(requests) == 1


def test_a_removed_worktree_is_restored_by_its_branch(client, side):
    client.call("workspace.cleanup", **cleanup_arguments(client, "side"))
    assert client.call("workspace.restore", workspaceId="side")["workspace"]["id"] == side


def test_an_activitys_name_means_its_latest_run(client):
    run(client, name="hello")
    latest = run(client, name="hello")
    assert client.call("activity.status", activityId="hello")["activity"]["id"] == latest


def test_an_activitys_name_in_two_workspaces_is_refused_with_both(client, side):
    ids = [run(client, name="hello"), run(client, name="hello", workspaceId="side")]
    recovery = client.refused("activity.stop", activityId="hello").recovery
    assert [each for each in ids if each in recovery] == ids


def test_another_sessions_activity_has_no_name(client, connect):
    run(client, name="hello")
    assert connect(session="other").refused("activity.status", activityId="hello").code == "NOT_FOUND"


def test_empty_optional_arguments_are_absent(client):
    assert run(client, name="", cwd="", workspaceId="", readyPort="", environment="", operationId="")


def test_an_empty_required_argument_is_refused(client):
    assert client.refused("workspace.sync", workspaceId="").code == "NOT_FOUND"


@pytest.mark.parametrize("field", ["description", "acceptance"])
def test_empty_clears_where_that_is_its_meaning(connect, field):
    client = connect(toolsets="all")
    task = client.call("task.create", title="A task", **{field: "Old."})["task"]
    assert not client.call("task.update", taskId=task["id"], **{field: ""})["task"].get(field)


def test_an_empty_expected_head_lands_nothing(connect, side, repo, tmp_path):
    git(tmp_path / "side", "commit", "-q", "--allow-empty", "-m", "Unseen")
    refusal = connect(allow="high").refused("workspace.land", workspaceId="side", expectedHead="")
    assert "expectedHead is empty" in refusal.message


@pytest.mark.parametrize(
    ("operation", "limit", "others"),
    [
        ("workspace.undo", "paths", {"workspaceId": "side", "checkpointId": "any"}),
        ("activity.down", "services", {"reset": True}),
        ("agent.start", "toolsets", {"prompt": "Look."}),
        ("task.advance", "expectedVersion", {}),
        ("task.update", "was", {"taskId": "any"}),
        ("project.update", "was", {}),
        ("devloop.writeDoc", "expectedRev", {}),
    ],
)
def test_empty_does_not_lift_a_limit(connect, operation, limit, others):
    refusal = connect(toolsets="all").refused(operation, **{limit: ""}, **others)
    assert f"{limit} is empty" in refusal.message


def test_a_path_goes_up_from_where_its_link_leads(client, side, tmp_path):
    (tmp_path / "far/inner").mkdir(parents=True)
    (tmp_path / "link").symlink_to(tmp_path / "far/inner")
    assert client.refused("workspace.diff", workspaceId=f"{tmp_path}/link/../side").code == "NOT_FOUND"


def test_a_declared_service_is_stopped_by_its_name(client, host, repo):
    commit(
        repo,
        {".moorage.toml": 'services.web = { command = "exec python3 -m http.server $PORT -b 127.0.0.1" }'},
    )
    host.call(host.person(repo), "workspace.trust", {})
    (service,) = client.call("activity.up")["services"]
    assert client.call("activity.stop", activityId="web")["activity"]["id"] == service["activity"]["id"]


def test_a_refusal_says_that_the_name_is_a_neighbours(client, side):
    run(client, name="hello")
    switch(client, "side")
    refusal = client.refused("activity.stop", activityId="hello")
    assert refusal.message == "'hello' fits only another workspace's activity."


def test_a_name_does_not_reach_a_neighbours_activity(client, side):
    run(client, name="hello")
    switch(client, "side")
    assert client.refused("activity.stop", activityId="hello").code == "INVALID_ARGUMENT"
