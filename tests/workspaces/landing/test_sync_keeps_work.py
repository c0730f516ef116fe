"""A sync beside an editor, `git gc`, hidden edits, submodules and rerere, and after a kill or an upgrade."""

import json
from contextlib import suppress
from itertools import count
from pathlib import Path

import pytest

from mcp_server.activities.starting import launch
from mcp_server.base.errors import MoorageError
from tests.support.clients import eventually
from tests.support.repos import commit, git, make_repo
from tests.workspaces.faults import Killed, before_each_git
from tests.workspaces.worktrees import LINES, Worktree, collect_garbage, gits_view, picture, sh

FLAGS = ["--assume-unchanged", "--skip-worktree"]
STRATEGIES = ["rebase", "merge"]


def sync(tree, **options):
    return tree.caller.call("workspace.sync", workspaceId=tree.id, **options)


def make_conflict(repo, tree):
    commit(tree.root, {"README.md": "ours\n"})
    return commit(repo, {"README.md": "theirs\n"})


def resolve_by_keeping_both(tree, **options):
    result = sync(tree, resolve=True, **options)
    while result["state"] == "conflict":
        tree.sh(f"perl -ni -e 'print unless /^(<{{7}}|={{7}}|>{{7}})/' {' '.join(result['paths'])}")
        result = sync(tree, resolve=True, **options)


@pytest.mark.parametrize("strategy", STRATEGIES)
@pytest.mark.parametrize(
    "period", [1, 11, *(pytest.param(number, marks=pytest.mark.slow) for number in range(12, 60))]
)
def test_no_save_of_an_editor_is_lost_during_a_resolve(repo, tree, strategy, period):
    make_conflict(repo, tree)
    commands = count(1)
    saves = set()

    def save_now_and_then(_):
        if (number := next(commands)) % period == 0:
            with (tree.root / "src/app.py").open("a") as file:
                file.write(f"save {number}\n")
            saves.add(f"save {number}")

    with before_each_git(save_now_and_then), suppress(MoorageError):
        sync(tree, resolve=True, strategy=strategy)
    resolve_by_keeping_both(tree, strategy=strategy)
    assert saves - set((tree.root / "src/app.py").read_text().split("\n")) == set()


def test_a_save_while_the_work_is_set_aside_is_merged_with_it(repo, tree):
    make_conflict(repo, tree)
    tree.sh("echo wip >> src/app.py")
    sync(tree, resolve=True)
    tree.sh("perl -pi -e 's/.*/saved/ if $. == 1' src/app.py")
    sync(tree, abort=True)
    assert tree.sh("head -1 src/app.py; tail -1 src/app.py") == "saved\nwip"


@pytest.mark.parametrize("abort", [False, True])
def test_work_that_is_set_aside_outlives_a_gc_in_the_primary(repo, tree, abort):
    make_conflict(repo, tree)
    tree.sh("echo staged > new; git add new; echo wip >> src/app.py")
    sync(tree, resolve=True)
    collect_garbage(repo)
    tree.sh("echo both > README.md")
    sync(tree, abort=abort)
    assert tree.sh("git status --short; cat new; tail -1 src/app.py") == "A  new\n M src/app.py\nstaged\nwip"


def test_an_abort_finds_the_old_commits_after_a_gc(repo, tree):
    old_head = commit(tree.root, {"mine": "1\n"})
    tree.sh("echo ours > README.md")
    commit(repo, {"README.md": "theirs\n"})
    sync(tree, resolve=True)
    collect_garbage(repo)
    sync(tree, abort=True)
    assert tree.sh("git rev-parse HEAD; cat README.md") == f"{old_head}\nours"


def test_nothing_of_the_work_is_kept_after_the_sync(repo, tree):
    make_conflict(repo, tree)
    tree.sh("echo wip >> src/app.py")
    resolve_by_keeping_both(tree)
    assert list(repo.glob(".git/objects/pack/*.keep")) == []


