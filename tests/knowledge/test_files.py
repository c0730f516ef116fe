import json
import subprocess
import tracemalloc

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mcp_server import open_host
from mcp_server.knowledge import formats, store
from mcp_server.knowledge.models import Draft, Entry
from tests.support.clients import MOORAGE, Direct, eventually

GUIDE = """Read this first.

# Shop

## Testing
Run `make test`.

```sh
# not a heading
make test
```

### Flaky ones
Retry nothing.

## Empty

Deploying
---------
Tag main.
"""
SAID = ("id", "title", "content", "kind", "tags", "confidence", "sourceRef", "reasoning", "status")


@pytest.fixture
def teammate(tmp_path, monkeypatch, host):
    """A person with a store of their own."""
    monkeypatch.setenv("MOORAGE_HOME", str(tmp_path / "theirs"))
    with open_host() as theirs:
        yield Direct(theirs, theirs.person())


def entries(who, **filters):
    return who.call("knowledge.list", **filters)["entries"][::-1]


def load(who, path, **options):
    return who.call("knowledge.import", path=str(path), **options)


def test_export_then_import_changes_nothing(me, teammate, publish, propose, tmp_path):
    publish(
        "Vite: blank page (prod: only)",
        "    indented\n\n---\n# Heading\nkey: value",
        tags=["no", "a, b", "1.10"],
    )
    publish(
        "../../白屏", "---\n内容", kind="diagnosis", confidence="low", sourceRef="a\n---\nb", reasoning="null"
    )
    propose("Not reviewed")
    assert me.call("knowledge.export", path=str(tmp_path / "kb"))["written"] == 2
    files = {file: file.read_bytes() for file in (tmp_path / "kb").iterdir()}
    assert load(teammate, tmp_path / "kb", publish=True)["imported"] == len(files) == 2
    ours, theirs = (
        sorted([entry.get(name) for name in SAID] for entry in entries(who, status="published"))
        for who in (me, teammate)
    )
    assert ours == theirs
    for who in (me, teammate):
        assert load(who, tmp_path / "kb")["imported"] == 0
        assert who.call("knowledge.export", path=str(tmp_path / "kb"))["written"] == 0
    teammate.call("knowledge.export", path=str(tmp_path / "again"))
    assert {file.name: file.read_bytes() for file in (tmp_path / "again").iterdir()} == {
        file.name: data for file, data in files.items()
    }


TEXT = st.text(
    st.characters(exclude_categories=["Cs"], exclude_characters="\0")
    | st.sampled_from("-:#\n\r '\"\x85\u2028\ufeff"),
    max_size=20,
)


@settings(max_examples=150)
@given(TEXT.filter(str.strip), TEXT.filter(str.strip), st.lists(TEXT, max_size=3), TEXT)
def test_any_entry_survives_its_file(tmp_path, title, content, tags, source):
    draft = Draft(
        title=title, content=content, kind="pitfall", tags=tags, source_ref=source if source.strip() else None
    )
    entry = Entry(
        **dict(draft), id="", status="published", verified=True, reuse_count=0, created_at="", updated_at=""
    )
    (tmp_path / "entry.md").write_text(formats.as_markdown(entry, "kn-0123456789ab"))
    (item,) = formats.read(tmp_path / "entry.md")
    assert dict(item.draft) == dict(draft)


def test_a_team_edits_through_git(me, teammate, publish, tmp_path):
    folder = tmp_path / "kb"
    publish("Redis pool", "Size 10.")
    me.call("knowledge.export", path=str(folder))
    (file,) = folder.iterdir()
    load(teammate, folder, publish=True)

    file.write_text(file.read_text().replace("10.", "20."))
    assert me.call("knowledge.export", path=str(folder))["changed"] == [str(file)]
    assert load(me, folder)["revised"] == 1
    assert [entry["content"] for entry in entries(me, status="published")] == ["Size 10."]
    load(me, folder, publish=True)
    assert [entry["content"] for entry in entries(me, status="published")] == ["Size 20."]

    revision = me.call("knowledge.revise", id=entries(me, status="published")[0]["id"])["entry"]["id"]
    me.call("knowledge.update", id=revision, tags=["cache"])
    me.call("knowledge.updateStatus", id=revision, status="published")
    assert me.call("knowledge.export", path=str(folder))["written"] == 1
    assert list(folder.iterdir()) == [file]
    load(teammate, folder, publish=True)
    assert [(e["content"], e["tags"]) for e in entries(teammate, status="published")] == [
        ("Size 20.", ["cache"])
    ]

    me.call("knowledge.updateStatus", id=revision, status="archived")
    assert me.call("knowledge.export", path=str(folder))["outdated"] == [str(file)]
    assert load(me, folder, publish=True)["published"] == 0


