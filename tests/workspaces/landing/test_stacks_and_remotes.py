"""Children follow their parents, and branches their remotes, with no git typed."""

import http.server
import json
import shutil
import socket
import subprocess
import sys
import threading

import pytest

from mcp_server.base.errors import MoorageError
from mcp_server.host.records import workspaces
from mcp_server.vcs import refs
from mcp_server.workspaces import pull_request_records
from mcp_server.workspaces.changes import last_pushes
from tests.support.clients import Direct, moorage
from tests.support.forges import WAYS_TO_MERGE, PlainForge
from tests.support.repos import commit, git, lock_on_main
from tests.workspaces.faults import before_each_git, wrap_git
from tests.workspaces.landing.test_own_commits import changed_files, work_of
from tests.workspaces.worktrees import Worktree


@pytest.fixture
def forge(repo, tmp_path):
    return PlainForge(tmp_path, repo)


@pytest.fixture
def layer(agent):
    """A worktree with two commits that each rewrite one line. So any commit that is replayed twice conflicts."""

    def make(name, base="main", *, pushed=True):
        tree = Worktree.create(agent, name, baseRef=base)
        commit(tree.root, {"line": f"{name} begun\n"}, f"{name} 1")
        commit(tree.root, {"line": f"{name}\n"}, f"{name} 2")
        if pushed:
            push(tree)
        return tree

    return make


def push(tree):
    tree.sh("git push -q origin HEAD")


def sync(tree, **options):
    return tree.caller.call("workspace.sync", workspaceId=tree.id, **options)


def morning(repo, code=0):
    return moorage("sync", "--all", "--fetch", cwd=repo, code=code).stdout


def subjects(tree, base="main"):
    return tree.sh(f"git log --reverse --format=%s {base}..").splitlines()


def test_a_child_syncs_after_its_parent_has_resolved_a_conflict(repo, layer):
    parent = layer("a", pushed=False)
    child = layer("b", "a", pushed=False)
    commit(repo, {"line": "main\n"})
    sync(parent, resolve=True)
    parent.sh("echo 'a begun' > line")
    sync(parent)
    assert sync(child)["state"] == "synced"
    assert subjects(child, "a") == ["b 1", "b 2"]


@pytest.mark.parametrize("is_pushed", [False, True])
@pytest.mark.parametrize(
    "rewrite",
    ["echo x > more; git add more; git commit -q --amend -m A", "git reset -q --soft main; git commit -qm A"],
)
def test_a_child_follows_a_rewritten_parent(forge, layer, rewrite, is_pushed):
    parent = layer("a", pushed=is_pushed)
    child = layer("b", "a", pushed=is_pushed)
    parent.sh(f"{rewrite}; git push -qf origin HEAD")
    assert sync(child, fetch=True)["state"] == "synced"
    push(child)
    assert forge.requests_diff("b", "a") == ["-a", "+b"]


@pytest.mark.parametrize("is_pushed", [False, True])
@pytest.mark.parametrize("delete", [False, True])
@pytest.mark.parametrize("how", WAYS_TO_MERGE)
def test_a_child_follows_a_parent_that_a_forge_has_merged(forge, layer, how, delete, is_pushed):
    layer("a")
    child = layer("b", "a", pushed=is_pushed)
    forge.merge("a", how, delete=delete)
    result = sync(child, fetch=True)
    assert (result["state"], result["target"]) == ("synced", "main")
    push(child)
    assert forge.requests_diff("b") == ["-a", "+b"]
    assert work_of(child)["ahead"] == 2 + is_pushed


def test_a_pushed_child_does_not_meet_a_resolved_conflict_again(forge, layer):
    parent = layer("a")
    child = layer("b", "a")
    parent.sh("echo amended > line; git commit -qa --amend --no-edit")
    sync(child, resolve=True)
    child.sh("printf 'amended\\nb\\n' > line")
    sync(child)
    parent.sh("echo x > more; git add more; git commit -q --amend --no-edit")
    assert sync(child)["state"] == "synced"
    assert child.sh("cat line more") == "amended\nb\nx"


def test_a_parent_that_is_only_pushed_stays_the_target(forge, layer):
    layer("a")
    assert sync(layer("b", "a"), fetch=True)["target"] == "a"


def test_a_child_follows_although_its_squashed_parent_was_synced_first(forge, layer):
    parent = layer("a")
    child = layer("b", "a")
    forge.merge("a", "squash", delete=True)
    sync(parent, fetch=True)
    assert sync(child)["target"] == "main"


