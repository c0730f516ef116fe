import json
import random
import stat
from pathlib import Path

import pytest

from mcp_server.host.records import workspaces
from mcp_server.workspaces.checkpoints import undo_move
from tests.support.clients import eventually, moorage
from tests.support.repos import commit, git, make_repo
from tests.workspaces.faults import killed_once
from tests.workspaces.worktrees import Worktree, collect_garbage, picture, sh


def save(tree):
    return tree.caller.call("workspace.checkpoint", workspaceId=tree.id)["checkpoint"]


def undo(tree, checkpoint, **options):
    return tree.caller.call(
        "workspace.undo",
        workspaceId=tree.id,
        checkpointId=checkpoint.get("checkpointId") or checkpoint["id"],
        **options,
    )


def state(tree):
    files = {path: facts for path, facts in picture(tree.root).items() if not stat.S_ISDIR(facts[0])}
    return files, tree.sh("git ls-files -s; git rev-parse HEAD; git branch --show-current")


def test_everything_comes_back_byte_for_byte_after_reset_and_clean(client, repo):
    commit(repo, {".gitattributes": "*.txt text eol=lf\n*.rot filter=rot\n"})
    sh(repo, "git config filter.rot.clean 'tr a-z b-za'; git config filter.rot.smudge 'tr b-za a-z'")
    tree = Worktree.create(client, "work")
    tree.sh(
        "printf 'a\\r\\nb\\r\\n' > crlf.txt; echo plain > x.rot; ln -s nowhere link; echo x > "
        "$'odd\\n\\xff'; echo '#!' > run; chmod 755 run;"
        "echo K=secret > .env; chmod 600 .env; mkdir scratch; echo s > scratch/s; echo staged > "
        "README.md; git add README.md x.rot; echo later > README.md"
    )
    before = state(tree)
    client.call(
        "activity.start",
        workspaceId=tree.id,
        command="git reset -q --hard; git clean -qfdx; rm -r src",
        waitSeconds=20,
    )
    collect_garbage(repo)
    wreck = state(tree)
    newest, wanted = client.call("workspace.checkpoints", workspaceId=tree.id)["checkpoints"]
    assert newest["lost"]
    assert wanted["reason"].startswith("before git reset")
    result = undo(tree, wanted)
    assert state(tree) == before
    assert result["kept"] == []
    assert undo(tree, result)["kept"] == [".env", "scratch/s"]
    tree.sh("rm -r .env scratch")
    assert state(tree) == wreck


def test_taking_one_leaves_the_repository_alone_even_while_git_holds_its_lock(repo, tree):
    tree.sh(
        "echo K=secret > .env; echo u > u; touch $(git rev-parse --git-dir)/index.lock; git init -q "
        "inner; echo i > inner/i"
    )
    before = picture(repo / ".git"), picture(tree.root)
    assert save(tree)["skipped"] == ["inner/"]
    assert save(tree)["id"] == save(tree)["id"]
    assert (picture(repo / ".git"), picture(tree.root)) == before


def test_what_was_never_saved_is_never_removed_or_overwritten(configure, tree):
    configure("[checkpoints]\nmax_file_bytes = 1000\n")
    tree.sh(
        "seq 1000 > was-big; echo small > grows; echo old > .env; mkdir node_modules scratch; touch "
        "node_modules/x scratch/{1..1001}"
    )
    first = save(tree)
    assert first["skipped"] == ["scratch/", "was-big"]
    tree.sh(
        "echo small > was-big; seq 1000 > grows; seq 1000 > new-big; echo new > .env; echo n > new; rm "
        ".gitignore; git init -q inner"
    )
    result = undo(tree, first)
    assert (result["restored"], result["removed"]) == ([".gitignore"], ["new"])
    assert {".env", "grows", "new-big", "inner/"} <= set(result["kept"])
    assert (
        tree.sh("cat was-big .env; wc -l < grows; ls node_modules; ls scratch | wc -l")
        == "small\nnew\n1000\nx\n1001"
    )
    assert undo(tree, first, paths=["."])["restored"] == []
    assert undo(tree, first, paths=[".env"])["restored"] == [".env"]