def test_a_file_copied_as_a_template_replaces_nothing(me, teammate, publish, tmp_path):
    folder = tmp_path / "kb"
    publish("Redis pool", "Size 10.")
    me.call("knowledge.export", path=str(folder))
    (file,) = folder.iterdir()
    (folder / "a-copy.md").write_text(file.read_text().replace("Redis pool", "Kafka batch"))
    for who in (me, teammate, me, teammate):
        load(who, folder, publish=True)
        assert sorted(entry["title"] for entry in entries(who)) == ["Kafka batch", "Redis pool"]
        assert len(entries(who, status="published")) == 2


@pytest.mark.parametrize(
    "saved", [GUIDE, "\ufeff" + GUIDE.replace("\n", "\r\n"), f"---\nglobs: x\n---\n{GUIDE}"]
)
def test_a_guide_is_split_by_heading_once(me, tmp_path, saved):
    file = tmp_path / "CLAUDE.md"
    file.write_bytes(saved.encode())
    assert load(me, file)["imported"] == 4
    assert [(entry["title"], entry["content"], entry["tags"]) for entry in entries(me, status="candidate")][
        ::-1
    ] == [
        ("CLAUDE.md", "Read this first.", []),
        ("Testing", "Run `make test`.\n\n```sh\n# not a heading\nmake test\n```", []),
        ("Flaky ones", "Retry nothing.", ["Testing"]),
        ("Deploying", "Tag main.", []),
    ]
    edited, rejected = entries(me)[1:3]
    me.call("knowledge.update", id=edited["id"], content="Run the tests.")
    me.call("knowledge.updateStatus", id=rejected["id"], status="archived")
    assert (load(me, file)["duplicates"], len(entries(me))) == (4, 4)

    file.write_bytes(saved.replace("Tag main", "Tag trunk").encode())
    assert load(me, file)["revised"] == 1
    assert [e["content"] for e in entries(me, status="candidate") if e["title"] == "Deploying"] == [
        "Tag trunk."
    ]


def test_bad_files_are_named_and_the_rest_go_in(me, tmp_path):
    folder = tmp_path / "kb"
    folder.mkdir()
    bad = {
        "colon.md": b"---\nkind: pitfall\ntitle: Vite: blank page\n---\nText",
        "deep.md": b"---\ntitle: " + b"[" * 5000 + b"\n---\nText",
        "empty.md": b"---\nkind: pitfall\n---\n",
        "kind.md": b"---\ntitle: Odd\nkind: gossip\n---\nText",
        "open.md": b"---\ntitle: Never closed\nText",
        "wide.md": "# Title\nText".encode("utf-16"),
    }
    for name, data in {
        **bad,
        "good.MD": b"\n---\nTitle: 404\nKind: Review rule\ntags: a, no\n---\nText",
    }.items():
        (folder / name).write_bytes(data)
    report = load(me, folder)
    assert [error["path"] for error in report["errors"]] == [str(folder / name) for name in bad]
    assert report["errors"][0]["line"] == 3
    assert [(e["title"], e["kind"], e["tags"]) for e in entries(me)] == [("404", "review_rule", ["a", "no"])]
    assert me.refused("knowledge.import", path=str(folder / "absent")).code == "NOT_FOUND"
    assert me.refused("knowledge.export", path=str(folder / "good.MD")).code == "INVALID_ARGUMENT"


def test_bad_lines_are_named_and_the_rest_go_in(me, tmp_path, home):
    lines = [
        b'\xef\xbb\xbf{"content": "Only content\\nand more", "id": 7, "colour": "red"}',
        b"",
        b"{broken",
        b'["a list"]',
        b'{"title": "No content"}',
        b'{"content": "caf\xe9"}',
        b'{"content": "half \\ud800"}',
        b"[" * 100_000,
        json.dumps({"content": "x" * 70_000}).encode(),
        json.dumps({"content": f"{'word ' * 12}amqp://me:hunter2hunter2@queue"}).encode(),
    ]
    (tmp_path / "all.jsonl").write_bytes(b"\r\n".join(lines))
    report = load(me, tmp_path / "all.jsonl", publish=True)
    assert [error["line"] for error in report["errors"]] == [3, 4, 5, 6, 7, 8, 9]
    assert (report["imported"], report["masked"], report["ignoredFields"]) == (2, 1, ["colour"])
    assert entries(me)[0]["title"] == "Only content"
    assert not any(b"hunter" in file.read_bytes() for file in home.glob("moorage.db*"))


