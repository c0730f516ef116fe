import json
import os
import sys

import pytest

from examples.scripted_model import fail, stall
from mcp_server.planning.projects import manifests
from tests.planning.steps import folder, project_ids, task_at
from tests.support.repos import git, make_repo

WEB = json.dumps({"description": "A shop", "dependencies": {"vue": "3"}, "devDependencies": {"vite": "6"}})


@pytest.mark.parametrize(
    ("files", "stack"),
    [
        (
            {"package.json": WEB, "tsconfig.json": "// any", "src-tauri/x": ""},
            "node typescript tauri vue vite",
        ),
        ({"package.json": "\ufeff\r\n" + WEB + "\r\n"}, "node vue vite"),
        ({"package.json": '{"dependencies": {"preact": "1", "next": "1"}, "workspaces": null}'}, "node next"),
        ({"pyproject.toml": '[project]\r\ndependencies = ["Django>=5", "flask-cors"]'}, "python django"),
        ({"Cargo.toml": "[package]\ndescription.workspace = true", "go.mod": ""}, "rust go"),
        ({"POM.XML": "", "Shop.csproj": ""}, "java csharp"),
        ({"main.py": "import flask"}, ""),
    ],
)
def test_the_stack_comes_from_the_manifests(tmp_path, files, stack):
    assert manifests.survey(folder(tmp_path / "it", files)).stack == stack.split()


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ('{"name": ', "line 1"),
        ("[]", "object"),
        (WEB.encode("utf-16"), "UTF-8"),
        (" " * 2**20 + "{}", "1 MiB"),
        ("[" * 100_000, "nested too deeply"),
        (None, "not a file"),
    ],
    ids=["cut", "array", "utf-16", "huge", "deep", "pipe"],
)
def test_an_unreadable_manifest_is_named_and_changes_nothing(me, tmp_path, content, cause):
    path = folder(tmp_path / "it", content and {"package.json": content})
    if content is None:
        os.mkfifo(path / "package.json")
    planned = me.call("project.create", name="Planned")["project"]
    for error in (
        me.refused("project.create", path=str(path)),
        me.refused("project.bind", projectId=planned["id"], path=str(path)),
    ):
        assert error.code == "INVALID_DOCUMENT"
        assert "package.json" in error.message
        assert cause in error.message
    assert me.call("project.list")["projects"] == [planned]
    assert me.call("project.create", path=str(path), stack=["node"])["project"]["stack"] == ["node"]


@pytest.fixture
def code(tmp_path):
    root = tmp_path / "code"
    mono = {
        "package.json": '{"workspaces": ["libs/**", "../api"]}',
        "apps/web/package.json": WEB,
        "apps/web/packages/deep/package.json": "{}",
        "apps/notes/README.md": "no manifest",
        "libs/ui/package.json": '{"workspaces": ["*"]}',
        "libs/ui/inner/package.json": "{}",
        "node_modules/left-pad/package.json": "{}",
    }
    git(make_repo(root / "mono", mono), "worktree", "add", root / "mono-side")
    return folder(root, {"api/go.mod": "", "broken/package.json": "{", "photos/a.txt": "", "a/b/go.mod": ""})


def test_discovery_goes_one_monorepo_level_deep_and_stores_nothing(me, code):
    found = me.call("project.discover", path=str(code))["candidates"]
    names = [os.path.relpath(each["path"], code) for each in found]
    assert names == ["api", "broken", "mono", "mono/apps/web", "mono/libs/ui"]
    assert "package.json cannot be read" in found[1]["problem"]
    assert (found[3]["packageOf"], found[3]["stack"]) == (str(code / "mono"), ["node", "vue", "vite"])
    cursor = me.call("project.discover", path=str(code), limit=3)["nextCursor"]
    assert me.call("project.discover", path=str(code), cursor=cursor, limit=1)["candidates"] == [found[3]]
    assert project_ids(me) == []


def test_each_import_stands_alone_and_a_repeat_adds_nothing(me, code):
    paths = [each["path"] for each in me.call("project.discover", path=str(code))["candidates"]]
    report = me.call("project.import", paths=[*paths, str(code / "absent"), f"{code}/api/"])
    assert len(report["imported"]) == 4
    assert [os.path.basename(each["path"]) for each in report["skipped"]] == ["broken", "absent", ""]
    assert me.call("project.import", paths=paths)["imported"] == []
    projects = me.call("project.list")["projects"]
    assert [each["name"] for each in projects] == ["api", "mono", "ui", "web"]
    assert (projects[3]["description"], projects[3]["describedBy"]) == ("A shop", "rules")
    marks = [each["bound"] for each in me.call("project.discover", path=str(code))["candidates"]]
    assert marks == [True, False, True, True, True]


