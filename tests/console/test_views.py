"""In Chromium: a person's work with knowledge, worktrees, tasks and hosted agents."""

from pathlib import Path

import pytest

from examples.scripted_model import ScriptedModel, use
from tests.console.driving import MARKUP, agree, open_view, press
from tests.support.repos import commit
from tests.workspaces.worktrees import Worktree

expect = pytest.importorskip("playwright.sync_api").expect


@pytest.mark.slow
def test_a_candidate_is_edited_whole_and_published(visit, agent, me):
    content = f"{MARKUP}\n" + "Set the base path. " * 2000 + "The end."
    proposal = {"kind": "pitfall", "content": content, "sourceRef": "vite.config.ts:12"}
    entry_id = agent.call("knowledge.createCandidate", title="Blank page", **proposal)["entry"]["id"]
    page = visit("knowledge")
    pane = page.locator("article")
    expect(pane.locator(".prose")).to_have_text(content)
    expect(pane).to_contain_text("vite.config.ts:12")
    expect(pane.get_by_role("link", name="editor").first).to_be_visible()

    press(pane, "Edit")
    pane.get_by_label("Title").fill("Blank page behind")
    agent.call(
        "knowledge.createCandidate", title="Newcomer", content="Other", kind="convention", confidence="high"
    )
    expect(page.locator(".shelf .item").first).to_contain_text("Newcomer")
    page.keyboard.type(" a prefix")
    pane.get_by_label("Tags").fill("vite，部署, deploy")
    page.keyboard.press("Control+Enter")
    expect(pane.locator(".timeline")).to_contain_text("Edited")

    press(pane, "Publish")
    expect(pane.locator(".headline")).to_have_text("Newcomer")
    pane.get_by_role("button", name="Publish").hover()
    page.mouse.down(click_count=2)  # The late half of a double click must not publish it unread.
    page.mouse.up(click_count=2)
    entry = me.call("knowledge.detail", id=entry_id)["entry"]
    assert (entry["title"], entry["status"]) == ("Blank page behind a prefix", "published")
    assert (entry["content"], entry["tags"]) == (content, ["vite", "部署", "deploy"])

    press(pane, "Delete")
    page.keyboard.press("Enter")  # The focus starts on Cancel.
    expect(page.locator("dialog")).to_have_count(0)
    press(pane, "Reject")
    expect(page.get_by_text("The inbox is empty")).to_be_visible()
    assert [each["title"] for each in me.call("knowledge.list", status="archived")["entries"]] == ["Newcomer"]


def test_a_worktree_shows_its_blockers_and_is_saved_removed_and_restored(visit, agent):
    worktree = agent.call("workspace.createWorktree", branch="spike")["workspace"]
    root = Path(worktree["root"])
    (root / "idea.txt").write_text("only here")
    agent.call("activity.start", name="server", command="sleep 600", workspaceId=worktree["id"])
    page = visit("project", agent.status["projectId"], "worktrees")
    card = page.get_by_role("article", name="spike")
    expect(card).to_contain_text("idea.txt")
    expect(card).to_contain_text("Something is running")
    expect(card.get_by_role("button", name="Save and remove")).to_be_disabled()
    with page.expect_response("**/api/overview.worktrees"):
        pass
    assert visit.count("workspace.inspectCleanup") == 1

    press(card, "Stop server")
    press(card, "Discard and remove")
    expect(page.locator("dialog")).to_contain_text("idea.txt")
    (root / "later.txt").write_text("never shown to the person")
    press(page.locator("dialog"), "Discard and remove")
    expect(page.locator(".toast")).to_contain_text("It has changed since it was checked")
    expect(card).to_contain_text("later.txt")

    press(card, "Save and remove")
    press(page.locator("dialog"), "Save and remove")
    expect(page.get_by_text("2 files saved")).to_be_visible()
    assert not root.exists()
    press(page, "Restore")
    expect(card).to_contain_text("idea.txt")
    assert (root / "idea.txt").read_text() == "only here"


def test_a_rescue_is_deleted_only_once_confirmed(visit, agent, me):
    tree = Worktree.create(agent, "spike")
    (tree.root / "idea.txt").write_text("only here")
    tree.clean(preserve=True)
    page = visit("project", agent.status["projectId"], "worktrees")
    press(page, "Delete the rescue")
    page.keyboard.press("Escape")
    expect(page.locator("dialog")).to_be_hidden()
    assert visit.count("rescue.delete") == 0
    press(page, "Delete the rescue")
    press(page.locator("dialog"), "Delete the rescue")
    expect(page.get_by_text("1 file saved")).to_have_count(0)
    assert me.call("rescue.list")["rescues"] == []


