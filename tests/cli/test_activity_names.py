"""A name, and `stop --all`, mean what is in the folder where the command is typed."""

import json

import pytest

from mcp_server.cli.main import main
from tests.support.clients import Direct
from tests.support.repos import git, make_repo


@pytest.fixture
def typed(monkeypatch, capsys):
    """Run a command in a folder, in this process, and return what it printed."""

    def run(folder, *arguments, code=0):
        monkeypatch.chdir(folder)
        monkeypatch.setattr("sys.argv", ["moorage", *arguments])
        with pytest.raises(SystemExit) as ended:
            main()
        printed = capsys.readouterr()
        assert (ended.value.code or 0) == code, printed
        return printed

    return run


@pytest.fixture
def serve(host):
    def start(folder, name="web"):
        command = f"echo in {folder.name}; sleep 600"
        return Direct(host, host.client(folder)).call(
            "activity.start", command=command, name=name, readyPattern="in", waitSeconds=30
        )["activity"]["id"]

    return start


def stopped(printed):
    return {each["id"] for each in json.loads(printed.out)["activities"]}


def test_a_name_is_this_worktrees_then_this_projects_and_never_another_projects(typed, serve, repo, tmp_path):
    nested, beside, other = (
        repo / ".claude/worktrees/nested",
        tmp_path / "beside",
        make_repo(tmp_path / "other"),
    )
    for worktree in (nested, beside):
        git(repo, "worktree", "add", "-q", worktree)
    in_nested, in_beside, in_other = serve(nested), serve(beside), serve(other)
    (nested / "src").mkdir()
    assert typed(nested / "src", "logs", "web").out == "in nested\n"
    assert typed(tmp_path, "logs", "web", "--root", str(other)).out == "in other\n"
    ambiguous = typed(repo, "logs", "web", code=1).err
    assert in_nested in ambiguous
    assert str(beside) in ambiguous
    assert in_other not in ambiguous

    assert stopped(typed(nested, "stop", "web", "--json")) == {in_nested}
    again = typed(nested, "stop", "web", "--json")
    assert stopped(again) == {in_nested}, "a repeat stops no other worktree's"
    assert in_beside in again.err
    assert typed(repo, "logs", "web").out == "in beside\n"

    elsewhere = serve(other, "act-runner")
    assert elsewhere in typed(repo, "stop", "act-runner", code=1).err
    assert stopped(typed(tmp_path, "stop", "act-runner", "--json")) == {elsewhere}


def test_stop_all_stays_in_the_project(typed, serve, repo, tmp_path):
    git(repo, "worktree", "add", "-q", tmp_path / "beside")
    (tmp_path / "plain/src").mkdir(parents=True)
    ours = {serve(repo), serve(tmp_path / "beside")}
    in_plain, in_other = serve(tmp_path / "plain"), serve(make_repo(tmp_path / "other"))
    assert "--everywhere" in typed(tmp_path, "stop", "--all", code=1).err
    assert stopped(typed(make_repo(tmp_path / "plain/unused"), "stop", "--all", "--json")) == set()
    assert stopped(typed(tmp_path / "beside", "stop", "--all", "--json")) == ours
    assert stopped(typed(tmp_path / "plain/src", "stop", "--all", "--json")) == {in_plain}
    assert stopped(typed(repo, "stop", "--all", "--everywhere", "--json")) == {in_other}


def test_a_long_tail_does_not_reach_across_the_gap_in_a_capped_log(typed, client, repo):
    client.call("activity.start", command="seq 100000", name="count", maxLogBytes=80_000, waitSeconds=30)
    assert typed(repo, "logs", "count").out.startswith("1\n2\n")
    printed = typed(repo, "logs", "count", "--tail", "99999")
    numbers = list(map(int, printed.out.split()[1:]))
    assert numbers == list(range(numbers[0], 100_001))
    assert "were not kept" in printed.err


def test_a_worktree_does_not_stop_its_neighbours_server_by_name(typed, serve, repo, tmp_path):
    for name in ("a", "b"):
        git(repo, "worktree", "add", "-q", tmp_path / name)
    in_a = serve(tmp_path / "a")
    assert f"moorage stop {in_a}" in typed(tmp_path / "b", "stop", "web", code=1).err