@pytest.mark.parametrize("delete", [False, True])
def test_a_child_follows_a_colleagues_squashed_branch(repo, forge, layer, delete):
    forge.push("theirs")
    forge.commit("theirs", {"line": "begun\n"})
    forge.commit("theirs", {"line": "theirs\n"})
    git(repo, "fetch", "-q")
    child = layer("b", "origin/theirs", pushed=False)
    forge.merge("theirs", "squash", delete=delete)
    assert sync(child, fetch=True)["target"] == "main"
    assert subjects(child) == ["b 1", "b 2"]


def test_a_child_follows_a_parent_that_was_squashed_with_a_reviewers_commit(forge, layer):
    parent = layer("a")
    child = layer("b", "a")
    commit(parent.root, {"notes": "mine\n"})
    push(parent)
    forge.commit("a", {"notes": "reviewed\n"})
    forge.merge("a", "squash")
    assert sync(child, fetch=True)["target"] == "main"
    assert work_of(parent)["delivered"]


def test_a_parent_deleted_unmerged_here_and_on_the_forge_becomes_the_childs_own(repo, forge, layer):
    layer("a").clean()
    child = layer("b", "a", pushed=False)
    git(repo, "branch", "-D", "a")
    forge.delete("a")
    forge.commit("main", {"other": "o\n"})
    assert sync(child, fetch=True)["target"] == "main"
    assert subjects(child)[:4] == ["a 1", "a 2", "b 1", "b 2"]
    assert child.sh("git diff main --shortstat") == "1 file changed, 1 insertion(+)"


def test_a_pushed_grandchild_has_no_false_conflict_with_a_rebased_parent(repo, forge, layer):
    layer("a")
    middle = layer("b", "a", pushed=False)
    top = layer("c", "b")
    forge.merge("a", "squash")
    sync(middle, fetch=True, strategy="rebase")
    assert sync(top)["state"] == "synced"
    assert top.sh("cat line") == "c"


@pytest.mark.parametrize("how", ["squash", "rebase"])
def test_two_levels_that_were_merged_overnight_are_both_delivered(repo, forge, layer, how):
    layer("a")
    layer("b", "a")
    top = layer("c", "b")
    forge.merge("a", how, delete=True)
    forge.check_out("b")
    git(forge.clone, "rebase", "-q", "--onto", "origin/main", "HEAD~2")
    forge.push("b", "--force")
    forge.merge("b", how, delete=True)
    assert sync(top, fetch=True)["target"] == "main"
    assert "b is delivered, and can go" in morning(repo)


def test_a_child_that_was_squashed_into_its_parent_is_delivered_with_that(repo, forge, layer):
    layer("a")
    child = layer("b", "a")
    forge.merge("b", "squash", into="a", delete=True)
    forge.commit("a", {"line": "last\n"})
    forge.merge("a", "squash")
    morning(repo)
    assert work_of(child)["delivered"]


def test_a_named_target_is_recorded(forge, layer, branch, child):
    branch("a")
    stacked = child("b", "a")
    sync(stacked, target="main")
    assert work_of(stacked)["target"] == "main"
    assert changed_files(stacked) == ["b"]


@pytest.mark.parametrize("how", WAYS_TO_MERGE)
def test_a_merged_worktree_is_delivered_though_main_has_changed_its_lines(repo, forge, layer, how):
    work = layer("a")
    forge.merge("a", how)
    forge.commit("main", {"line": "later\n"})
    git(repo, "fetch", "-q")
    seen = work_of(work)
    assert (seen["delivered"], seen["ahead"], seen["conflictsWith"]) == (True, 0, [])
    assert "delivered" in moorage("status", cwd=repo).stdout


def test_a_branch_that_holds_a_merge_is_delivered_by_a_forges_rebase(repo, forge, layer):
    work = layer("a")
    forge.commit("main", {"other": "o\n"})
    sync(work, fetch=True)
    push(work)
    forge.merge("a", "rebase")
    git(repo, "fetch", "-q")
    assert work_of(work)["delivered"]


def test_a_worktree_with_no_commit_is_not_delivered(repo, forge, tree):
    forge.commit("main", {"other": "o\n"})
    tree.sh("git pull -q origin main")
    assert "delivered" not in work_of(tree)


