import shutil
import threading

import pytest

from mcp_server.console.access import Access
from mcp_server.console.server import create_server, listen
from tests.console.driving import Console, Visitor
from tests.support.clients import Direct
from tests.support.repos import commit
from tests.workspaces.worktrees import Worktree

QUIET = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


@pytest.fixture
def console(host):
    """The real server, on a thread."""
    with listen(0) as listener:
        access = Access(listener.getsockname()[1])
        server = create_server(host, access)
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        running = Console(access, server, thread)
        yield running
        running.stop()


@pytest.fixture
def me(host):
    """The person, outside any session."""
    return Direct(host, host.person())


@pytest.fixture
def agent(host, repo):
    """A client that has called once, so its project and session exist."""
    caller = host.client(repo, key="main")
    caller.client_name = "editor"
    client = Direct(host, caller)
    client.status = client.call("session.status")
    return client


@pytest.fixture
def tree(agent, person, repo):
    """A worktree whose landing is held."""
    commit(repo, {".moorage.toml": 'check = "true"\n'})
    person.call("workspace.trust")
    made = Worktree.create(agent, "login")
    commit(made.root, {"one.txt": "asked about\n"}, "First")
    agent.call("workspace.land", workspaceId=made.id)
    return made


# Playwright keeps an event loop running on this thread, so it must not outlast these tests.
@pytest.fixture(scope="package")
def browser(tmp_path_factory):
    program = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if program is None:
        pytest.skip("there is no Chromium on PATH")
    api = pytest.importorskip("playwright.sync_api")
    api.expect.set_options(timeout=30_000)
    with api.sync_playwright() as playwright:
        environment = {"HOME": str(tmp_path_factory.mktemp("browser")), "PATH": "/usr/bin:/bin"}
        launched = playwright.chromium.launch(executable_path=program, args=QUIET, env=environment)
        yield launched
        launched.close()


@pytest.fixture
def visit(browser, console):
    """`visit("knowledge", locale="zh-CN")` opens a view. No page may throw, or ask another server for anything."""
    visitor = Visitor(browser, console)
    yield visitor
    visitor.close()
    assert visitor.faults == []
    assert [url for url in visitor.requested if not url.startswith((console.origin, "blob:"))] == []
