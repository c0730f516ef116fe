import hashlib
import json
import re
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from mcp_server.devloop.documents import contracts
from tests.devloop.playing import Play, case, prd, prd_page, sdd, unit
from tests.support.repos import make_repo


def test_a_new_loop_has_its_files_at_the_documented_paths(start, home):
    loop = start(prd="site", tokenBudget=1000)
    project = loop.json("project.json")
    assert loop.dir == home / "data/companies/default/projects" / project["id"]
    assert re.fullmatch(r"p-[a-z0-9]{6}", project["id"])
    assert (project["status"], project["token_budget"], project["compressOldRuns"]) == (
        "prd_drafting",
        1000,
        False,
    )
    assert loop.status()["project"] == project
    assert not loop.status()["l2GateOpen"]


def test_every_session_of_the_repository_sees_a_loop_and_no_other_does(start, connect, tmp_path):
    loop = start()
    (listed,) = connect().call("devloop.status")["loops"]
    assert (listed["id"], listed["name"], listed["status"]) == (
        loop.id,
        "Sample",
        listed["project"]["status"],
    )
    stranger = connect(root=make_repo(tmp_path / "other"))
    assert stranger.call("devloop.status")["loops"] == []
    assert stranger.refused("devloop.readDoc", loopId=loop.id, path="project.json").code == "NOT_FOUND"


def test_a_prd_is_refused_with_every_problem_and_its_page(start):
    loop = start(prd="site")
    before, pages = loop.files(), prd()[:-1]
    pages[1]["html"] = "<div>Not an article</div>"
    pages[2]["html"] = '<article data-doc="prd"><section><p>Bare</p></section></article>'
    pages[3] = prd_page(pages[3]["path"], top="<aside data-conflict>Which?</aside>")
    error = loop.refused("writeDoc", doc="prd", pages=pages)
    assert error.code == "INVALID_DOCUMENT"
    for expected in (
        "reading-guide.html: the whole page must be one <article",
        "product/background.html: section #section needs <h3>",
        "product/background.html: it has 0 of the 8 kinds",
        "product/personas.html: <aside data-conflict> belongs only",
        "at least one prototype",
    ):
        assert expected in error.message
    assert loop.files() == before


def test_a_draft_gathers_pages_and_says_what_is_still_wrong(start):
    loop = start(prd="site")
    drafted = loop.call("writeDoc", doc="prd", pages=prd()[1:], commit=False)
    assert (drafted["rev"], drafted["problems"]) == (0, ["index.html: this chapter is missing"])
    assert not (loop.dir / "prd").exists()
    assert loop.call("writeDoc", doc="prd", pages=prd()[:1])["rev"] == 1
    assert len(list((loop.dir / "prd").rglob("*.html"))) == 11
    assert loop.status()["project"]["status"] == "running"


def test_a_link_to_no_page_is_pointed_out(start):
    links = '<a href="../flows/x.html#a">a</a><a href="../index.html">b</a><a href="https://example.com/c.html">c</a>'
    written = start(prd="site").call("writeDoc", doc="prd", pages=[*prd(), prd_page("flow/more.html", links)])
    assert written["note"] == "These links lead to no page: flow/more.html → ../flows/x.html."


def test_a_brief_has_the_shared_design_and_the_dependencies_and_fits_a_result(start):
    loop = start(requirement="长\n" * 30_000)
    assert "Cut short" in loop.step("architect")["brief"]
    assert "truncated" not in loop.next()
    shared = "<section><h3>Conventions</h3><p>Errors are lists.</p></section>"
    loop.design(
        shared,
        unit("a-db", about="Owns a.py."),
        unit("b-be", "a-db", '"\n' * 40_000),
        unit("c-be", "b-be", "Mine."),
    )
    loop.finish(loop.step("architect"))
    loop.build("a-db")
    turn = loop.next()
    assert "truncated" not in turn
    assert "Mine." not in (brief := turn["step"]["brief"])
    assert "Conventions: Errors are lists." in brief
    assert "Owns a.py." in brief
    assert "units/b-be/contract.json" in brief


