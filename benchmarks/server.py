"""Start-up, memory and the cost of the gate, beside a bare SDK server and the peers."""

import json
import random
import statistics
import time
from contextlib import AsyncExitStack
from functools import partial
from itertools import accumulate
from string import ascii_lowercase

import anyio

from benchmarks.harness import Figure, sandbox
from benchmarks.servers import BARE, call, connected, medians, moorage, peer
from mcp_server import open_host
from tests.support.repos import make_repo

COMMANDER = "@wonderwhy-er/desktop-commander"
MEMORY = "@modelcontextprotocol/server-memory"


def run():
    with sandbox() as folder:
        repo = make_repo(folder / "repo")
        return [*anyio.run(start_up, repo), *anyio.run(calls, repo), *anyio.run(search, repo)]


def against(measure, ours, theirs, unit, name, limit=None):
    if limit is None:
        return Figure(measure, ours, unit, theirs, name)
    return Figure(
        measure, ours, unit, theirs, name, "ahead" if limit == 1 else f"≤ {limit}×", ours <= theirs * limit
    )


async def one_start(command, tool, arguments):
    began = time.perf_counter()
    async with connected(command) as (client, process):
        tools = (await client.list_tools()).tools
        listed = time.perf_counter() - began
        await call(client, tool, **arguments)
        answered = time.perf_counter() - began
        size = sum(
            len(json.dumps([t.name, t.description, t.input_schema], separators=(",", ":"))) for t in tools
        )
        return listed * 1000, answered * 1000, process.memory_info().rss / 1e6, size


async def start_up(repo):
    servers = {
        "Moorage": (moorage(repo), "session_status", {}),
        "bare": (BARE, "echo", {"text": "hi"}),
        "Desktop Commander": (peer(COMMANDER), "list_sessions", {}),
        "server-memory": (peer(MEMORY), "read_graph", {}),
    }
    runs = {name: [] for name, server in servers.items() if server[0]}
    for _ in range(12):
        for name in runs:
            runs[name].append(await one_start(*servers[name]))
    seen = {
        name: [statistics.median(column) for column in zip(*rows[1:], strict=True)]
        for name, rows in runs.items()
    }
    ours = seen.pop("Moorage")
    rows = [
        ("spawn to tools/list", "ms", {"server-memory": 1}),
        ("spawn to first result", "ms", {"bare": 1}),
        ("memory after a first call", "MB", {"bare": 1}),
    ]
    figures = [
        against(measure, ours[column], theirs[column], unit, name, limits.get(name))
        for column, (measure, unit, limits) in enumerate(rows)
        for name, theirs in seen.items()
    ]
    commander = seen.get("Desktop Commander", [None] * 4)[3]
    size = Figure(
        "default tool definitions", ours[3], "bytes", commander, "Desktop Commander" * bool(commander)
    )
    size.target, size.met = "≤ 26,000", ours[3] <= 26_000
    return [*figures, size]


def add_history(operations, activities):
    """Copies of real rows, under new ids."""
    with open_host() as host, host.db.transaction():
        for table, count, unique in (
            ("operations", operations, ("id", "operation_id")),
            ("activities", activities, ("id",)),
        ):
            row = dict(host.db.one(f"SELECT * FROM {table} WHERE state IN ('done', 'exited')"))
            for number in range(count):
                host.db.insert(table, **{**row, **dict.fromkeys(unique, f"past-{number}")})


async def calls(repo):
    async with AsyncExitStack() as stack:
        ours, _ = await stack.enter_async_context(connected(moorage(repo)))
        bare, _ = await stack.enter_async_context(connected(BARE))
        echo = partial(call, ours, "activity_start", command="echo hi", waitSeconds=10)
        ended = (await echo())["activity"]["id"]
        live = (await call(ours, "activity_start", command="sleep 600"))["activity"]["id"]
        reads = [partial(call, ours, "activity_status", activityId=each) for each in (ended, live)]
        figures = []
        for history in ("", ", with 100,000 past operations and 10,000 past activities"):
            *costs, floor = await medians([*reads, partial(call, bare, "echo", text="hi")], 1000)
            for state, cost in zip(("finished", "running"), costs, strict=True):
                figures.append(against(f"activity.status, {state}{history}", cost, floor, "ms", "bare", 1.5))
            if not history:
                add_history(100_000, 10_000)
        actions = [echo]
        if command := peer(COMMANDER):
            theirs, _ = await stack.enter_async_context(connected(command))
            actions.append(partial(call, theirs, "start_process", command="echo hi", timeout_ms=10_000))
        cost, *commander = await medians(actions, 50)
        figures.append(Figure("echo, start to result", cost, "ms", target="≤ 50 ms", met=cost <= 50))
        return figures + [
            against("echo, start to result", cost, each, "ms", "Desktop Commander", 1) for each in commander
        ]


async def search(repo):
    """The same 5,000 notes in both, made of words with a natural spread of frequencies."""
    if not (command := peer(MEMORY)):
        return []
    dice = random.Random(0)
    words = ["".join(dice.choices(ascii_lowercase, k=dice.randint(4, 9))) for _ in range(8000)]
    weights = list(accumulate(1 / rank for rank in range(1, len(words) + 1)))
    notes = [
        {
            name: " ".join(dice.choices(words, cum_weights=weights, k=length))
            for name, length in (("title", 6), ("content", 40))
        }
        for _ in range(5000)
    ]
    (repo / "notes.jsonl").write_text("".join(json.dumps(note) + "\n" for note in notes))
    with open_host() as host:
        host.call(
            host.person(guarded=False),
            "knowledge.import",
            {"path": str(repo / "notes.jsonl"), "publish": True},
        )
    entities = [
        {"name": note["title"], "entityType": "note", "observations": [note["content"]]} for note in notes
    ]

    def query():
        """Words in a row, since the peer finds only substrings."""
        return " ".join(dice.choice(notes)["title"].split()[:3])

    async with connected(moorage(repo)) as (ours, _), connected(command) as (theirs, _):
        await call(theirs, "create_entities", entities=entities)
        assert (await call(ours, "knowledge_search", query=notes[0]["title"]))["entries"]
        searches = [
            lambda: call(ours, "knowledge_search", query=query()),
            lambda: call(theirs, "search_nodes", query=query()),
        ]
        return [against("search at 5,000 entries", *await medians(searches, 200), "ms", "server-memory", 1)]
