import json
import os

import pytest
from typer.testing import CliRunner

from mcp_server.cli.knowledge import app
from tests.support.clients import moorage
from tests.support.repos import make_repo


@pytest.fixture
def run(repo, monkeypatch):
    monkeypatch.chdir(repo)

    def command(*arguments, typed="", code=0):
        result = CliRunner().invoke(
            app, ["knowledge", *map(str, arguments)], input=typed, catch_exceptions=False
        )
        assert result.exit_code == code, result.output
        return result.output

    return command


@pytest.fixture
def editor(tmp_path, monkeypatch):
    """An editor that applies a sed script."""

    def use(script):
        (tmp_path / "editor").write_text(f"""sed -e '{script}' "$1" > "$1.new" && mv "$1.new" "$1"\n""")
        monkeypatch.setenv("VISUAL", f"sh {tmp_path / 'editor'}")

    return use


def test_review_publishes_edits_rejects_and_skips(run, editor, me, propose):
    low = propose("Skipped \x1b[2J[bold]", confidence="low")
    medium = propose("Rejected")
    high = propose("Edited", "Size 10.", confidence="high", sourceRef="pool.py", tags=["cache"])
    editor("s/Size 10/Size 20/")
    output = run("review", typed="what\n\ne\np\nr\ns\n")
    assert "Source: pool.py" in output
    assert "1 still to review" in output
    assert "\x1b" not in output
    after = [me.call("knowledge.get", id=each)["entry"] for each in (high, medium, low)]
    assert [entry["status"] for entry in after] == ["published", "archived", "candidate"]
    assert (after[0]["content"], after[0]["sourceRef"], after[0]["tags"]) == (
        "Size 20.",
        "pool.py",
        ["cache"],
    )
    assert "1 still to review" in run("review")


def test_a_bad_edit_is_explained_and_changes_nothing(run, editor, me, propose):
    entry_id = propose("Kafka lag")
    editor("s/pitfall/gossip/")
    assert "Not saved: kind" in run("review", typed="e\nn\nq\n")
    assert me.call("knowledge.get", id=entry_id)["entry"]["kind"] == "pitfall"


def test_an_entry_s_life_at_the_command_line(run, editor, tmp_path, configure):
    entry = json.loads(run("add", "Redis pool", "-", "--tag", "cache", "--json", typed="Size 10.\n"))["entry"]
    assert entry["sourceProjectName"] == "repo"
    assert "Nothing published" in run("search", "redis")
    assert "there already" in run("add", "Redis pool", "Size 10.", "--publish")
    assert "Size 10." in run("search", "redis", "pool")
    assert entry["id"] not in run("list", "--stale")
    configure("[knowledge]\nstale_after_days = 0")
    assert entry["id"] in run("list", "--stale")

    editor("s/Size 10/Size 20/")
    run("revise", entry["id"], typed="p\n")
    (new,) = json.loads(run("search", "redis", "--json"))["entries"]
    assert new["content"] == "Size 20."
    assert f"replaced by {new['id']}" in run("show", entry["id"])
    assert "1 written" in run("export", tmp_path / "kb")
    assert "is archived" in run("archive", new["id"])
    run("delete", new["id"], typed="n\n", code=1)
    run("delete", new["id"], "--yes")
    assert new["id"] not in run("list")


def test_import_names_what_it_skipped(repo):
    (repo / "notes.jsonl").write_text('{"content": "Use pnpm"}\n{broken\n')
    done = moorage("knowledge", "import", "notes.jsonl", cwd=repo, code=1)
    assert "notes.jsonl:2: " in done.stdout
    assert "1 imported, 1 skipped" in done.stdout


def test_an_export_into_a_repository_leaves_out_other_projects_entries(repo, tmp_path):
    other = make_repo(tmp_path / "other")
    moorage("knowledge", "add", "Ours", "The tests need TZ=UTC.", "--publish", cwd=repo)
    moorage("knowledge", "add", "Theirs", "Billing runs at midnight.", "--publish", cwd=other)
    assert "--all" in moorage("knowledge", "export", "docs/lessons", cwd=repo).stdout
    assert [file.name[:4] for file in (repo / "docs/lessons").iterdir()] == ["ours"]
    moorage("knowledge", "export", "docs/lessons", "--all", cwd=repo)
    assert len(list((repo / "docs/lessons").iterdir())) == 2


def test_a_persons_write_is_synced_before_it_is_acknowledged(person, host, monkeypatch):
    person.call("session.status")
    synced = []
    monkeypatch.setattr(os, "fsync", lambda descriptor: synced.append(os.fstat(descriptor).st_ino))
    person.call(
        "knowledge.createCandidate", title="A rule", content="Never touch billing.", kind="convention"
    )
    assert os.stat(f"{host.db.path}-wal").st_ino in synced