@pytest.mark.parametrize("afterwards", ["kept", "deleted", "pruned"])
def test_only_the_commits_made_after_a_squash_are_its_own(repo, forge, layer, afterwards):
    work = layer("a")
    work.sh("git branch -qu origin/a")
    forge.merge("a", "squash", delete=afterwards != "kept")
    commit(work.root, {"line": "afterwards\n"})
    if afterwards == "pruned":
        git(repo, "fetch", "-q", "--prune")
    assert sync(work, fetch=True)["state"] == "synced"
    push(work)
    assert forge.requests_diff("a") == ["-a", "+afterwards"]


def test_a_squash_with_edits_that_were_never_fetched_is_delivered_once_it_is_taken_in(repo, forge, layer):
    work = layer("a")
    forge.commit("a", {"line": "reviewed\n"})
    forge.merge("a", "squash", delete=True)
    sync(work, fetch=True, resolve=True)
    work.sh("echo reviewed > line")
    sync(work)
    assert "a is delivered, and can go" in morning(repo)


@pytest.mark.parametrize(
    ("page", "ref"), [("pull/7", "refs/pull/7/head"), ("-/merge_requests/7", "refs/merge-requests/7/head")]
)
def test_such_a_squash_is_known_by_the_head_of_its_request(host, repo, forge, layer, page, ref):
    parent = layer("a")
    child = layer("b", "a")
    commit(parent.root, {"notes": "mine\n"})
    push(parent)
    seen = pull_request_records.PullRequest(
        url=f"https://forge.invalid/team/shop/{page}", number=7, state="open", seen_at="2020-01-01T00:00:00Z"
    )
    pull_request_records.put(host.db, parent.id, "a", "origin", seen)
    git(forge.bare, "update-ref", ref, forge.commit("a", {"notes": "reviewed\n"}))
    forge.merge("a", "squash", delete=True)
    assert "a is delivered, and can go" in morning(repo)
    assert work_of(child)["target"] == "main"


@pytest.mark.parametrize("has_unpushed", [False, True])
def test_a_reviewers_push_is_taken_in(forge, layer, has_unpushed):
    work = layer("a")
    forge.commit("a", {"line": "reviewed\n"})
    if has_unpushed:
        commit(work.root, {"more": "m\n"})
    work.sh("echo unsaved > README.md")
    assert sync(work, fetch=True)["state"] == "synced"
    push(work)
    assert work.sh("cat line README.md") == "reviewed\nunsaved"
    assert work_of(work)["target"] == "main"


def test_a_reviewers_push_does_not_undo_an_amend(forge, layer):
    work = layer("a")
    work.sh("echo amended > line; git commit -qa --amend --no-edit")
    forge.commit("a", {"review": "r\n"})
    sync(work, fetch=True)
    push(work)
    assert forge.requests_diff("a") == ["+amended", "+r"]


@pytest.mark.parametrize("rewrite", ["git reset -q --hard HEAD~", "git commit -q --amend -m Reworded"])
def test_what_was_rewritten_here_does_not_come_back(forge, layer, rewrite):
    work = layer("a")
    head = work.sh(f"{rewrite}; git rev-parse HEAD")
    assert "were not taken in" in sync(work, fetch=True)["note"]
    assert work.sh("git rev-parse HEAD") == head


def test_a_branch_that_the_forge_has_rebased_is_followed(forge, layer):
    work = layer("a")
    forge.commit("main", {"other": "o\n"})
    forge.rebase("a")
    commit(work.root, {"line": "later\n"}, "a 3")
    sync(work, fetch=True)
    push(work)
    assert subjects(work) == ["a 1", "a 2", "a 3"]


def test_a_commit_that_somebody_forced_away_is_not_lost(forge, branch):
    work = branch("a")
    commit(work.root, {"second": "s\n"})
    push(work)
    forge.check_out("a")
    git(forge.clone, "reset", "-q", "--hard", "HEAD~")
    commit(forge.clone, {"theirs": "t\n"})
    forge.push("a", "--force")
    sync(work, fetch=True)
    assert changed_files(work) == ["a", "second", "theirs"]


@pytest.mark.parametrize("has_main_moved", [False, True])
def test_a_commit_that_its_author_has_amended_is_followed(repo, forge, layer, has_main_moved):
    work = layer("a")
    git(forge.clone, "config", "user.email", "reviewer@example.com")
    forge.commit("a", {"review": "first\n"})
    if has_main_moved:
        forge.commit("main", {"other": "o\n"})
    morning(repo)
    forge.check_out("a")
    (forge.clone / "review").write_text("second\n")
    git(forge.clone, "commit", "-qa", "--amend", "--no-edit")
    forge.push("a", "--force")
    morning(repo)
    assert work.sh("cat review") == "second"
    forge.merge("a", "squash", delete=True)
    assert "a is delivered, and can go" in morning(repo)


