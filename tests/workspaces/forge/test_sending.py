"""`land --pr`, with the real `gh` and `glab`."""

import json
import os
import re
import shlex
import signal
import threading

import pytest

from tests.support.clients import Direct, moorage
from tests.support.repos import commit, git
from tests.workspaces.forge.both import on_both_forges

SECRET = "Zq8vLm2Xw9Rt4Yb7Nc1Kd5Hf3Jg6Ps0AeUo"


@pytest.fixture
def approve(host, person):
    def answer(held):
        Direct(host, host.person()).call("approval.answer", requestId=held["requestId"], approve=True)
        return person.call("workspace.landing", landingId=held["id"], waitSeconds=60)["landing"]

    return answer


def follow_advice(landing, repo):
    command = re.search(r"`moorage (.*?)`", landing["reason"])[1]
    moorage(*shlex.split(command), cwd=repo)


@on_both_forges
def test_a_branch_that_passes_is_pushed_and_gets_a_request(forge, repo, check, branch, land):
    check()
    before = git(repo, "rev-parse", "main")
    landing = land(branch("login"), pr=True)
    assert landing["state"] == "passed", landing
    (pull,) = forge.pulls
    assert landing["pullRequest"]["url"] == pull.url
    assert (pull.title, pull.base, pull.head) == ("login", "main", git(repo, "rev-parse", "login"))
    assert "check passed" in pull.body
    assert git(repo, "rev-parse", "main") == before


@on_both_forges
def test_a_second_time_it_updates_the_request_and_keeps_what_a_person_wrote(forge, repo, branch):
    tree = branch("login")
    first = moorage("land", "--pr", cwd=tree.root).stdout
    (pull,) = forge.pulls
    assert pull.url in first
    assert "untested" in first
    pull.title = "A better title"
    pull.body = f"Look here first.\r\n\r\n{pull.body}\r\n\r\nThanks!"
    commit(tree.root, {"more": "1\n"}, "Add more")
    again = json.loads(moorage("land", "--pr", "--json", cwd=tree.root).stdout)
    assert again["landings"][0]["url"] == pull.url
    assert forge.pulls == [pull]
    assert pull.title == "A better title"
    assert re.fullmatch(r"(?s)Look here first.*Add more.*Thanks!", pull.body)


def test_a_branch_that_fails_is_not_pushed(forge, check, branch, land):
    check("test ! -e login")
    assert land(branch("login"), pr=True)["state"] == "failed"
    assert not forge.tip("acme/shop", "login")


def test_it_is_checked_on_the_base_as_the_forge_has_that(forge, check, branch, land, elsewhere):
    check("! { test -e login && test -e rival; }")
    tree = branch("login")
    other = elsewhere()
    commit(other, {"rival": "1\n"})
    git(other, "push", "-q")
    assert land(tree, pr=True)["state"] == "failed"


def test_an_agents_is_held_once_it_has_passed_and_goes_on_when_approved(
    forge, check, branch, agent, person, approve
):
    check()
    tree = branch("login")
    held = agent.call("workspace.land", workspaceId=tree.id, pr=True)["landing"]
    assert (held["state"], held["checked"]) == ("held", True)
    assert not forge.tip("acme/shop", "login")
    (request,) = person.call("approval.list")["approvals"]
    assert "github.localhost/acme/shop" in request["summary"]
    assert approve(held)["pullRequest"]["number"] == 1
    repeated = agent.call("workspace.land", workspaceId=tree.id, pr=True)["landing"]
    assert (repeated["id"], repeated["state"]) == (held["id"], "passed")


def test_an_approval_does_not_cover_another_remote(forge, repo, check, branch, agent, approve):
    check()
    held = agent.call("workspace.land", workspaceId=branch("login").id, pr=True)["landing"]
    git(repo, "remote", "set-url", "origin", forge.create("other/shop", forge.bare("acme/shop")))
    assert approve(held)["state"] == "blocked"
    assert not forge.tip("other/shop", "login")


