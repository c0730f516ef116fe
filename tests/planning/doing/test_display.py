"""What a person sees of `moorage do`, and can type at it, on a real pseudo-terminal of 80 columns."""

import json
import re
from contextlib import ExitStack, closing

import pytest

from mcp_server.activities import registry
from tests.planning.doing.crew import Says
from tests.support.clients import eventually, moorage
from tests.support.terminal import COLUMNS, CTRL_C, Terminal

LONG_TITLE = "Show the last page of the pager when the number of items divides evenly"
QUESTION = r"Stop or detach\?"


@pytest.fixture
def do(backlog, repo):
    with ExitStack() as stack:

        def start(*words, **options):
            return stack.enter_context(closing(Terminal("do", *words, cwd=repo, **options)))

        yield start


@pytest.fixture
def busy(backlog, tmp_path):
    return BusyAgents(backlog, tmp_path)


class BusyAgents:
    """Each writes a file, and then stays in its command until `finish`."""

    def __init__(self, backlog, folder):
        self.backlog = backlog
        self.folder = folder

    def add(self, name, title=None):
        wait = f"until [ -e {self.folder}/go ]; do sleep 0.05; done"
        return self.backlog.add(
            title or name, f"echo work > {name}; touch {self.folder}/began-{name}; {wait}"
        )

    def await_start(self, name):
        eventually((self.folder / f"began-{name}").exists, 60)

    def finish(self):
        (self.folder / "go").touch()


def test_the_table_changes_in_place_and_gives_way_to_the_result(busy, do):
    busy.add("page", LONG_TITLE)
    terminal = do("--ready")
    live = terminal.await_screen(r"\nShow the last page of the pager.*… +working +1 +1,020$")
    busy.finish()
    assert terminal.exit_code() == 0
    assert live.count("STAGE") == 1
    assert terminal.screen.count("STAGE") == 1
    assert re.search(r"\ntsk-\w+  Show the last.*… +done +1 +4 passed +[\d,]+\n\n", terminal.screen)
    assert max(map(len, f"{live}\n{terminal.screen}".splitlines())) <= COLUMNS


def test_a_backlog_longer_than_the_screen_shows_what_is_under_way_and_counts_the_rest(busy, do):
    for number in range(30):
        busy.add(f"page{number}")
    screen = do("--ready", "--parallel", "1").await_screen(r"(?s)page0 +working.*and \d+ more: \d+ waiting")
    assert screen.endswith("and 16 more: 16 waiting")


def test_ctrl_c_and_stop_ends_every_agent_and_keeps_every_worktree(backlog, busy, do, host):
    tasks = {name: busy.add(name) for name in ("left", "right")}
    terminal = do("--task", *tasks.values())
    for name in tasks:
        busy.await_start(name)
    terminal.await_screen("working")
    terminal.type(CTRL_C)
    terminal.await_screen(QUESTION)
    terminal.type("stop\n")
    assert terminal.exit_code() == 1
    assert registry.live(host) == []
    for name, task_id in tasks.items():
        task = backlog.get(task_id)
        assert task["run"]["stage"] == "stopped"
        assert (backlog.worktree(task) / name).read_text() == "work\n"
        assert f"Go on: moorage do --task {task_id}" in terminal.screen


@pytest.mark.parametrize("answer", ["detach\n", CTRL_C])
def test_ctrl_c_and_detach_or_another_ctrl_c_leaves_the_run_going(backlog, busy, do, answer):
    task_id = busy.add("page")
    terminal = do("--ready")
    terminal.await_screen("working")
    terminal.type(CTRL_C)
    terminal.await_screen(QUESTION)
    terminal.type(answer)
    assert terminal.exit_code() == 130
    assert f"End it: moorage stop {backlog.get(task_id)['run']['activityId']}" in terminal.screen
    busy.finish()
    assert backlog.settled(task_id)["state"] == "finished"


def test_closing_the_terminal_leaves_the_run_going(backlog, busy, do):
    task_id = busy.add("page")
    terminal = do("--ready")
    terminal.await_screen("working")
    terminal.close()
    busy.finish()
    assert backlog.settled(task_id)["state"] == "finished"


def test_detach_returns_while_the_agent_works(backlog, busy, do):
    task_id = busy.add("page")
    terminal = do("--ready", "--detach")
    assert terminal.exit_code() == 0
    assert f"It goes on as {backlog.get(task_id)['run']['activityId']}" in terminal.screen
    busy.finish()
    assert backlog.settled(task_id)["state"] == "finished"


def test_json_is_all_that_is_printed_even_on_a_terminal(backlog, do):
    backlog.add("Add a page", "touch page")
    terminal = do("--ready", "--json")
    assert terminal.exit_code() == 0
    printed = json.loads(terminal.received)
    assert printed["state"] == "finished"
    assert printed["tasks"][0]["run"]["stage"] == "done"


def test_json_with_detach_names_the_run_and_its_tasks(backlog, busy, repo):
    task_id = busy.add("page")
    printed = json.loads(moorage("do", "--ready", "--detach", "--json", cwd=repo, own_process=True).stdout)
    assert printed["taskIds"] == [task_id]
    assert printed["activity"]["id"] == backlog.get(task_id)["run"]["activityId"]


def test_escape_codes_and_markup_from_an_agent_or_a_title_stay_text(backlog, busy, do):
    codes = "\x1b]0;title\x07\x1b[31m\x9b2J"
    backlog.add(
        "Idle [blink]\x1b[31m", Says(f"No need. {codes} [red]Landed[/red] and then a long tail of words")
    )
    busy.add("page")
    terminal = do("--ready", "--retries", "0")
    live = terminal.await_screen(r"(?s)\(blocked\).*Go on")
    busy.finish()
    assert terminal.exit_code() == 1
    for screen in (live, terminal.screen):
        assert "[red]Landed[/red]" in screen
        assert "Idle [blink]" in screen
        assert max(map(len, screen.splitlines())) <= COLUMNS
    for code in ("\x1b]", "\x07", "\x1b[31m", "\x9b"):
        assert code not in terminal.received
