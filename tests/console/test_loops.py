"""A loop's dashboard, and the sandbox around the documents that agents write."""

import re

import pytest

from tests.console import looping
from tests.console.driving import MARKUP, agree, open_view, press
from tests.console.looping import unit
from tests.devloop import playing
from tests.support.repos import commit
from tests.workspaces.worktrees import Worktree

expect = pytest.importorskip("playwright.sync_api").expect

UNITS = unit("store-db") + unit("notes-be", "store-db") + unit("app-be", "notes-be store-db")
ERRORS = "<section><h3>Errors</h3><p>Every refusal is a teapot.</p></section>"


def test_a_sites_key_opens_that_loops_pages_and_nothing_else(console, agent):
    loop_id, other = looping.create(agent), "p-abcdef"
    assert console.post(f"/sites/{loop_id}", Authorization="").status == 401
    root = console.post(f"/sites/{loop_id}").json["root"]
    assert console.access.token not in root

    page = console.get(f"{root}/1/prd/index.html")
    assert "Keep notes." in page.text
    assert page.headers["Content-Security-Policy"].startswith("sandbox allow-scripts; default-src 'none';")
    assert console.get(f"{root}/1/prd/assets/shell.js", Origin="null").status == 200
    assert console.get(f"{root}/1/prd/index.html", Origin="https://elsewhere.example").status == 403
    for path in (
        f"/sites/{console.access.site_key(other)}/{loop_id}/1/prd/index.html",
        f"{root}/0/loop.json",
        f"{root}/0/prd/../history/prd-rev-1/index.html",
        f"{root}/0/prd/%2e%2e/history/prd-rev-1/index.html",
        f"{root}/2/prd/index.html",
    ):
        assert console.get(path).status == 404, path


@pytest.mark.slow
def test_a_site_has_its_menu_search_and_history_but_none_of_the_consoles_rights(visit, console, agent):
    loop_id = looping.create(agent, name=MARKUP)
    looping.design(agent, loop_id, "First cut", index=UNITS + "<script>document.title = 'ran'</script>")
    looping.design(agent, loop_id, "Say how errors look", conventions=ERRORS)
    page = visit("loop", loop_id, "documents", "sdd")
    site = page.frame_locator("iframe")
    site.get_by_label("Search").fill("teapot")
    site.get_by_role("link", name="Errors").first.click()
    expect(site.locator("main")).to_contain_text("Every refusal is a teapot.")
    expect(page.locator("h1")).to_have_text(MARKUP)

    with page.context.expect_page() as opened:
        page.get_by_role("link", name="Open in a tab").click()
    expect(opened.value.get_by_label("Search")).to_be_visible()
    assert opened.value.title() != "ran"
    # Scripts are stripped when a page is written. This is what one could do if it got through.
    attempts = """async () => {
        const outcomes = await Promise.allSettled([
            async () => (opener ?? (parent === self ? null : parent)).location.href,
            async () => localStorage.length,
            async () => fetch("/api/overview.get", { method: "POST" }),
        ].map((attempt) => attempt()));
        return [origin, document.referrer, ...outcomes.map((each) => each.status)];
    }"""
    for place in (page.frames[1], opened.value):
        assert place.evaluate(attempts) == ["null", "", "rejected", "rejected", "rejected"]
        assert console.access.token not in place.url + place.content()
    visit.faults[:] = [fault for fault in visit.faults if "/api/overview.get" not in fault]

    page.get_by_role("link", name="History of changes").click()
    expect(page.locator(".timeline")).to_contain_text("Sections added: conventions.html#errors")
    page.get_by_role("link", name="SDD · Revision 1").click()
    expect(page.get_by_text("There is a newer revision")).to_be_visible()
    site.get_by_label("Search").fill("teapot")
    expect(site.get_by_text("Nothing matches.")).to_be_visible()