def test_tasks_are_added_moved_and_counted(visit, agent, me):
    page = visit("project", agent.status["projectId"])
    page.get_by_label("A new task").fill(MARKUP)
    page.keyboard.press("Enter")
    expect(page.get_by_role("region", name="To do").get_by_role("link")).to_have_text(MARKUP)
    expect(page.get_by_label("A new task")).to_have_value("")
    press(page, f"Move “{MARKUP}” to In progress")
    expect(page.get_by_role("region", name="In progress").get_by_role("link")).to_be_focused()

    page.keyboard.press("Enter")
    page.get_by_label("A note for whoever").fill("Look at the errors")
    for step in ("In review", "Testing", "Done"):
        press(page, step)
        expect(page.locator(".title .status")).to_have_text(step)
    expect(page.locator(".timeline")).to_contain_text("Look at the errors")
    open_view(page)
    expect(page.get_by_text("1 of 1 done · 100%")).to_be_visible()
    assert page.locator("main img, main b").count() == 0


@pytest.fixture
def scripted(monkeypatch):
    replies = [use("files_write", path="note.txt", content="hello"), f"Wrote it. {MARKUP}", "Second answer."]
    with ScriptedModel(lambda request: replies[request.turn] if request.tools else "[]") as model:
        for name, value in model.environment.items():
            monkeypatch.setenv(name, value)
        yield model


@pytest.mark.slow
def test_a_hosted_agent_is_read_approved_and_spoken_to(visit, agent, scripted, repo):
    session_id = agent.call("agent.start", prompt="Write a note", name="Scribe")["sessionId"]
    agent.call("agent.send", sessionId=session_id, message="Never mind this")
    page = visit("session", session_id)
    box = page.get_by_label("Message to the agent")
    expect(page.locator(".approval")).to_contain_text("note.txt", timeout=90_000)
    expect(box).to_be_hidden()
    expect(page.locator(".queue")).to_contain_text("Never mind this")
    press(page, "Withdraw")
    expect(page.locator(".queue")).to_have_count(0)

    press(page, "Approve")
    expect(page.get_by_role("log")).to_contain_text(f"Wrote it. {MARKUP}")
    assert (repo / "note.txt").read_text() == "hello"
    expect(page.locator(".call summary")).to_contain_text("primary")

    box.fill("And then?")
    page.keyboard.press("Control+Enter")
    expect(page.get_by_role("log")).to_contain_text("Second answer.", timeout=90_000)
    expect(box).to_have_value("")
    heard = "\n".join(text for request in scripted.requests if request.tools for text in request.user_texts)
    assert "And then?" in heard
    assert "Never mind this" not in heard


@pytest.mark.slow
def test_a_hosted_agent_is_started_moved_sent_a_comment_and_deleted(visit, agent, me, scripted, repo):
    scripted.script = lambda request: (
        ["Ready.", use("files_write", path="note.txt", content="mended"), "Done."][request.turn]
        if request.tools
        else "[]"
    )
    tree = Worktree.create(agent, "notes")
    commit(tree.root, {"note.txt": "a typo\n"})
    page = visit("health")
    expect(page.locator(".rows .item", has_text=scripted.url)).to_contain_text("Set up, not contacted")

    open_view(page, "project", agent.status["projectId"], "sessions")
    page.get_by_text("Start an agent").click()
    page.get_by_label("Its task").fill("Stand by")
    page.get_by_label("Runs unasked up to").select_option("medium")
    press(page, "Start")
    expect(page.get_by_role("log")).to_contain_text("Ready.", timeout=90_000)
    expect(page.locator(".title .status")).to_have_text("Finished")
    page.get_by_label("Where it works").select_option(label="notes")
    press(page, "Move")
    expect(page.locator(".title .workspace")).to_have_text("notes")

    open_view(page, "worktree", tree.id)
    press(page, "Comment on line 1")
    page.get_by_label("Your comment").fill("Mend the typo")
    press(page, "Send")
    expect(page.locator(".remark.line")).to_contain_text("Delivered")
    page.go_back()
    expect(page.get_by_role("log")).to_contain_text("Done.", timeout=90_000)
    expect(page.get_by_role("log")).to_contain_text("note.txt, line 1:\nMend the typo")
    assert (tree.root / "note.txt").read_text() == "mended"
    assert not (repo / "note.txt").exists()

    agree(page, "Delete")
    expect(page.locator("h1")).to_have_text("Overview")
    assert me.call("agent.list")["agents"] == []


def test_a_candidate_shows_its_invisible_characters(visit, agent):
    content = "Be kind.\U000e0072\u200b 👩\u200d💻"
    agent.call("knowledge.createCandidate", title="Tip", content=content, kind="convention")
    expect(visit("knowledge").locator("article .prose")).to_have_text(
        "Be kind.\\u{e0072}\\u{200b} 👩\u200d💻"
    )