def amend_line(folder, text):
    (folder / "line").write_text(text)
    git(folder, "commit", "-qa", "--amend", "--no-edit")


def test_an_amend_in_another_clone_is_followed(forge, layer):
    work = layer("a")
    forge.check_out("a")
    amend_line(forge.clone, "better\n")
    forge.push("a", "--force")
    commit(work.root, {"later": "l\n"}, "a 3")
    sync(work, fetch=True)
    assert work.sh("cat line later") == "better\nl"
    assert subjects(work) == ["a 1", "a 2", "a 3"]


@pytest.mark.parametrize("is_amended_there", [False, True])
def test_an_amend_is_not_lost_to_a_clone_that_never_had_it(forge, layer, is_amended_there):
    work = layer("a")
    forge.check_out("a")
    amend_line(work.root, "mine\n")
    work.sh("git push -qf origin HEAD")
    if is_amended_there:
        amend_line(forge.clone, "stale\n")
    commit(forge.clone, {"theirs": "t\n"})
    forge.push("a", "--force")
    sync(work, fetch=True)
    assert work.sh("cat line") == "mine"


def test_a_commit_that_was_pushed_from_here_under_another_name_is_not_lost(forge, branch):
    work = branch("a")
    work.sh("echo s > second; git add second; git -c user.email=agent@example.com commit -qm Second")
    push(work)
    forge.check_out("a")
    git(forge.clone, "reset", "-q", "--hard", "HEAD~")
    commit(forge.clone, {"theirs": "t\n"})
    forge.push("a", "--force")
    sync(work, fetch=True)
    assert changed_files(work) == ["a", "second", "theirs"]


def test_a_cleanup_that_finds_nothing_merged_says_that_it_could_not_fetch(repo, forge, branch):
    branch("a")
    forge.bare.rename(forge.bare.with_name("away"))
    assert "origin could not be fetched" in moorage("cleanup", "--merged", "--fetch", cwd=repo).stderr


def test_a_strangers_branch_of_the_same_name_is_not_taken_in(forge, branch):
    work = branch("a")
    forge.push("a")
    forge.commit("a", {"theirs": "t\n"})
    assert "shares no commit" in sync(work, fetch=True)["note"]
    assert changed_files(work) == ["a"]


@pytest.mark.parametrize("own_edit", ["git commit -qam Mine", "git commit -qa --amend --no-edit"])
def test_the_advice_for_a_conflict_with_a_reviewer_works(forge, layer, own_edit):
    work = layer("a")
    forge.commit("a", {"line": "reviewed\n"})
    work.sh(f"echo mine > line; {own_edit}")
    assert "--fetch --resolve" in moorage("sync", "--fetch", cwd=work.root, code=1).stdout
    moorage("sync", "--fetch", "--resolve", cwd=work.root, code=1)
    work.sh("echo both > line")
    moorage("sync", cwd=work.root)
    push(work)
    assert forge.requests_diff("a") == ["+both"]
    assert work_of(work)["target"] == "main"


def test_a_conflict_with_the_target_says_that_the_push_was_taken_in(forge, layer):
    work = layer("a")
    forge.commit("a", {"review": "r\n"})
    forge.commit("main", {"line": "theirs\n"})
    assert "were taken in. Nothing else was changed." in sync(work, fetch=True)["note"]


def test_main_is_brought_up_around_unsaved_edits(repo, forge, tree):
    tip = forge.commit("main", {"other": "o\n"})
    (repo / "README.md").write_text("unsaved\n")
    sync(tree, fetch=True)
    assert git(repo, "rev-parse", "main") == tip
    assert git(repo, "status", "--short") == "M README.md"


def test_main_stays_where_an_unsaved_edit_is_in_the_way(repo, forge, tree):
    tip = forge.commit("main", {"README.md": "theirs\n"})
    (repo / "README.md").write_text("unsaved\n")
    assert "main stays behind origin/main" in sync(tree, fetch=True)["note"]
    assert (repo / "README.md").read_text() == "unsaved\n"
    assert tree.sh("git rev-parse HEAD") == tip