def test_a_killed_import_is_finished_by_the_next(me, host, tmp_path):
    file = tmp_path / "many.jsonl"
    file.write_text("".join(f'{{"content": "Fact number {number}"}}\n' for number in range(2000)))
    with subprocess.Popen(
        [*MOORAGE, "knowledge", "import", file], cwd=tmp_path, stdout=subprocess.DEVNULL
    ) as process:
        eventually(lambda: store.inbox_count(host.db), 90)
        process.kill()
    assert load(me, file)["duplicates"] > 0
    assert store.inbox_count(host.db) == 2000


def test_a_file_without_an_id_is_known_by_its_name_and_title(me, tmp_path):
    file = tmp_path / "note.md"
    for title, content in (
        ("Redis pool", "Size 10."),
        ("Redis pool", "Size 20."),
        ("Kafka batch", "Size 5."),
    ):
        file.write_text(f"---\ntitle: {title}\n---\n{content}")
        load(me, file, publish=True)
    assert [entry["content"] for entry in entries(me, status="published")] == ["Size 20.", "Size 5."]


@pytest.mark.parametrize("addition", ["owner: payments", "reasoning: Measured in May"])
def test_export_keeps_what_someone_added_to_a_file(me, publish, tmp_path, addition):
    old = publish("Redis pool", "Size 10.")
    me.call("knowledge.export", path=str(tmp_path / "kb"))
    (file,) = (tmp_path / "kb").iterdir()
    file.write_text(file.read_text().replace("kind:", f"{addition}\nkind:"))
    new = me.call("knowledge.revise", id=old)["entry"]["id"]
    me.call("knowledge.update", id=new, content="Size 20.")
    me.call("knowledge.updateStatus", id=new, status="published")
    assert me.call("knowledge.export", path=str(tmp_path / "kb"))["changed"] == [str(file)]
    assert addition in file.read_text()


@pytest.mark.parametrize("name", ["all.json", "all.jsonl"])
def test_a_json_array_is_imported(me, tmp_path, name):
    (tmp_path / name).write_text('\ufeff[\r\n{"content": "One"},\r\n{"content": "Two"}\r\n]')
    assert not load(me, tmp_path / name)["errors"]
    assert [entry["title"] for entry in entries(me)] == ["One", "Two"]


@pytest.mark.parametrize("globs", ["**/*.ts", "*.ts,*.tsx", "", '["a/*"]', "{a,b}/**"])
def test_a_cursor_rule_is_imported_whatever_its_globs(me, tmp_path, globs):
    rule = f"---\ndescription: Use: types\nglobs: {globs}\nalwaysApply: false\n---\n# Types\nNo `any`.\n"
    (tmp_path / "types.mdc").write_text(rule)
    assert not load(me, tmp_path / "types.mdc")["errors"]
    assert "Types" in entries(me)[0]["title"]


def test_yaml_aliases_are_refused_before_they_expand(me, tmp_path):
    levels = "".join(f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]\n" for n in range(1, 10))
    (tmp_path / "bomb.md").write_text(f"---\ntitle: Bomb\na0: &a0 x\n{levels}tags: *a9\n---\nText")
    assert "alias" in load(me, tmp_path / "bomb.md")["errors"][0]["message"]


def test_no_part_of_a_known_secret_is_kept_from_a_file(me, tmp_path, home, monkeypatch):
    secret = "zebrazebrazebrazebra42"
    monkeypatch.setenv("SHOP_API_KEY", secret)
    (folder := tmp_path / "notes").mkdir()
    (folder / "guide.md").write_text(f"# Guide\n## The key is {secret}\n### Use\nSend it.\n")
    (folder / "one.md").write_text(
        f"---\ntitle: Key {secret}\nproject: {secret}\n{secret}: 1\n---\nKeep it.\n"
    )
    (folder / "cut.jsonl").write_text(json.dumps({"content": f"{'x' * 65} {secret}"}))
    assert me.call("knowledge.import", path=str(folder), publish=True)["masked"] == 3
    assert not any(b"zebra" in file.read_bytes() for file in home.rglob("*") if file.is_file())


def test_a_long_list_is_read_with_memory_in_proportion(tmp_path):
    file = tmp_path / "list.md"
    file.write_text("# First\nShort.\n")
    list(formats.read(file))  # The parser is imported before the measuring begins.
    file.write_text("- a\n" * 5000 + "# Last\nShort.\n")
    tracemalloc.start()
    try:
        items = list(formats.read(file))
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert items[-1].draft.title == "Last"
    assert peak < 60 * file.stat().st_size