@pytest.mark.parametrize("flag", FLAGS)
@pytest.mark.parametrize("abort", [False, True])
def test_a_hidden_edit_stays_through_a_resolve(repo, tree, flag, abort):
    make_conflict(repo, tree)
    tree.sh(f"git update-index {flag} src/app.py; echo hidden >> src/app.py")
    sync(tree, resolve=True)
    tree.sh("echo both > README.md")
    sync(tree, abort=abort)
    assert (
        tree.sh("tail -1 src/app.py; git status --short; git show HEAD:src/app.py | tail -1")
        == "hidden\nline 30"
    )


@pytest.mark.parametrize("flag", FLAGS)
def test_a_hidden_edit_is_carried_and_stays_hidden(repo, tree, flag):
    tree.sh(f"git update-index {flag} src/app.py; echo hidden >> src/app.py")
    commit(repo, {"src/app.py": f"theirs\n{LINES}"})
    sync(tree)
    assert tree.sh("head -1 src/app.py; tail -1 src/app.py; git status --short") == "theirs\nhidden"
    assert "hidden" not in sh(repo, "git cat-file --batch-all-objects --batch")


def test_a_hidden_edit_that_conflicts_can_be_resolved_as_advised(agent, repo, tree):
    tree.sh("git update-index --assume-unchanged README.md; echo hidden > README.md")
    commit(repo, {"README.md": "theirs\n"})
    assert (
        "--no-assume-unchanged" in agent.refused("workspace.sync", workspaceId=tree.id, resolve=True).recovery
    )
    tree.sh("git update-index --no-assume-unchanged README.md")
    resolve_by_keeping_both(tree)
    assert tree.sh("cat README.md") == "theirs\nhidden"


@pytest.mark.parametrize("has_started", [False, True])
def test_the_setup_runs_once_after_a_sync_was_killed_as_it_ended(person, repo, tree, tmp_path, has_started):
    ran = tmp_path / "ran"
    commit(repo, {".moorage.toml": f'setup = "echo x >> {ran}"\n', "package.json": '{"name": "x"}\n'})
    person.call("workspace.trust")
    start = launch.start

    def start_and_die(*given):
        if has_started:
            start(*given)
        raise Killed

    with pytest.MonkeyPatch.context() as patch, pytest.raises(Killed):
        patch.setattr(launch, "start", start_and_die)
        sync(tree)
    assert "setupActivityId" in sync(tree)
    eventually(lambda: not person.call("activity.usage")["activities"])
    assert ran.read_text() == "x\n"


@pytest.fixture
def bump(repo, tree, tmp_path):
    """Bump a submodule on main. The worktree has it checked out."""
    library = make_repo(tmp_path / "library")
    git(repo, "config", "--global", "protocol.file.allow", "always")
    sh(repo, f"git submodule -q add {library} lib; git commit -qm Library")
    sync(tree)
    tree.sh("git submodule -q update --init")
    numbers = count()

    def bump_once():
        bumped = commit(repo / "lib", {"version": f"{next(numbers)}\n"})
        git(repo, "commit", "-qam", "Bump")
        return bumped

    return bump_once


def test_a_submodule_that_is_bumped_twice_syncs_twice(tree, bump):
    bump()
    sync(tree)
    bumped = bump()
    assert sync(tree)["state"] == "synced"
    assert tree.sh("git rev-parse :lib") == bumped


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_a_resolution_does_not_take_back_a_bump(repo, tree, bump, strategy):
    bumped = bump()
    make_conflict(repo, tree)
    resolve_by_keeping_both(tree, strategy=strategy)
    assert tree.sh("git rev-parse HEAD:lib") == bumped


