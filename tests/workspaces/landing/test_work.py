"""Seeing a worktree's work: counts, diffs and predicted conflicts."""

import pytest

from tests.support.repos import commit, git
from tests.workspaces.worktrees import LINES, Worktree, picture, sh


def work_of(agent):
    return {
        each["branch"]: each.get("work") for each in agent.call("workspace.list", work=True)["workspaces"]
    }


def test_work_is_commits_and_uncommitted_files_but_never_ignored_ones(client, repo):
    tree = Worktree.create(client, "work")
    tree.sh("git mv src/app.py src/main.py; git commit -qm Rename; echo more >> README.md; echo s3 > .env")
    tree.sh("printf 'a\\0b' > blob.bin; echo x > $'odd \\n\\t\"name'; echo staged > staged; git add staged")
    commit(repo, {"other": "1\n"})
    work = work_of(client)["work"]
    assert (work["target"], work["ahead"], work["behind"], work["files"], work["dirty"]) == (
        "main",
        1,
        1,
        5,
        True,
    )
    assert (work["added"], work["removed"], work["conflictsWith"]) == (3, 0, [])
    found = client.call("workspace.diff", workspaceId=tree.id, patch=True)
    files = {each["path"]: each for each in found["files"]}
    assert set(files) == {"README.md", "blob.bin", 'odd \n\t"name', "src/main.py", "staged"}
    assert files["src/main.py"]["oldPath"] == "src/app.py"
    assert files["blob.bin"]["binary"]
    assert [each["subject"] for each in found["commits"]] == ["Rename"]
    assert "+more" in found["patch"]
    assert len(client.call("workspace.diff", workspaceId=tree.id, against="head")["files"]) == 4
    assert client.call("workspace.diff", workspaceId=tree.id, paths=["src"])["fileCount"] == 1


def test_looking_changes_nothing_in_the_repository(agent, repo, tree):
    other = Worktree.create(agent, "other")
    for each in (tree, other):
        each.sh(f"echo {each.id} > README.md; echo {each.id} > untracked")
    before = picture(repo / ".git")
    assert work_of(agent)["work"]["conflictsWith"]
    agent.call("workspace.diff", workspaceId=tree.id, patch=True)
    assert picture(repo / ".git") == before


def test_conflicts_are_predicted_before_any_commit_and_only_real_ones(agent, repo):
    trees = {name: Worktree.create(agent, name) for name in ("top", "also-top", "bottom", "file", "folder")}
    trees["top"].sh("perl -pi -e 's/^line 1$/one/' src/app.py")
    trees["also-top"].sh("perl -pi -e 's/^line 1$/uno/' src/app.py")
    trees["bottom"].sh("perl -pi -e 's/^line 30$/thirty/' src/app.py")
    trees["file"].sh("echo x > thing")
    trees["folder"].sh("mkdir thing; echo x > thing/inner")
    commit(repo, {"src/app.py": LINES.replace("line 30", "last")})
    found = {
        name: [(each["branch"], each["paths"]) for each in work["conflictsWith"]]
        for name, work in work_of(agent).items()
        if work
    }
    assert found == {
        "top": [("also-top", ["src/app.py"])],
        "also-top": [("top", ["src/app.py"])],
        "bottom": [("main", ["src/app.py"])],
        "file": [("folder", ["thing"])],
        "folder": [("file", ["thing"])],
    }


@pytest.mark.slow
def test_a_diff_of_100000_lines_pages_and_notices_a_change(agent, tree):
    (tree.root / "big").write_text("".join(f"row {n}\n" for n in range(100_000)))
    for number in range(600):
        (tree.root / f"small-{number}").write_text("x\n")
    pages = [agent.call("workspace.diff", workspaceId=tree.id, patch=True)]
    while "nextCursor" in pages[-1]:
        pages.append(
            agent.call("workspace.diff", workspaceId=tree.id, patch=True, cursor=pages[-1]["nextCursor"])
        )
    assert not any("truncated" in page for page in pages)
    assert sum(len(page["files"]) for page in pages) == 601
    assert "".join(page["patch"] for page in pages).count("\n+row ") == 100_000
    tree.sh("echo y > big")
    assert (
        agent.refused("workspace.diff", workspaceId=tree.id, patch=True, cursor=pages[0]["nextCursor"]).code
        == "STALE_CHECK"
    )


def test_an_agent_is_not_shown_secrets_in_a_patch(agent, person, tree):
    tree.sh("echo API_TOKEN=tok-8f3a9c1d > .env.production; echo 'key = \"tok-8f3a9c1d\"' > config.py")
    found = agent.call("workspace.diff", workspaceId=tree.id, patch=True)
    assert "tok-8f3a9c1d" not in found["patch"]
    assert found["files"][0]["withheld"]
    assert "API_TOKEN=tok-8f3a9c1d" in person.call("workspace.diff", workspaceId=tree.id, patch=True)["patch"]


def test_the_target_is_the_local_name_of_the_base(agent, repo, tmp_path):
    git(repo, "branch", "release")
    git(tmp_path, "clone", "-q", "--bare", repo, "remote.git")
    sh(repo, f"git remote add origin {tmp_path}/remote.git; git fetch -q; git branch -qD release")
    Worktree.create(agent, "fix", baseRef="origin/release")
    git(repo, "worktree", "add", "-q", "-b", "plain", tmp_path / "plain")
    assert {name: work["target"] for name, work in work_of(agent).items() if work} == {
        "fix": "release",
        "plain": "main",
    }