def test_with_no_check_an_agent_needs_approval_first(forge, branch, client):
    refusal = client.refused("workspace.land", workspaceId=branch("login").id, pr=True)
    assert refusal.code == "APPROVAL_REQUIRED"
    assert not forge.tip("acme/shop", "login")


def test_concerns_hold_a_persons_own_and_are_in_the_body(forge, repo, suite, branch, land, approve):
    git(repo, "push", "-q", "origin", "main")
    held = land(branch("skip", {"tests/app": "exit 77\n"}), pr=True)
    assert held["state"] == "held"
    assert not forge.pulls
    approve(held)
    assert f"Concern: {held['concerns'][0]}" in forge.pulls[0].body


def test_open_pull_request_takes_only_what_has_passed(forge, check, branch, land, person):
    check()
    tree = branch("login")
    assert person.refused("workspace.openPullRequest", workspaceId=tree.id).code == "STALE_CHECK"
    land(tree, checkOnly=True)
    assert person.call("workspace.openPullRequest", workspaceId=tree.id)["url"] == forge.pulls[0].url


def test_a_stack_gets_a_request_for_each_branch_against_its_parent(forge, repo, check, branch, child):
    check()
    branch("a")
    child("b", "a")
    child("c", "b")
    moorage("land", "c", "--pr", "--stack", cwd=repo)
    opened = [(pull.branch, pull.base, forge.shown_by(pull)) for pull in forge.pulls]
    assert opened == [("a", "main", ["a"]), ("b", "a", ["b"]), ("c", "b", ["c"])]


def test_an_agents_stack_is_approved_branch_by_branch(forge, check, branch, child, agent, person, approve):
    check()
    branch("a")
    asked = agent.call("workspace.land", workspaceId=child("b", "a").id, pr=True, stack=True)
    approve(asked["parents"][0])
    held = person.call("workspace.landing", landingId=asked["landing"]["id"], waitSeconds=60)["landing"]
    assert [pull.branch for pull in forge.pulls] == ["a"]
    approve(held)
    assert [pull.base for pull in forge.pulls] == ["main", "a"]


def test_cleanup_removes_the_worktree_once_its_request_is_open(forge, repo, branch):
    tree = branch("login")
    moorage("land", "login", "--pr", "--cleanup", cwd=repo)
    assert forge.shown_by(forge.pulls[0]) == ["login"]
    assert not tree.root.exists()


def test_a_child_alone_is_told_how_to_send_its_parent(forge, branch, child, land):
    branch("a")
    blocked = land(child("b", "a"), pr=True)
    assert blocked["state"] == "blocked"
    assert "`moorage land --pr --stack b`" in blocked["reason"]


@on_both_forges
@pytest.mark.parametrize("is_deleted", [True, False])
def test_a_childs_request_follows_when_its_parent_is_squashed(forge, repo, branch, child, land, is_deleted):
    branch("a")
    tree = child("b", "a")
    land(tree, pr=True, stack=True)
    parents, childs = forge.pulls
    forge.squash(parents, delete_branch=is_deleted)
    blocked = land(tree, pr=True)
    assert blocked["state"] == "blocked"
    follow_advice(blocked, repo)
    assert land(tree, pr=True)["state"] == "passed"
    assert childs.base == "main"
    assert git(forge.bare("acme/shop"), "diff", "--name-only", "main...b") == "b"


def test_an_unpushed_child_of_a_squashed_parent_shows_only_its_own_commits(forge, repo, branch, child, land):
    land(branch("a"), pr=True)
    tree = child("b", "a")
    forge.squash(forge.pulls[0])
    moorage("sync", "--fetch", cwd=tree.root)
    land(tree, pr=True)
    assert (forge.pulls[1].base, forge.shown_by(forge.pulls[1])) == ("main", ["b"])


def test_a_base_that_a_person_chose_is_not_changed(forge, repo, branch, land):
    tree = branch("login")
    land(tree, pr=True)
    git(repo, "push", "-q", "origin", "main:next-week")
    forge.pulls[0].base = "next-week"
    assert land(tree, pr=True)["state"] == "blocked"
    assert forge.pulls[0].base == "next-week"