def remember_a_resolution(repo, tree):
    git(repo, "config", "rerere.enabled", "true")
    make_conflict(repo, tree)
    tree.sh("git merge main || echo both > README.md; git commit -qam Both; git reset -q --hard HEAD~")


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_a_resolution_that_rerere_stages_is_taken(repo, tree, strategy):
    remember_a_resolution(repo, tree)
    git(repo, "config", "rerere.autoUpdate", "true")
    assert sync(tree, resolve=True, strategy=strategy)["state"] == "synced"
    assert tree.sh("git show HEAD:README.md; git status --short") == "both"


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_a_resolution_that_rerere_only_applies_is_shown_first(repo, tree, strategy):
    remember_a_resolution(repo, tree)
    assert "remembers" in sync(tree, resolve=True, strategy=strategy)["note"]
    assert sync(tree)["state"] == "synced"


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_a_resolve_leaves_behind_a_commit_that_the_target_has_dropped(agent, repo, strategy):
    commit(repo, {"dropped": "x\n"})
    tree = Worktree.create(agent, "later")
    git(repo, "reset", "-q", "--hard", "HEAD~")
    make_conflict(repo, tree)
    resolve_by_keeping_both(tree, strategy=strategy)
    assert tree.sh("git diff --name-only main; git status --short") == "README.md"
    assert "Trial" not in tree.sh("git log --format=%s")


@pytest.mark.parametrize("strategy", STRATEGIES)
@pytest.mark.parametrize("abort", [False, True])
def test_a_sparse_checkout_stays_sparse_through_a_resolve(repo, tree, strategy, abort):
    commit(repo, {"other/file": "x\n"})
    make_conflict(repo, tree)
    tree.sh("git sparse-checkout set --sparse-index src; echo wip >> src/app.py")
    sync(tree, resolve=True, strategy=strategy)
    tree.sh("echo both > README.md")
    sync(tree, abort=abort)
    assert tree.sh("git status --short; ls") == "M src/app.py\nREADME.md\npackage.json\nsrc"


def test_work_comes_back_through_gits_filters(repo, tree):
    sh(repo, "git config filter.rot.clean 'tr a-z b-za'; git config filter.rot.smudge 'tr b-za a-z'")
    commit(
        repo, {".gitattributes": "*.rot filter=rot\n*.bat eol=crlf\n", "a.rot": "one\n", "a.bat": "one\r\n"}
    )
    sync(tree)
    make_conflict(repo, tree)
    tree.sh(
        "echo two >> a.rot; printf 'two\\r\\n' >> a.bat; chmod +x a.bat; rm package.json; ln -s a.rot package.json"
    )
    before = picture(tree.root), gits_view(tree.root)
    sync(tree, resolve=True)
    sync(tree, abort=True)
    assert (picture(tree.root), gits_view(tree.root)) == before


@pytest.fixture
def dying_git(repo, tmp_path):
    """While this file exists, git dies as it writes a file named `late`, with those before it written."""
    switch = tmp_path / "dying"
    git(repo, "config", "filter.dying.smudge", f"test ! -e {switch} && cat")
    git(repo, "config", "filter.dying.clean", "cat")
    git(repo, "config", "filter.dying.required", "true")
    sh(repo, "mkdir -p .git/info; echo 'late filter=dying' > .git/info/attributes")
    return switch


def test_a_rebase_that_dies_in_its_checkout_leaves_no_file_behind(agent, repo, tree, dying_git):
    make_conflict(repo, tree)
    commit(repo, {"early": "1\n", "late": "1\n"})
    before = picture(tree.root), gits_view(tree.root)
    dying_git.touch()
    agent.refused("workspace.sync", workspaceId=tree.id, resolve=True)
    assert (picture(tree.root), gits_view(tree.root)) == before


def test_a_rebase_that_died_between_commits_is_not_continued_past_one(agent, repo, tree, dying_git):
    make_conflict(repo, tree)
    commit(tree.root, {"late": "1\n"})
    before = picture(tree.root), gits_view(tree.root)
    sync(tree, resolve=True)
    tree.sh("echo both > README.md")
    dying_git.touch()
    agent.refused("workspace.sync", workspaceId=tree.id)
    dying_git.unlink()
    assert "Abort the sync" in agent.refused("workspace.sync", workspaceId=tree.id).recovery
    sync(tree, abort=True)
    assert (picture(tree.root), gits_view(tree.root)) == before


