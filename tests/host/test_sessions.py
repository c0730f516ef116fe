import shutil
import stat
from concurrent.futures import ThreadPoolExecutor

from tests.support.repos import commit, git, make_repo


def identity(caller):
    status = caller.call("session.status")
    return status["sessionId"], status["projectId"]


def test_nothing_is_stored_until_the_first_call(connect, home):
    caller = connect()
    assert caller.tools()
    assert not home.exists()
    caller.call("session.status")
    assert stat.S_IMODE(home.stat().st_mode) == 0o700


def test_a_key_is_one_session_from_anywhere_in_the_project(connect, repo, tmp_path):
    (repo / "sub").mkdir()
    (tmp_path / "link").symlink_to(repo)
    git(repo, "worktree", "add", "-q", "-b", "side", tmp_path / "side")
    callers = [
        connect(root, session="k") for root in (repo, repo / "sub", tmp_path / "link", tmp_path / "side") * 2
    ]
    with ThreadPoolExecutor(8) as pool:
        (one,) = set(pool.map(identity, callers))
    keyless = identity(connect())
    assert keyless[0] not in (one[0], identity(connect())[0])
    assert keyless[1] == one[1]
    assert set(identity(connect(make_repo(tmp_path / "other"), session="k"))).isdisjoint(one)


def test_a_plain_folder_works_and_keeps_its_project_when_it_gains_git(connect, tmp_path):
    folder = tmp_path / "plain"
    folder.mkdir()
    before = connect(folder, session="k")
    assert before.call("activity.start", command="pwd", waitSeconds=30)["tail"] == f"{folder}\n"
    assert before.call("workspace.list")["workspaces"][0]["source"] == "directory"
    make_repo(folder)
    assert identity(connect(folder, session="k")) == identity(before)
    assert [each["source"] for each in before.call("workspace.list")["workspaces"]] == ["git-primary"]


def test_a_submodule_is_a_project_of_its_own(connect, repo, tmp_path):
    git(
        repo, "-c", "protocol.file.allow=always", "submodule", "add", "-q", make_repo(tmp_path / "lib"), "lib"
    )
    commit(repo, {})
    git(repo / "lib", "worktree", "add", "-q", "-b", "side", tmp_path / "side")
    inside = connect(tmp_path / "side")
    assert inside.call("workspace.returnToPrimary")["binding"]["root"] == str(repo / "lib")
    assert identity(inside)[1] == identity(connect(repo / "lib"))[1] != identity(connect(repo))[1]


def test_another_repository_at_the_same_path_is_another_project(client, connect, repo):
    before = identity(client)
    shutil.rmtree(repo)
    make_repo(repo)
    assert client.refused("activity.start", command="true").code == "WORKSPACE_IDENTITY_CHANGED"
    assert client.call("session.status")["paused"]
    assert identity(connect(session="main"))[1] != before[1]


def test_a_root_that_does_not_exist_is_named_and_can_be_made(connect, tmp_path):
    caller = connect(tmp_path / "absent")
    assert "absent does not exist" in caller.refused("session.status").message
    (tmp_path / "absent").mkdir()
    assert caller.call("session.status")["binding"]["root"] == str(tmp_path / "absent")


def test_a_new_conversation_takes_over_a_detached_session_once_a_person_approves(connect, person):
    old = connect(session="old")
    activity = old.call("activity.start", command="sleep 600")["activity"]
    new, target = connect(session="new"), activity["ownerSessionId"]
    assert "attached" in new.refused("session.resume", sessionId=target).message
    old.close()
    request = new.refused("session.resume", sessionId=target).details["requestId"]
    person.call("approval.answer", requestId=request, approve=True)
    assert new.call("session.resume", sessionId=target)["activities"][0]["id"] == activity["id"]
    assert (
        new.call("activity.stop", activityId=activity["id"], waitSeconds=30)["activity"]["state"] == "stopped"
    )
    assert identity(connect(session="new"))[0] == target


def test_a_closed_session_is_over_and_its_client_must_look_before_acting(client, person):
    activity = client.call("activity.start", command="sleep 600")["activity"]
    assert person.refused("session.close", sessionId=activity["ownerSessionId"]).code == "ACTIVITIES_RUNNING"
    client.call("activity.stop", activityId=activity["id"], waitSeconds=30)
    person.call("session.close", sessionId=activity["ownerSessionId"])
    assert client.refused("activity.start", command="true").code == "STALE_BINDING"
    assert identity(client)[0] != activity["ownerSessionId"]
    assert person.call("activity.status", activityId=activity["id"])["activity"]["state"] == "stopped"


def test_a_replaced_plain_folder_is_not_adopted_even_if_its_inode_number_is_reused(connect, tmp_path):
    folder = tmp_path / "plain"
    folder.mkdir()
    caller = connect(folder)
    caller.call("session.status")
    folder.rmdir()
    folder.mkdir()
    assert caller.refused("activity.start", command="true").code == "WORKSPACE_IDENTITY_CHANGED"


def test_a_session_is_found_again_after_the_worktree_that_it_began_in_has_gone(connect, repo, tmp_path):
    git(repo, "worktree", "add", "-q", "-b", "side", tmp_path / "side")
    before = identity(connect(tmp_path / "side", session="k"))
    git(repo, "worktree", "remove", tmp_path / "side")
    status = connect(tmp_path / "side", session="k").call("session.status")
    assert (status["sessionId"], status["binding"]["root"]) == (before[0], str(repo))


def test_resuming_keeps_ones_own_activities_within_reach(connect):
    old = connect(session="old")
    target = identity(old)[0]
    old.close()
    new = connect(allow="high")
    mine = new.call("activity.start", command="sleep 600")["activity"]["id"]
    assert [each["id"] for each in new.call("session.resume", sessionId=target)["activities"]] == [mine]