def test_a_package_shares_its_repositorys_sessions_and_moves_with_it(me, agent, code):
    mono, web = (
        me.call("project.create", path=str(code / name))["project"] for name in ("mono", "mono/apps/web")
    )
    client = agent(code / "mono/apps/web")
    task_id = task_at(client, "in_progress", projectId=web["id"])
    assert client.call("task.get", taskId=task_id)["task"]["sessionId"] == client.caller.session_id
    me.call("project.bind", projectId=mono["id"], path=str((code / "mono").rename(code / "moved")))
    assert me.call("project.get", projectId=web["id"])["project"]["path"] == str(code / "moved/apps/web")


def test_a_model_describes_from_the_readme_and_manifests_alone(me, model, tmp_path):
    scripted = model(['Here:\n```json\n{"description": "Sells tea.", "stack": ["Vue", "redis"]}\n```'])
    readme = (
        "\ufeff---\r\nlayout: home\r\n---\r\n[![ci](https://img.shields.io/ci.svg)](x)\r\n- [Usage](#usage)\r\n"
        "# Tea\r\n![architecture](docs/plan.png)\r\nredis://app:hunter2hunter2@db/0\r\n" + "long " * 9000
    )
    path = folder(
        tmp_path / "it", {"Readme.md": readme, "package.json": WEB, "main.js": "SOURCE", ".env": "PRIVATE"}
    )
    (path / "go.mod").symlink_to(folder(tmp_path / "outside", {"key": "PRIVATE"}) / "key")
    project = me.call("project.create", path=str(path), describe=True)["project"]
    assert (project["description"], project["describedBy"]) == ("Sells tea.", "model")
    assert project["stack"] == ["go", "node", "vue", "vite", "redis"]
    (sent,) = scripted.requests[0].user_texts
    assert "![architecture](docs/plan.png)" in sent
    assert "A shop" in sent
    assert len(sent) < 10_000
    for unwanted in ("SOURCE", "PRIVATE", "hunter2", "shields", "#usage", "layout"):
        assert unwanted not in sent
    assert (
        "describedBy" not in me.call("project.update", projectId=project["id"], description="Mine")["project"]
    )


@pytest.mark.parametrize(
    "reply", [None, stall(), fail(400), "I cannot say."], ids=["none", "slow", "error", "prose"]
)
def test_the_rules_stand_in_for_a_model_and_say_so(me, model, configure, tmp_path, reply):
    if reply:
        model([reply])
    if getattr(reply, "stall", None):
        configure("[planning]\nmodel_timeout_seconds = 0.3")
    result = me.call(
        "project.create", path=str(folder(tmp_path / "it", {"package.json": WEB})), describe=True
    )
    assert (result["project"]["description"], result["project"]["describedBy"]) == ("A shop", "rules")
    assert "The rules stood in" in result["note"]


def test_no_model_is_asked_unless_that_was_wanted(me, model, code):
    scripted = model([])
    me.call("project.import", paths=[str(code / "mono/apps/web")])
    me.call("project.discover", path=str(code))
    assert scripted.requests == []


@pytest.mark.skipif(sys.platform == "darwin", reason="its volumes take only UTF-8 names")
def test_an_odd_folder_hides_no_other(me, tmp_path):
    folder(tmp_path / "code" / os.fsdecode(b"caf\xe9"), {"go.mod": ""})
    members = json.dumps({"workspaces": ["libs/*", "!libs/old"]})
    folder(tmp_path / "code/shop", {"package.json": members, "libs/new/go.mod": "", "libs/old/go.mod": ""})
    odd, *rest = me.call("project.discover", path=str(tmp_path / "code"))["candidates"]
    assert "not UTF-8" in odd["problem"]
    assert [os.path.basename(each["path"]) for each in rest] == ["shop", "new"]


def test_gits_own_folder_is_no_project(me, repo):
    assert "git's own data" in me.refused("project.create", path=str(repo / ".git")).message


def test_a_preview_shows_the_model_the_folders_and_stores_nothing(me, model, tmp_path):
    scripted = model(['{"description": "A shop.", "stack": ["Go"]}'])
    path = folder(tmp_path / "shop", {"package.json": WEB, "checkout/basket.js": ""})
    before = me.call("project.list")["projects"]
    assert me.call("project.preview", path=str(path))["description"] == "A shop."
    assert "checkout/" in scripted.requests[0].user_texts[0]
    assert me.call("project.list")["projects"] == before
