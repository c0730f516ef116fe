"""Conflicts between worktrees are told from their hunks, and git's own merge is the reference."""

import subprocess

from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.repos import commit, git
from tests.workspaces.worktrees import LINES, Worktree

EDITS = st.lists(
    st.tuples(
        st.integers(0, 8), st.integers(0, 2), st.lists(st.sampled_from(["x\n", "y\n", "z"]), max_size=2)
    ),
    min_size=1,
    max_size=2,
)
BASE = [f"line {number}\n" for number in range(8)]


def edited(edits):
    lines = list(BASE)
    for start, removed, added in edits:
        lines[start : start + removed] = added
    return "".join(lines)


def conflicts(agent):
    listed = agent.call("workspace.list", work=True)["workspaces"]
    return {
        workspace["branch"]: [other["branch"] for other in workspace["work"]["conflictsWith"]]
        for workspace in listed
        if "work" in workspace
    }


def test_hunks_collide_just_where_git_finds_a_conflict(repo):
    from mcp_server.vcs import hunks

    base = commit(repo, {"file": "".join(BASE)})

    def side(edits):
        git(repo, "checkout", "-q", "--detach", base)
        (repo / "file").write_text(edited(edits))
        git(repo, "commit", "-qam", "Edit", "--allow-empty")
        return git(repo, "rev-parse", "HEAD"), next(
            iter(hunks.between(repo, base, "HEAD", ["file"]).values()), []
        )

    @settings(max_examples=60)
    @given(EDITS, EDITS)
    def agrees(our_edits, their_edits):
        ours, our_hunks = side(our_edits)
        theirs, their_hunks = side(their_edits)
        merged = subprocess.run(
            ["git", "-C", repo, "merge-tree", "--write-tree", ours, theirs], capture_output=True
        )
        assert hunks.collide(our_hunks, their_hunks) == bool(merged.returncode)

    agrees()


def test_no_pair_is_merged_when_worktrees_cut_at_different_times_edit_one_file(agent, repo, monkeypatch):
    from mcp_server.vcs import objects

    for number in range(1, 7):
        tree = Worktree.create(agent, f"w{number}")
        tree.sh(f"perl -pi -e 's/^line {min(number, 5) * 4}$/by {number}/' src/app.py")
        commit(repo, {"src/app.py": LINES + "more\n" * number})
    merges = []
    merge = objects.merge
    monkeypatch.setattr(objects, "merge", lambda *arguments: merges.append(1) or merge(*arguments))
    assert conflicts(agent) == {"w1": [], "w2": [], "w3": [], "w4": [], "w5": ["w6"], "w6": ["w5"]}
    assert len(merges) <= 2 * 6


def test_a_merge_driver_is_obeyed(agent, repo):
    commit(repo, {".gitattributes": "README.md merge=union\n"})
    for name in ("one", "two"):
        Worktree.create(agent, name).sh(f"echo {name} >> README.md")
    assert conflicts(agent) == {"one": [], "two": []}