def test_a_revision_touches_only_its_pages_and_is_archived(start):
    loop = start(prd="site")
    loop.call("writeDoc", doc="prd", pages=prd())
    before = {path: text for path, text in loop.files().items() if path.is_relative_to(loop.dir / "prd")}
    page = prd_page(
        "product/scope.html", more='<section data-rev="0"><h3>OAuth 登录</h3><p>New.</p></section>'
    )
    written = loop.call("writeDoc", doc="prd", pages=[page], summary="Add OAuth", expectedRev=1)
    assert (written["rev"], written["diff"]["sections_added"]) == (2, ["product/scope.html#oauth-登录"])
    changed = {path.name for path, text in before.items() if path.read_bytes() != text}
    assert changed == {"scope.html", "search-index.json", "search-index.js"}
    text = loop.call("readDoc", path="prd/product/scope.html")["text"]
    assert re.findall(r'<(article|section)[^>]* data-rev="(\d)"', text) == [
        ("article", "2"),
        ("section", "1"),
        ("section", "2"),
    ]
    assert "OAuth" not in loop.call("readDoc", path="prd/product/scope.html", rev=1)["text"]
    entry = loop.lines("changelog")[-1]
    assert (entry["kind"], entry["rev"], entry["summary"], entry["diff"]) == (
        "prd_rev",
        2,
        "Add OAuth",
        written["diff"],
    )
    assert (loop.dir / entry["archive_ref"] / "product/scope.html").read_text() == text
    assert loop.refused("writeDoc", doc="prd", pages=[page], expectedRev=1).details == {"rev": 2}
    # A page that was read can be sent back as it is.
    assert loop.call("writeDoc", doc="prd", pages=[{**page, "html": text}])["rev"] == 2


def test_a_conflict_in_the_prd_waits_for_a_person(start, resolve):
    loop = start(prd="site")
    step = loop.step("pm")
    pages = [prd_page("index.html", top="<aside data-conflict>Free or paid?</aside>"), *prd()[1:]]
    loop.call("writeDoc", doc="prd", pages=pages)
    loop.finish(step)
    question = loop.question()
    assert "Free or paid?" in question["reason"]
    assert [answer["action"] for answer in question["answers"]] == ["answer"]
    assert loop.refused("resolve", action="answer", text="Free.").code == "PERMISSION_DENIED"
    resolve(loop, "answer", text="Free.")
    step = loop.step("pm")
    assert "Free." in step["brief"]
    assert loop.refused("finishStep", stepId=step["id"]).code == "INVALID_STATE"
    loop.call("writeDoc", doc="prd", pages=prd()[:1])
    loop.finish(step)
    assert loop.lines("changelog")[-1]["trigger"] == "human_feedback"
    assert "index.html" in loop.step("architect")["brief"]


def test_bad_sdds_are_refused_and_no_file_changes(start):
    loop = start()
    loop.design()
    before = loop.files()
    for sections, expected in [
        ([unit("a-be", "b-be"), unit("b-be", "c-be"), unit("c-be", "a-be")], "a-be → b-be → c-be → a-be"),
        ([unit("a-be", "a-be")], "a-be → a-be"),
        ([unit("a-be", "ghost-db")], "ghost-db, which is not a unit"),
        ([unit("v2-be")], "no digits"),
        ([unit("../up-be")], "needs an id"),
        ([unit("a-be"), unit("a-be")], "already defined"),
        ([unit("a-be", contract=" ")], "exactly one <pre data-contract>"),
        ([unit("a-be", acceptance="")], "<ul data-acceptance>"),
        ([unit("a-be").replace('type="be"', 'type="db"')], 'data-type="be"'),
        ([unit("a-be").replace("It works.", "Set<Link>")], "write &lt;"),
        (["<div>" * 100_000], "nested over 200"),
        (["<p>", *(f"<b id={n}>" for n in range(190)), "<p>x" * 5000], "open across many paragraphs"),
        ([f"<p><a href={'x' * 2000}>", "<p>x" * 5000], "open across many paragraphs"),
        ([], "from 1 to 1000 units"),
    ]:
        error = loop.refused("writeDoc", doc="sdd", pages=sdd(*sections))
        assert (error.code, expected in error.message) == ("INVALID_DOCUMENT", True), error.message
    assert "prd@rev1" in loop.refused("writeDoc", doc="sdd", pages=sdd(unit("a-be"), prd=7)).message
    assert loop.files() == before