def test_a_moved_head_needs_move_branch_which_brings_back_collected_commits(agent, repo, tree):
    lost = commit(tree.root, {"precious": "p\n"})
    first = save(tree)
    tree.sh("git reset -q --hard HEAD~; git update-ref -d ORIG_HEAD")
    later = commit(tree.root, {"later": "l\n"})
    collect_garbage(repo)
    assert not git(repo, "cat-file", "-t", lost, check=False)
    assert (
        agent.refused("workspace.undo", workspaceId=tree.id, checkpointId=first["id"]).code == "INVALID_STATE"
    )
    undo(tree, first, paths=["precious"])
    assert tree.sh("git rev-parse HEAD; git status --short") == f"{later}\n?? precious"
    redo = undo(tree, first, moveBranch=True)
    assert tree.sh("git rev-parse work; git status --short; git fsck --no-dangling") == lost
    undo(tree, redo, moveBranch=True)
    assert tree.sh("git rev-parse work") == later


def test_a_chmod_in_the_second_of_the_last_checkpoint_is_saved(tree):
    (tree.root / "README.md").chmod(0o644)
    first = save(tree)
    for mode in (0o600, 0o640, 0o660):
        undo(tree, first)
        save(tree)
        (tree.root / "README.md").chmod(mode)
        changed = save(tree)
        undo(tree, first)
        assert stat.S_IMODE((tree.root / "README.md").stat().st_mode) == 0o644
        undo(tree, changed)
        assert stat.S_IMODE((tree.root / "README.md").stat().st_mode) == mode


STEPS = [
    "echo $RANDOM >> README.md",
    "mkdir -p d/e && echo $RANDOM > d/e/f",
    "rm -rf d; echo $RANDOM > d",
    "rm -rf src",
    "git add -A",
    "git commit -qam Step",
    "git reset -q --hard",
    "git clean -qfd",
    "git reset -q --hard HEAD~",
    "git stash -qu",
    "chmod 600 README.md",
    "chmod +x package.json",
    "ln -sfn $RANDOM link",
    "rm -rf src; ln -s ../../repo src",
    "git rm -qr --cached src",
    "git mv README.md READ.md",
    "rm -f link; echo $RANDOM > link",
    "git checkout -q -- .",
]


@pytest.mark.parametrize("seed", [1, *(pytest.param(n, marks=pytest.mark.slow) for n in range(2, 30))])
def test_random_edits_wrecks_undos_and_redos_always_give_the_exact_bytes(tree, seed):
    chance, saved = random.Random(seed), []
    for _ in range(30):
        if saved and chance.random() < 0.3:
            (checkpoint, expected), now = chance.choice(saved), state(tree)
            saved.append((undo(tree, checkpoint, moveBranch=True), now))
            assert state(tree) == expected
        else:
            tree.sh(
                f"({chance.choice(STEPS).replace('$RANDOM', str(chance.randrange(10, 99)))}) 2>&1 || true"
            )
            saved.append((save(tree), state(tree)))


@pytest.mark.parametrize("operation_id", ["undo-1", None])
def test_an_interrupted_undo_is_finished(agent, host, repo, tree, operation_id):
    first, before = save(tree), state(tree)
    tree.sh("rm README.md package.json; echo n > new")
    with killed_once((tree.root / "README.md").exists):
        undo(tree, first, operationId=operation_id)
    if operation_id:
        undo(tree, first, operationId=operation_id)
    else:
        undo_move.finish_abandoned(host, workspaces.get(host.db, tree.id))
    assert state(tree) == before
    assert host.interrupted() == []


def test_a_diff_against_a_checkpoint_and_a_files_versions(agent, tree):
    ids = []
    for text in ("1", "1; touch other", "2"):
        tree.sh(f"echo K={len(ids)} > .env; >README.md echo {text}")
        ids.append(save(tree)["id"])
    assert [
        each["id"]
        for each in agent.call("workspace.checkpoints", workspaceId=tree.id, path="README.md")["checkpoints"]
    ] == ids[:0:-1]
    found = agent.call("workspace.diff", workspaceId=tree.id, against=ids[0], patch=True)
    assert [each["path"] for each in found["files"]] == ["README.md", "other"]
    assert ".env" not in found["patch"]