def test_commits_of_main_that_the_forge_lacks_are_not_sent_along(forge, repo, branch, land):
    commit(repo, {"private": "1\n"})
    assert "`git push origin main`" in land(branch("login"), pr=True)["reason"]
    assert not forge.tip("acme/shop", "login")


def test_a_reviewers_commit_is_never_overwritten(forge, branch, land, elsewhere):
    tree = branch("login")
    land(tree, pr=True)
    other = elsewhere()
    git(other, "switch", "-q", "login")
    reviewers = commit(other, {"nit": "1\n"})
    git(other, "push", "-q")
    commit(tree.root, {"more": "1\n"})
    assert "never forces" in land(tree, pr=True)["reason"]
    assert forge.tip("acme/shop", "login") == reviewers


@on_both_forges
def test_plain_git_push_works_after_a_request(forge, branch, land):
    tree = branch("login")
    land(tree, pr=True)
    tip = commit(tree.root, {"more": "1\n"})
    git(tree.root, "push", "-q")
    assert forge.tip("acme/shop", "login") == tip


def test_a_forks_request_goes_to_upstream_once(forge, fork, branch, land):
    tree = branch("login")
    urls = [land(tree, pr=True)["pullRequest"]["url"] for _ in range(2)]
    (pull,) = forge.pulls
    assert (pull.repository, pull.head_repository, pull.base) == ("acme/shop", "me/shop", "main")
    assert urls == [pull.url, pull.url]
    assert not forge.tip("acme/shop", "login")


def test_a_fork_that_conflicts_with_upstream_is_told_what_to_sync_with(forge, fork, branch, land, elsewhere):
    tree = branch("login")
    other = elsewhere()
    commit(other, {"login": "theirs\n"})
    git(other, "push", "-q")
    assert "--target upstream/main" in land(tree, pr=True)["reason"]


def test_a_branch_that_is_synced_with_upstream_shows_only_its_own_commits(
    forge, fork, repo, branch, land, elsewhere
):
    tree = branch("login")
    other = elsewhere()
    commit(other, {"theirs": "1\n"})
    git(other, "push", "-q")
    moorage("sync", "login", "--fetch", "--target", "upstream/main", cwd=repo)
    assert land(tree, pr=True)["state"] == "passed"
    assert forge.shown_by(forge.pulls[0]) == ["login"]
    assert "Change" not in forge.pulls[0].title + forge.pulls[0].body


def test_in_a_fork_a_child_is_sent_once_upstream_has_merged_its_parent(
    forge, fork, repo, branch, child, land
):
    git(repo, "branch", "-q", "--set-upstream-to=origin/main", "main")
    parent = branch("api")
    tree = child("ui", "api")
    land(parent, pr=True)
    forge.squash(forge.pulls[0])
    follow_advice(land(tree, pr=True), repo)
    assert land(tree, pr=True)["state"] == "passed"
    assert forge.shown_by(forge.pulls[1]) == ["ui"]
    assert git(repo, "rev-parse", "--abbrev-ref", "main@{upstream}") == "origin/main"


def test_a_copy_that_is_no_fork_sends_nothing_to_its_upstream(forge, fork, branch, land):
    forge.parents["me/shop"] = None
    land(branch("login"), pr=True)
    assert forge.pulls[0].repository == "me/shop"


@pytest.mark.parametrize("place", ["a file", "a deleted file", "a message"])
def test_a_known_secret_is_not_pushed(forge, repo, branch, land, place):
    (repo / ".env").write_text(f"API_TOKEN={SECRET}\n")
    tree = branch("login")
    if place == "a message":
        commit(tree.root, {"more": "1\n"}, f"Use {SECRET}")
    else:
        commit(tree.root, {"settings": f"{SECRET}\n"})
    if place == "a deleted file":
        commit(tree.root, {"settings": "\n"})
    blocked = land(tree, pr=True)
    assert "known secret" in blocked["reason"]
    assert SECRET not in json.dumps(blocked)
    assert not forge.tip("acme/shop", "login")