def test_a_diverged_main_is_named_and_the_advice_works(repo, forge, tree):
    forge.commit("main", {"theirs": "t\n"})
    ours = commit(repo, {"ours": "o\n"})
    assert "have diverged" in sync(tree, fetch=True)["note"]
    assert git(repo, "rev-parse", "main") == ours
    moorage("sync", "--fetch", cwd=repo)
    git(repo, "push", "-q")


def test_a_parent_is_not_moved_under_another_session(host, forge, layer):
    parent = layer("a")
    child = layer("b", "a")
    Direct(host, host.client(parent.root, key="other")).call("session.status")
    forge.commit("a", {"review": "r\n"})
    assert "A session is working" in sync(child, fetch=True)["note"]
    assert not (parent.root / "review").exists()


def test_in_a_fork_the_target_follows_the_remote_that_it_tracks(repo, tmp_path, layer):
    fork = PlainForge(tmp_path, repo)
    upstream = PlainForge(tmp_path, repo, "upstream")
    work = layer("a")
    fork.commit("a", {"review": "r\n"})
    tip = upstream.commit("main", {"other": "o\n"})
    morning(repo)
    assert git(repo, "rev-parse", "main") == tip
    assert work.sh("cat review other") == "r\no"


@pytest.mark.parametrize("is_fetched", [False, True])
def test_a_new_worktree_starts_from_the_remotes_main(repo, forge, is_fetched):
    tip = forge.commit("main", {"other": "o\n"})
    if is_fetched:
        git(repo, "fetch", "-q")
        moorage("new", "fresh", cwd=repo)
    else:
        moorage("new", "fresh", "--fetch", cwd=repo)
    assert git(repo, "rev-parse", "fresh") == tip


def test_a_new_worktree_starts_from_a_main_that_has_commits_of_its_own(repo, forge):
    forge.commit("main", {"theirs": "t\n"})
    ours = commit(repo, {"ours": "o\n"})
    moorage("new", "fresh", "--fetch", cwd=repo)
    assert git(repo, "rev-parse", "fresh") == ours


def test_a_branch_that_is_new_on_the_remote_is_fetched_and_checked_out(repo, forge):
    forge.push("theirs")
    tip = forge.commit("theirs", {"theirs": "t\n"})
    moorage("new", "theirs", "--fetch", cwd=repo)
    assert git(repo, "rev-parse", "refs/heads/theirs") == tip


def test_the_morning_takes_parents_first_and_goes_on_past_a_conflict(repo, forge, agent, branch, child):
    branch("stuck", {"README.md": "ours\n"})
    top = branch("top")
    branch("low")
    sync(top, target="low")
    forge.commit("main", {"README.md": "theirs\n"})
    headlines = [line for line in morning(repo, code=1).splitlines() if not line.startswith(" ")]
    assert headlines == [
        "main was brought up to origin/main.",
        "stuck: conflicts with main.",
        "low: synced with main.",
        "top: synced with low.",
    ]
    assert top.sh("cat README.md") == "theirs"


def test_the_morning_fetches_once(repo, forge, layer, tmp_path):
    layer("a")
    layer("b", "a")
    git(repo, "config", "remote.origin.uploadpack", f"echo >> {tmp_path}/connections; git-upload-pack")
    morning(repo)
    assert (tmp_path / "connections").read_text() == "\n\n"  # One lists the branches, and one fetches.


@pytest.mark.parametrize("how", WAYS_TO_MERGE)
def test_the_command_that_the_morning_gives_removes_a_delivered_worktree(repo, forge, layer, how):
    parent = layer("a")
    child = layer("b", "a")
    forge.merge("a", how, delete=True)
    outcomes = json.loads(moorage("sync", "--all", "--fetch", "--json", cwd=repo).stdout)["worktrees"]
    assert [outcome["state"] for outcome in outcomes] == ["delivered", "synced"]
    moorage(*outcomes[0]["command"].split()[1:], cwd=repo)
    assert not parent.root.exists()
    assert work_of(child)["target"] == "main"


def test_a_merged_branch_that_was_pushed_to_again_is_not_delivered(repo, forge, layer):
    work = layer("a")
    forge.merge("a", "squash")
    forge.commit("a", {"late": "l\n"})
    assert "delivered" not in morning(repo)
    assert changed_files(work) == ["late"]