def test_units_and_contracts_are_derived_and_removed_ones_archived(start):
    loop = start()
    loop.design(unit("a-db"), unit("b-be", "a-db", "\r\n    POST /x?y=1 -> <ok>\r\n      more é\r\n  "))
    digest = "sha256:" + hashlib.sha256("POST /x?y=1 -> <ok>\n  more é".encode()).hexdigest()[:16]
    assert loop.json("units.json")["units"][1] == {
        "id": "b-be",
        "type": "be",
        "status": "pending",
        "depends_on": ["a-db"],
        "retries": 0,
        "retry_budget": 5,
        "contract_hash": digest,
    }
    contract = loop.json("units/b-be/contract.json")
    assert (contract["version"], contract["exports"]) == (
        digest,
        {"http": [{"method": "POST", "path": "/x", "responses": {}}]},
    )
    diff = loop.design(unit("a-db", contract="Else."), unit("c-fe"))["diff"]
    assert (diff["units_added"], diff["units_changed"], diff["units_removed"]) == (
        ["c-fe"],
        ["a-db"],
        ["b-be"],
    )
    assert not (loop.dir / "units/b-be").exists()
    assert len(list(loop.dir.glob("history/removed/b-be-*/contract.json"))) == 1
    assert [
        each["id"] for each in json.loads(loop.call("readDoc", path="units.json", rev=1)["text"])["units"]
    ] == ["a-db", "b-be"]
    assert [entry["kind"] for entry in loop.lines("changelog")] == ["prd_rev", *["sdd_rev", "units_rev"] * 2]


def test_a_lone_sdd_file_is_a_site_of_one_page(start):
    loop = start()
    html = sdd(unit("one-be", contract="a\n  b"))[0]["html"].replace("\n", "\r\n")
    (loop.dir / "sdd.html").write_text(
        f"\ufeff<!doctype html><html><body>\r\n{html}\r\n</body></html>", newline=""
    )
    assert "one-be" in loop.call("readDoc", path="sdd/index.html")["text"]
    assert loop.call("writeDoc", doc="sdd", pages=[])["diff"]["units_added"] == ["one-be"]
    assert loop.json("units/one-be/contract.json")["text"] == "a\n  b"


def test_exports_come_from_openapi_in_either_notation(shared_data):
    import yaml

    text = (shared_data / "realworld/openapi.yml").read_text()
    endpoints = contracts.exports(text).http
    assert len(endpoints) == 19
    assert (endpoints[0].method, endpoints[0].path, list(endpoints[0].responses)) == (
        "POST",
        "/users/login",
        ["200", "401", "422"],
    )
    assert "content" in endpoints[0].request
    assert contracts.exports(json.dumps(yaml.safe_load(text))).http == endpoints


@pytest.mark.parametrize(
    "text",
    [
        "interface Store { paths: string[] }",
        "paths: [unclosed",
        "paths: 3",
        "paths: &a [*a]",
        "a0: &a0 [x, x]\n"
        + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40))
        + "paths: {}",
    ],
    ids=["types", "broken", "scalar", "recursive", "aliases"],
)
def test_any_other_text_is_a_contract_with_no_exports(text):
    assert contracts.exports(text).http is None


def test_the_integration_spec_is_checked_and_involves_is_computed(start):
    loop = start(serveCommand="false")
    loop.design(unit("a-be"), unit("b-be"))
    steps = [*case("b-be")["steps"], *case("a-be")["steps"], *case("b-be")["steps"]]
    assert (
        loop.call("writeIntegrationSpec", cases=[{"id": "x", "steps": steps, "involves": ["no"]}])["rev"] == 1
    )
    assert loop.json("integration/spec.json") == {
        "version": "1",
        "cases": [{"id": "x", "steps": steps, "involves": ["b-be", "a-be"]}],
    }
    assert loop.json("history/integration-spec-rev-1.json") == loop.json("integration/spec.json")
    for change, expected in [
        ({"unit": "c-be"}, "not a unit"),
        ({"call": "GET http://localhost/x"}, "no host"),
        ({"call": "GET //localhost/x"}, "no host"),
        ({"call": "GET /x HTTP/1.1\r\nHost: y"}, "no host"),
        ({"headers": {"A": "b\r\nC: d"}}, "a header cannot hold"),
        ({"body": "{{step1.id}}"}, "an earlier step"),
        ({"body": "{{stepone.id}}"}, "a placeholder is written"),
    ]:
        error = loop.refused("writeIntegrationSpec", cases=[{"id": "x", "steps": [{**steps[0], **change}]}])
        assert (error.code, expected in error.message) == ("INVALID_DOCUMENT", True), error.message