def test_the_hook_saves_for_a_client_that_calls_no_tool_and_one_command_undoes(repo):
    event = json.dumps(
        {
            "hook_event_name": "PreToolUse",
            "session_id": "s",
            "cwd": str(repo),
            "tool_name": "Bash",
            "tool_input": {"command": "git clean -fdx"},
        }
    )
    (repo / "only-copy").write_text("x")
    for _ in range(2):
        assert moorage("hook", stdin=event).stdout == ""
    sh(repo, "git clean -qfdx")
    assert "before git clean -fdx" in moorage("undo", cwd=repo, code=1).stdout
    assert not (repo / "only-copy").exists()
    assert "restore only-copy" in moorage("undo", "--yes", cwd=repo).stdout
    assert (repo / "only-copy").exists()
    assert len(json.loads(moorage("checkpoints", "--json", cwd=repo).stdout)["checkpoints"]) == 3


def test_servers_share_one_timer(connect, configure, home, person, repo):
    configure("[checkpoints]\ninterval_seconds = 0.2\n")
    project = person.call("session.status")["projectId"]
    (repo / "draft").write_text("x")
    connect(), connect()

    def refs():
        return git(
            home / f"checkpoints/{project}.git", "for-each-ref", "--format=%(refname)", check=False
        ).split()

    assert git(home / f"checkpoints/{project}.git", "show", f"{eventually(refs)[0]}:files/draft") == "x"
    (repo / "second").touch()
    eventually(lambda: len(refs()) > 1)
    assert len(refs()) == 2


def test_what_is_not_protected_says_so_and_holds_nothing_up(agent, host, configure, repo, tmp_path):
    configure("[checkpoints]\ntotal_bytes = 10\n")
    assert agent.call("activity.start", command="true", waitSeconds=20)["activity"]["succeeded"]
    assert "total_bytes" in agent.call("session.status")["unprotected"]
    assert "is not protected" in moorage("doctor", cwd=repo).stdout
    (tmp_path / "plain").mkdir()
    for root, why in ((tmp_path / "plain", "plain folder"), (make_repo(Path.home()), "home directory")):
        assert why in host.call(host.client(root), "session.status")["unprotected"]


def test_a_data_folder_is_skipped_and_a_discarded_worktrees_go_with_it(person, configure, home):
    configure("[checkpoints]\ntotal_bytes = 400000\n")
    tree = Worktree.create(person, "work")
    tree.sh("mkdir data; for n in 1 2 3; do seq $n 10000 > data/$n; done; echo precious > notes")
    assert save(tree)["skipped"] == ["data/"]
    blob, (store,) = tree.sh("git hash-object notes"), home.glob("checkpoints/*.git")
    assert git(store, "cat-file", "-p", blob) == "precious"
    tree.clean(discard=True)
    assert not git(store, "cat-file", "-p", blob, check=False)


def test_a_newer_store_is_refused_untouched(agent, home, tree):
    save(tree)
    (config,) = home.glob("checkpoints/*.git/config")
    config.write_text(config.read_text().replace("format = 1", "format = 2"))
    assert "newer Moorage" in agent.refused("workspace.checkpoint", workspaceId=tree.id).message


def test_undo_unasked_takes_back_a_whole_wreck_but_never_later_work(tree):
    for step in ("echo work >> README.md; echo work > new", "git reset -q --hard", "git clean -qfd"):
        tree.sh(step)
        save(tree)
    moorage("undo", "--yes", cwd=tree.root)
    assert tree.sh("tail -1 README.md; cat new") == "work\nwork"
    for step in ("true", "rm new", "echo later > later"):
        tree.sh(step)
        save(tree)
    assert "you must choose" in moorage("undo", "--yes", cwd=tree.root, code=1).stderr
    assert (tree.root / "later").exists()


def test_a_worktree_that_lost_its_git_file_too_says_how_to_get_back(repo, tree):
    tree.sh("echo work > new")
    save(tree)
    tree.sh("rm -rf * .[a-z]*")
    assert "git worktree repair" in moorage("undo", "--yes", cwd=tree.root, code=1).stderr
    git(repo, "worktree", "repair")
    moorage("undo", "--yes", cwd=tree.root)
    assert (tree.root / "new").read_text() == "work\n"