@pytest.mark.slow
def test_progress_the_graph_a_bug_and_an_escalation(visit, agent, me, configure):
    configure("[devloop]\nretry_budget = 0\n")
    case = '<testcase name="{}"><failure message="it was lost"/></testcase>'
    report = f"<testsuite>{case.format('keeps_a_note')}{case.format('keeps_two')}</testsuite>"
    loop_id = looping.create(agent, test_command=f"echo '{report}' > {{junit}}; exit 1")
    step = looping.take(agent, loop_id)
    plan = zip(
        ["read", "outline", "split the units", "cases", "check"],
        ["done"] * 2 + ["doing"] + ["todo"] * 2,
        strict=True,
    )
    items = [{"description": description, "status": status} for description, status in plan]
    agent.call("devloop.updateTodo", loopId=loop_id, stepId=step["id"], items=items)
    page = visit("loop", loop_id)
    expect(page.locator(".rows .item")).to_contain_text(re.compile("Architect 3/5.*split the units"))

    looping.design(agent, loop_id, "First cut", index=UNITS)
    looping.finish(agent, loop_id, step)
    looping.finish(agent, loop_id, looping.take(agent, loop_id), {"store.py": "pass\n"})
    looping.finish(agent, loop_id, looping.take(agent, loop_id), {"tests/store-db/test_store.py": "pass\n"})
    assert looping.take(agent, loop_id)["state"] == "blocked"
    expect(page.locator(".unit.warn")).to_have_text(re.compile("store-db.*Blocked"))
    lefts = [
        page.locator(".unit", has_text=name).bounding_box()["x"]
        for name in ("store-db", "notes-be", "app-be")
    ]
    assert lefts == sorted(set(lefts))
    assert page.locator(".graph path").count() == 3

    expect(page.locator(".escalation")).to_contain_text("it was lost")
    page.get_by_text("The last attempt’s code").click()
    expect(page.locator(".escalation .changes nav")).to_contain_text("store.py")

    page.locator(".unit.warn").click()
    page.get_by_role("link", name=re.compile("^run-")).click()
    expect(page.locator(".viewer pre")).to_contain_text("keeps_a_note")
    open_view(page, "loop", loop_id, "bugs")
    for name, action, shown in (
        ("keeps_two", "Duplicate of", "Duplicate"),
        ("keeps_a_note", "Won’t fix", "Won’t fix"),
    ):
        bug = page.locator("details.card", has=page.locator("summary", has_text=name))
        bug.locator("summary").click()
        press(bug, action)
        press(page.locator("dialog"), "Close the bug")
        expect(bug.locator("summary .status")).to_have_text(shown)
    second, first = me.call("devloop.bugs", loopId=loop_id)["bugs"]
    assert second["duplicate_of"] == first["id"]

    page.get_by_role("link", name="Decide").click()
    page.get_by_label("Advice for the coder").fill("Write it to disk first")
    press(page.locator(".escalation"), "Try again")
    expect(page.locator(".escalation")).to_have_count(0)
    assert "Write it to disk first" in looping.take(agent, loop_id)["brief"]

    open_view(page, "loop", loop_id, "steering")
    press(page.locator("section", has_text="Token budget"), "Edit")
    page.get_by_label("New token budget").fill("7,000,000")
    press(page, "Save")
    press(page, "Abandon the loop")
    press(page.locator("dialog"), "Abandon the loop")
    expect(page.locator(".title .status")).to_have_text("Abandoned")
    assert me.call("devloop.status", loopId=loop_id)["project"]["token_budget"] == 7_000_000
    open_view(page, "loop", loop_id, "timeline")
    expect(page.locator(".timeline li").first).to_contain_text(re.compile("abandon.*(just now|min)"))


@pytest.mark.slow
def test_revisions_are_compared_and_the_shipped_code_is_read_and_landed(visit, agent, repo):
    play = playing.Play(agent)
    step = play.step("architect")
    for contract in ("It whispers.", "It shouts."):
        play.design(playing.unit("one-be", contract=contract))
    play.finish(step)
    page = visit("loop", play.id, "revisions")
    expect(page.locator(".lines .removed")).to_contain_text("It whispers.")
    expect(page.locator(".lines .added")).to_contain_text("It shouts.")
    expect(page.locator(".title")).to_contain_text("A client drives it")

    play.build()
    play.ship()
    commit(Worktree.create(agent, "by-hand").root, {"other": ""})
    open_view(page)
    expect(page.locator(".needs")).to_contain_text("waits for you to accept it")
    expect(page.locator(".ready .workspace")).to_have_text(["by-hand"])
    open_view(page, "loop", play.id, "changes")
    expect(page.locator(".facts")).to_contain_text(re.compile("one-be.*Passed 1 / 1"))
    expect(page.locator(".lines .added")).to_have_text('{"says": "good"}')
    agree(page, "Land")
    expect(page.locator(".landings .status")).to_have_text("Landed")
    assert (repo / "one-be.json").exists()


@pytest.mark.slow
def test_a_loop_whose_landing_is_held_offers_its_request_in_place_of_land(visit, agent, person, repo):
    play = playing.Play(agent)
    play.design()
    play.build()
    play.ship()
    # The loop writes a file that this check runs, which is a concern.
    commit(repo, {".moorage.toml": 'check = "sh one-be.json || true"\n'})
    person.call("workspace.trust")
    queued = person.call("devloop.land", loopId=play.id)["landing"]
    person.call("workspace.landing", landingId=queued["id"], waitSeconds=60)
    page = visit("loop", play.id)
    expect(page.get_by_role("button", name="Open its request")).to_be_visible()
    expect(page.get_by_role("button", name="Land", exact=True)).to_have_count(0)