def test_paths_stay_inside_the_loop(start, configure, agent, tmp_path):
    loop = start()
    for path in (
        "../x.html",
        "/tmp/x.html",
        "a/../../x.html",
        "assets/shell.js",
        "assets/x.html",
        "a\\..\\x.html",
    ):
        assert (
            loop.refused("writeDoc", doc="sdd", pages=sdd(unit("a-be"), path=path), commit=False).code
            == "INVALID_DOCUMENT"
        )
    for path in ("../../../../../moorage.db", "/etc/hostname", "prd/../../x", ".scratch", "x" * 300):
        assert loop.refused("readDoc", path=path).code == "INVALID_ARGUMENT"
    (tmp_path / "secret").write_text("no")
    (loop.dir / "link").symlink_to(tmp_path / "secret")
    assert loop.refused("readDoc", path="link").code == "NOT_FOUND"
    assert agent.refused("devloop.status", loopId="../p-aaaaaa").code == "NOT_FOUND"
    assert "prd/\n" in loop.call("readDoc", path=".")["text"]
    new = {"name": "n", "requirement": "r", "testCommand": "true"}
    for bad in ({"testsPath": "../tests"}, {"testsPath": "/tests"}, {"baseRef": "--all"}):
        assert agent.refused("devloop.create", **new, **bad).code == "INVALID_ARGUMENT"
    configure('[devloop]\ncompany = "../out"')
    assert "company" in agent.refused("devloop.create", **new).message


def test_concurrent_writers_each_get_a_revision(start, connect):
    loop = start()
    others = [Play(connect(), loop.id) for _ in range(3)]

    def add(name):
        pages = sdd(unit(f"{name}-be"), path=f"{name}.html")
        return others[ord(name) % 3].call("writeDoc", doc="sdd", pages=pages)["rev"]

    with ThreadPoolExecutor(6) as pool:
        assert sorted(pool.map(add, "abcdef")) == [1, 2, 3, 4, 5, 6]
    assert len(loop.units()) == 6


def test_results_stay_within_the_limit_with_200_units(client):
    loop = Play(client)
    names = [f"unit-{first}{second}-be" for first in "abcdefghij" for second in "abcdefghijklmnopqrst"]
    written = loop.design(
        *(unit(name, names[index - 1] if index else "") for index, name in enumerate(names))
    )
    pages = [loop.status()]
    while cursor := pages[-1].get("nextCursor"):
        pages.append(loop.call("status", cursor=cursor))
    assert [each["id"] for page in pages for each in page["units"]] == names
    assert not any("truncated" in result for result in (written, *pages))


def test_the_prompt_and_the_resources(client):
    loop = Play(client, requirement="Make <b>it</b>.")
    assert "Make &lt;b&gt;it&lt;/b&gt;." in client.read(f"moorage://devloop/{loop.id}/prd/index.html")[0]
    prompt = client.portal.call(client.client.get_prompt, "devloop", {"requirement": "A to-do list"})
    assert "devloop_create" in (text := prompt.messages[0].content.text)
    assert text.endswith("A to-do list")


@pytest.mark.skipif(not shutil.which("chromium"), reason="Chromium is not installed")
def test_the_site_works_from_disk_and_no_script_of_an_agent_runs(start):
    from playwright.sync_api import sync_playwright

    attack = "<script>window.ran = 1</script>"
    loop = start(prd="site", name=f"</title>{attack}")
    hostile = f'{attack}<img src="x" onerror="window.ran = 2"><a id="bad" href=" java\tscript:window.ran = 3">Bad</a>'
    pages = [
        prd_page("index.html", hostile, top="<h1>&lt;img src=x onerror=window.ran=4&gt;</h1>"),
        *prd()[1:],
    ]
    pages[7] = prd_page("product/glossary.html", "A wombat is a 袋熊.")
    assert "index.html" in loop.call("writeDoc", doc="prd", pages=pages)["note"]
    flags = [
        "--disable-background-networking",
        "--disable-component-update",
        "--disable-sync",
        "--disable-quic",
    ]
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=flags).new_page()
        page.goto((loop.dir / "prd/index.html").as_uri())
        page.click("#bad")
        assert page.evaluate("window.ran") is None
        assert page.evaluate("getComputedStyle(document.body).display") == "grid"
        page.click(".shell-menu >> text=Scope")
        page.fill("input[type=search]", "袋熊")
        page.click(".shell-results a")
        assert page.url.endswith("prd/product/glossary.html#about-it")