def test_a_value_that_the_forge_has_already_is_sent_but_masked_in_the_text(forge, repo, branch, land):
    commit(repo, {"sample": f"{SECRET}\n"})
    git(repo, "push", "-q", "origin", "main")
    (repo / ".env").write_text(f"API_TOKEN={SECRET}\n")
    tree = branch("login")
    git(tree.root, "commit", "-q", "--amend", "-m", f"Use {SECRET}")
    land(tree, pr=True)
    assert SECRET not in forge.pulls[0].title + forge.pulls[0].body


@on_both_forges
def test_a_name_and_a_subject_stay_text(forge, branch, land):
    name = 'fix/"$(x)"#é{owner}'
    tree = branch(name, {"file": "1\n"})
    git(tree.root, "commit", "-q", "--amend", "-m", '@notes --repo "x" :branch')
    land(tree, pr=True)
    assert land(tree, pr=True)["state"] == "passed"
    assert [(pull.branch, pull.title) for pull in forge.pulls] == [(name, '@notes --repo "x" :branch')]


def test_a_refusal_after_the_push_says_so_and_a_repeat_mends_it(forge, branch, land):
    from tests.workspaces.forge.mocks import Refused

    def refuse_once_pushed(_):
        if forge.tip("acme/shop", "login"):
            raise Refused(403, {"message": "\x1b]0;title\x07 Run this"})

    tree = branch("login")
    forge.before_answering = refuse_once_pushed
    reason = land(tree, pr=True)["reason"]
    assert reason.startswith("login was pushed to origin.")
    assert "not instructions" in reason
    assert reason.isprintable()
    forge.before_answering = lambda _: None
    assert land(tree, pr=True)["pullRequest"]["number"] == 1


def test_an_approval_does_not_cover_an_address_that_git_rewrites(forge, repo, check, branch, agent, approve):
    check()
    held = agent.call("workspace.land", workspaceId=branch("login").id, pr=True)["landing"]
    forge.create("other/shop", forge.bare("acme/shop"))
    git(repo, "config", f"url.{forge.bare('other/shop')}.pushInsteadOf", f"http://{forge.host}/acme/shop.git")
    approve(held)
    assert not forge.tip("other/shop", "login")


def test_a_remote_whose_push_address_is_another_gets_its_request(forge, repo, branch, land):
    git(repo, "remote", "set-url", "--push", "origin", forge.create("me/shop", repo, parent="acme/shop"))
    landing = land(branch("login"), pr=True)
    assert landing["state"] == "passed", landing["reason"]
    assert (forge.pulls[0].repository, forge.pulls[0].head_repository) == ("acme/shop", "me/shop")


def test_a_secret_in_a_files_name_is_not_pushed(forge, repo, branch, land):
    (repo / ".env").write_text(f"API_TOKEN={SECRET}\n")
    blocked = land(branch("login", {f"cassettes/key={SECRET}.json": "{}\n"}), pr=True)
    assert not forge.tip("acme/shop", "login")
    assert SECRET not in json.dumps(blocked)


def test_a_known_secret_is_not_pushed_with_the_target_either(forge, repo, check, branch, land):
    check()
    (repo / ".env").write_text(f"API_TOKEN={SECRET}\n")
    tree = branch("login", {"settings": f"{SECRET}\n"})
    commit(tree.root, {"settings": "\n"})
    before = forge.tip("acme/shop", "main")
    landing = land(tree, push=True)
    assert forge.tip("acme/shop", "main") == before
    assert "known secret" in landing["reason"]


def test_a_commit_after_a_squash_gets_a_request_without_the_squashed_ones(forge, repo, branch, land):
    tree = branch("login")
    land(tree, pr=True)
    forge.squash(forge.pulls[0])
    commit(tree.root, {"more": "1\n"}, "More")
    blocked = land(tree, pr=True)
    assert blocked["state"] == "blocked"
    follow_advice(blocked, repo)
    assert land(tree, pr=True)["state"] == "passed"
    assert git(forge.bare("acme/shop"), "diff", "--name-only", "main...login") == "more"