def write_format_1(tree, **fields):
    empty = {
        "new_head": "",
        "files": [],
        "index": [],
        "work": None,
        "tip": "",
        "marked": [],
        "has_stopped": False,
    }
    record = {**empty, "target": "main", "branch": "work", "format": 1, **fields}
    Path(tree.sh("git rev-parse --absolute-git-dir"), "moorage-sync.json").write_text(json.dumps(record))


def stop_as_0_2_0_did(repo, tree, stage):
    """Leave a sync of 0.2.0 at this stage. Returns the worktree as it was before."""
    old_head = commit(tree.root, {"README.md" if stage == "resolving" else "mine": "ours\n"})
    tree.sh("echo wip >> src/app.py")
    if stage == "carrying":
        tree.sh("echo ours > README.md")
    tip = commit(repo, {"README.md": "theirs\n", "new": "new\n"})
    before = picture(tree.root), gits_view(tree.root)
    work = tree.sh("git stash create")
    tree.sh(f"git reset -q --hard; git rebase -q main && git stash apply -q {work} || true")
    new_head = tree.sh("git rev-parse HEAD")
    if stage == "moving":
        files = [tree.sh(f"git rev-parse {name}^{{tree}}") for name in (work, "$(git stash create)")]
        index = [tree.sh(f"git rev-parse {name}^{{tree}}") for name in (old_head, new_head)]
        tree.sh(f"git reset -q {old_head}; rm new")
        write_format_1(tree, stage=stage, old_head=old_head, new_head=new_head, files=files, index=index)
        return before
    tree.sh(f"git update-ref refs/worktree/moorage-sync {work}")
    stopped = {"work": work, "tip": tip, "marked": ["README.md"], "has_stopped": True}
    write_format_1(tree, stage=stage, old_head=old_head, new_head=new_head, **stopped)
    return before


@pytest.mark.parametrize("stage", ["moving", "resolving", "carrying"])
def test_a_sync_that_0_2_0_left_is_finished(repo, tree, stage):
    stop_as_0_2_0_did(repo, tree, stage)
    tree.sh("echo theirs > README.md")
    assert sync(tree)["state"] == "synced"
    assert tree.sh("git rev-list HEAD..main; git diff --name-only HEAD; cat new") == "src/app.py\nnew"


@pytest.mark.parametrize("stage", ["moving", "resolving", "carrying"])
def test_a_sync_that_0_2_0_left_is_aborted(repo, tree, stage):
    before = stop_as_0_2_0_did(repo, tree, stage)
    sync(tree, abort=True)
    assert (picture(tree.root), gits_view(tree.root)) == before


def test_a_sync_of_0_2_0_whose_work_was_collected_ends_and_says_so(repo, tree):
    stop_as_0_2_0_did(repo, tree, "resolving")
    collect_garbage(repo)
    assert "before syncing with main" in sync(tree, abort=True)["note"]


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_a_resolution_with_a_secret_is_refused_and_can_be_committed_as_advised(repo, tree, strategy):
    commit(repo, {".gitignore": ".env\n"})
    sync(tree)
    (tree.root / ".env").write_text("API_TOKEN=q4f9a8b7c6d5e4f3a2b1c\n")
    make_conflict(repo, tree)
    sync(tree, resolve=True, strategy=strategy)
    (tree.root / "README.md").write_text("q4f9a8b7c6d5e4f3a2b1c\n")
    refusal = tree.caller.refused("workspace.sync", workspaceId=tree.id)
    assert f"`git add -u` and `git {strategy} --continue`" in refusal.recovery
    tree.sh(f"git add -u && GIT_EDITOR=true git {strategy} --continue")
    assert sync(tree)["state"] == "synced"
    assert git(tree.root, "show", "HEAD:README.md") == "q4f9a8b7c6d5e4f3a2b1c"