def test_pushed_says_whether_the_remote_has_every_commit(forge, layer):
    work = layer("a", pushed=False)
    assert "pushed" not in work_of(work)
    push(work)
    assert work_of(work)["pushed"] is True
    commit(work.root, {"more": "m\n"})
    assert work_of(work)["pushed"] is False


def test_status_does_not_go_to_the_network(repo, forge, layer, tmp_path):
    layer("a")
    git(repo, "config", "remote.origin.uploadpack", f"touch {tmp_path}/connected; git-upload-pack")
    moorage("status", cwd=repo)
    assert not (tmp_path / "connected").exists()


def failure_of_morning(repo):
    done = moorage("sync", "--all", "--fetch", cwd=repo, code=1)
    return (done.stdout + done.stderr).splitlines()


@pytest.fixture
def no_proxy(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")


def test_a_remote_that_never_answers_is_given_up_and_named_once(repo, forge, branch, monkeypatch, no_proxy):
    branch("a")
    branch("b")
    monkeypatch.setattr(refs, "ANSWER_SECONDS", 0.3)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        git(repo, "remote", "set-url", "origin", f"http://127.0.0.1:{silent.getsockname()[1]}/x.git")
        lines = failure_of_morning(repo)
    assert sum("origin could not be fetched: it did not finish" in line for line in lines) == 1


class _WantsAPassword(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(401)
        self.send_header("WWW-Authenticate", 'Basic realm="forge"')
        self.end_headers()


def test_a_remote_that_asks_for_a_password_is_named(repo, forge, tree, no_proxy):
    with http.server.HTTPServer(("127.0.0.1", 0), _WantsAPassword) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        git(repo, "remote", "set-url", "origin", f"http://127.0.0.1:{server.server_port}/x.git")
        refusal = tree.caller.refused("workspace.sync", workspaceId=tree.id, fetch=True)
        server.shutdown()
    assert refusal.message.startswith("origin could not be fetched, since it asks for a login")
    assert "\n" not in refusal.message


def test_a_dead_remote_that_nothing_is_on_stops_no_sync(repo, forge, tree, tmp_path):
    git(repo, "remote", "add", "old", tmp_path / "gone.git")
    forge.commit("main", {"other": "o\n"})
    result = sync(tree, fetch=True)
    assert result["state"] == "synced"
    assert "old could not be fetched" in result["note"]


@pytest.mark.parametrize("command", ["land", "sync", "check"])
def test_a_persons_rebase_is_named(repo, branch, command):
    work = branch("a", {"README.md": "ours\n"})
    commit(repo, {"README.md": "theirs\n"})
    work.sh("git rebase main || true")
    done = moorage(command, "a", cwd=repo, code=1)
    assert "Git is rebasing" in done.stdout + done.stderr


def test_an_agent_cannot_move_main_by_syncing_it_with_a_branch(repo, branch, agent):
    branch("a")
    before = git(repo, "rev-parse", "main")
    primary = primary_id(agent, repo)
    assert agent.refused("workspace.sync", workspaceId=primary, target="a").code == "PERMISSION_DENIED"
    assert git(repo, "rev-parse", "main") == before


def primary_id(agent, repo):
    listed = agent.call("workspace.list")["workspaces"]
    return next(workspace["id"] for workspace in listed if workspace["root"] == str(repo))


def test_an_agent_cannot_move_main_by_syncing_it_with_another_remotes_main(repo, forge, agent, tmp_path):
    other = PlainForge(tmp_path, repo, "other")
    git(repo, "branch", "-qu", "origin/main")
    other.commit("main", {"unchecked": "u\n"})
    git(repo, "fetch", "-q", "other")
    refusal = agent.refused("workspace.sync", workspaceId=primary_id(agent, repo), target="other/main")
    assert refusal.code == "PERMISSION_DENIED"


def test_an_agent_cannot_move_a_lasting_branch_by_syncing_it_with_a_branch(repo, branch, agent):
    branch("a")
    git(repo, "switch", "-qc", "develop")
    refusal = agent.refused("workspace.sync", workspaceId=primary_id(agent, repo), target="a")
    assert refusal.code == "PERMISSION_DENIED"


@pytest.fixture(params=["merge", "squash", "land"])
def delivered_to_a(request, branch, child, land):
    """The stack a, b and c, after b has been delivered to a."""
    stack = [branch("a"), child("b", "a"), child("c", "b")]
    if request.param == "land":
        land(stack[1])
    elif request.param == "merge":
        stack[0].sh("git merge -q --no-ff --no-edit b")
    else:
        stack[0].sh("git merge -q --squash b; git commit -qm B")
    assert work_of(stack[2])["target"] == "a"
    return stack


def delete(repo, tree, name):
    git(repo, "worktree", "remove", "--force", tree.root)
    git(repo, "branch", "-D", name)


@pytest.mark.parametrize("strategy", ["rebase", "merge"])
def test_what_was_delivered_to_a_branch_that_is_then_deleted_unmerged_stays(repo, delivered_to_a, strategy):
    low, middle, top = delivered_to_a
    delete(repo, middle, "b")
    delete(repo, low, "a")
    commit(repo, {"other": "o\n"})
    sync(top, strategy=strategy)
    assert top.sh("cat a b c other").split() == ["a", "b", "c", "o"]


@pytest.mark.parametrize("fate", ["git merge -q --squash a; git commit -qm A", "git branch -m a renamed"])
def test_what_was_delivered_to_a_branch_stays_delivered_once_that_name_has_gone(repo, delivered_to_a, fate):
    low, middle, top = delivered_to_a
    delete(repo, middle, "b")
    low.sh(f"cd {repo}; {fate}")
    work_of(top)
    low.sh("git switch -q --detach; git branch -qD a || true")
    assert work_of(top)["ahead"] == 1


def test_a_commit_that_redoes_what_was_squashed_and_then_undone_stays(repo, forge, branch):
    work = branch("a", {"flag": "on\n"})
    push(work)
    forge.merge("a", "squash")
    commit(work.root, {"flag": "off\n"})
    sync(work, fetch=True)
    push(work)
    forge.merge("a", "squash")
    commit(work.root, {"flag": "on\n"})
    git(repo, "fetch", "-q")
    assert "delivered" not in work_of(work)
    sync(work, fetch=True)
    assert work.sh("cat flag") == "on"


def test_a_parent_that_has_only_been_reset_to_main_has_not_delivered(repo, branch, child):
    parent = branch("a")
    stacked = child("b", "a")
    commit(repo, {"other": "o\n"})
    parent.sh("git reset -q --hard main")
    assert "delivered" not in work_of(parent)
    assert work_of(stacked)["target"] == "a"


def test_a_branch_that_is_reset_to_main_after_its_squash_is_delivered(repo, branch):
    work = branch("a")
    work.sh(f"git -C {repo} merge -q --squash a; git -C {repo} commit -qm A; git reset -q --hard main")
    assert work_of(work)["delivered"]


def test_an_agent_syncs_its_own_branch_whatever_its_name(branch, child):
    parent = branch("a")
    stacked = child("v2", "a")
    commit(parent.root, {"more": "m\n"})
    assert sync(stacked)["state"] == "synced"


def test_the_fetch_of_a_requests_head_is_given_up_in_time(host, repo, forge, layer):
    work = layer("a")
    seen = pull_request_records.PullRequest(
        url="https://forge.invalid/team/shop/pull/7", number=7, state="open", seen_at="2020-01-01T00:00:00Z"
    )
    forge.delete("a")
    sync(work, fetch=True)
    pull_request_records.put(host.db, work.id, "a", "origin", seen)
    git(repo, "config", "remote.origin.uploadpack", f"sleep 20; touch {repo}/waited; true")
    workspace = workspaces.get(host.db, work.id)
    last_pushes.fetch(host.db, workspace, [workspace], 1)
    assert not (repo / "waited").exists()


@pytest.mark.parametrize("strategy", ["rebase", "merge"])
@pytest.mark.parametrize("has_gone_on", [False, True])
@pytest.mark.parametrize("how", ["squash", "land"])
def test_a_parent_whose_delivery_was_undone_is_deleted_unmerged(
    repo, branch, child, land, how, has_gone_on, strategy
):
    parent = branch("a")
    stacked = child("b", "a")
    if has_gone_on:
        commit(parent.root, {"a": "later\n"})
    before = commit(repo, {"other": "o\n"})
    if how == "land":
        land(parent)
    else:
        parent.sh(f"cd {repo}; git merge -q --squash a; git commit -qm A")
    assert work_of(stacked)["target"] == "main"
    git(repo, "reset", "-q", "--hard", before)
    delete(repo, parent, "a")
    sync(stacked, strategy=strategy)
    assert changed_files(stacked) == ["a", "b"]


def test_a_sync_names_the_commit_that_it_leaves_on_no_branch(repo, branch):
    dropped = commit(repo, {"dropped": "d\n"})
    work = branch("a")
    git(repo, "reset", "-q", "--hard", "HEAD~")
    assert f"git branch NAME {dropped[:10]}" in sync(work)["note"]


def test_a_sync_names_no_commit_that_the_target_repeats(repo, branch, child):
    parent = branch("a")
    stacked = child("b", "a")
    commit(repo, {"other": "o\n"})
    sync(parent)
    assert "note" not in sync(stacked)


def test_a_branch_that_is_first_pushed_during_a_fetch_is_not_taken_for_deleted(forge, branch):
    work = branch("a")

    def push_meanwhile(arguments):
        if "fetch" in arguments:
            push(work)

    with before_each_git(push_meanwhile):
        sync(work, fetch=True)
    assert work_of(work).get("pushed") is True


def test_a_target_that_somebody_else_brings_up_is_not_said_to_stay_behind(repo, forge, tree):
    forge.commit("main", {"other": "o\n"})

    def pull_meanwhile(arguments):
        if "refs/heads/main" not in arguments and "moorage: sync" in arguments:
            git(repo, "merge", "-q", "--ff-only", "origin/main")

    with before_each_git(pull_meanwhile):
        assert "stays behind" not in sync(tree, fetch=True).get("note", "")


@pytest.mark.parametrize("repeat", [(), ("--all",), ("main",)])
def test_a_catching_up_that_was_killed_with_its_git_is_finished_by_the_next(
    repo, forge, tree, tmp_path, monkeypatch, repeat
):
    tip = forge.commit("main", {"README.md": "theirs\n", "other": "o\n"})
    as_holder = f'echo $$ > {tmp_path}/holder; exec {shutil.which("git")} "$@"'
    note_holder = f'case "$*" in *"update-ref -m moorage: sync"*) {as_holder};; esac'
    kill = f"if [ -e {repo}/other ]; then rm {tmp_path}/fault; kill -9 $(cat {tmp_path}/holder) $PPID; exit 1; fi"
    wrap_git(tmp_path, monkeypatch, before=f"{note_holder}; {kill}").touch()
    subprocess.run(
        [sys.executable, "-c", "from mcp_server.cli.main import main; main()", "sync", "--fetch"],
        cwd=tree.root,
    )
    assert lock_on_main(repo).exists()
    if (
        lock_on_main(repo).parent.name == "reftable"
    ):  # Nothing shows whose that lock is, so a person removes it.
        refused = moorage("sync", "--fetch", *repeat, cwd=tree.root, code=1)
        assert "tables.list.lock" in refused.stdout + refused.stderr
        lock_on_main(repo).unlink()
    moorage("sync", "--fetch", *repeat, cwd=tree.root)
    assert git(repo, "rev-parse", "main") == tip
    assert git(repo, "status", "--short") == ""


@pytest.mark.parametrize("how", ["merge", "squash"])
def test_a_branch_that_the_forge_has_deleted_is_no_place_of_delivery(repo, forge, layer, how):
    layer("a")
    stacked = layer("b", "a")
    forge.merge("b", how, into="a", delete=True)
    git(repo, "fetch", "-q")
    forge.delete("a")
    morning(repo)
    assert stacked.inspect()["delivery"]["state"] == "unmerged"


def test_work_that_was_given_up_in_a_conflict_is_not_said_to_be_in_the_target(forge, layer):
    work = layer("a")
    forge.delete("a")
    forge.commit("main", {"line": "theirs\n"})
    sync(work, fetch=True, resolve=True)
    work.sh("echo theirs > line")
    sync(work)
    assert "Its changes are in" not in work.inspect()["delivery"]["evidence"]


def test_a_remote_that_does_not_list_its_refs_is_given_up(repo, forge, monkeypatch):
    monkeypatch.setattr(refs, "ANSWER_SECONDS", 0.3)
    git(repo, "config", "remote.origin.uploadpack", "sleep 20; git-upload-pack")
    with pytest.raises(MoorageError, match="did not finish"):
        refs.where_it_is_pushed(repo, "origin", "refs/heads/main")


def test_a_kept_branch_is_not_called_unmerged_without_a_fetch(repo, forge, layer):
    layer("a")
    forge.merge("a", "squash", delete=True)
    said = moorage("cleanup", "a", "--delete-branch", cwd=repo)
    assert "as last fetched" in said.stdout + said.stderr