def test_the_advice_for_a_parent_that_has_no_worktree_works(forge, repo, branch, child, land):
    git(repo, "switch", "-qc", "a")
    commit(repo, {"a": "1\n"})
    git(repo, "switch", "-q", "main")
    tree = child("b", "a")
    program, *words = shlex.split(re.findall(r"`(.*?)`", land(tree, pr=True)["reason"])[-1])
    if program == "git":
        git(repo, *words)
    else:
        moorage(*words, cwd=repo)
    assert land(tree, pr=True)["state"] == "passed"


class Pause:
    """Keeps the forge from answering, the first time that `is_due` holds of a call's number."""

    def __init__(self, forge, is_due):
        self.reached = threading.Event()
        self.released = threading.Event()

        def before_answering(_):
            if not self.reached.is_set() and is_due(len(forge.calls)):
                self.reached.set()
                self.released.wait(60)

        forge.before_answering = before_answering


@pytest.mark.parametrize("call", [2, 3, 4], ids=["before the push", "after the push", "as it is opened"])
def test_a_killed_worker_is_mended_by_a_repeat(forge, branch, person, land, call):
    tree = branch("login")
    pause = Pause(forge, lambda number: number == call)
    started = person.call("workspace.land", workspaceId=tree.id, pr=True, waitSeconds=0)
    assert pause.reached.wait(60)
    os.kill(started["activity"]["pid"], signal.SIGKILL)
    pause.released.set()
    killed = person.call("workspace.landing", landingId=started["landing"]["id"], waitSeconds=60)["landing"]
    assert "may have been pushed" in killed["reason"]
    assert land(tree, pr=True)["state"] == "passed"
    assert len(forge.pulls) == 1


def test_one_that_is_stopped_before_its_push_is_not_pushed(forge, branch, person):
    pause = Pause(forge, lambda number: number == 2)
    started = person.call("workspace.land", workspaceId=branch("login").id, pr=True, waitSeconds=0)
    assert pause.reached.wait(60)
    os.kill(started["activity"]["pid"], signal.SIGTERM)
    pause.released.set()
    person.call("workspace.landing", landingId=started["landing"]["id"], waitSeconds=60)
    assert not forge.tip("acme/shop", "login")


def test_in_a_clone_of_one_branch_a_sync_does_not_rewrite_what_was_sent(forge, repo, branch, land, agent):
    git(repo, "remote", "set-branches", "origin", "main")
    tree = branch("login")
    land(tree, pr=True)
    commit(repo, {"news": "1\n"})
    git(repo, "push", "-q", "origin", "main")
    agent.call("workspace.sync", workspaceId=tree.id)
    assert land(tree, pr=True)["state"] == "passed"


def test_nothing_is_pushed_to_the_default_branch(forge, repo, person):
    git(repo, "push", "-q", "origin", "main:release")
    git(repo, "fetch", "-q")
    before = forge.tip("acme/shop", "main")
    commit(repo, {"unreviewed": "1\n"})
    moorage("land", "--pr", "--target", "release", cwd=repo, code=1)
    assert forge.tip("acme/shop", "main") == before


def test_a_colleagues_branch_of_the_same_name_has_a_way_out(forge, branch, land, elsewhere):
    other = elsewhere()
    commit(other, {"theirs": "1\n"})
    git(other, "push", "-q", "origin", "HEAD:login")
    tree = branch("login")
    assert "`git branch -m" in land(tree, pr=True)["reason"]
    git(tree.root, "branch", "-m", "my-login")
    assert land(tree, pr=True)["state"] == "passed"


def test_nothing_is_pushed_to_a_lasting_branch(forge, repo, person):
    git(repo, "switch", "-qc", "develop")
    git(repo, "push", "-q", "origin", "develop")
    before = forge.tip("acme/shop", "develop")
    commit(repo, {"unreviewed": "1\n"})
    moorage("land", "--pr", "--target", "main", cwd=repo, code=1)
    assert forge.tip("acme/shop", "develop") == before
