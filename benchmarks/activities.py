"""What a keeper costs: capture, reading, memory, and listing many."""

import os
import random
import subprocess
from functools import partial
from pathlib import Path

import anyio
import psutil

import mcp_server
from benchmarks.harness import Figure, sandbox
from benchmarks.servers import BARE, call, connected, medians, moorage
from mcp_server.activities.keeper import record
from tests.support.repos import make_repo

SIZE = 200_000_000
FLOOD = (
    f"yes '2026-01-01T00:00:00 INFO request handled in 12 ms, status 200, path /api/items' | head -c {SIZE}"
)
SOURCE = Path(mcp_server.__file__).parent
SECRETS = {
    f"SERVICE_{n}_TOKEN": f"{word}-3f9a1c77e2b04d5a" for n, word in enumerate(["sk", "pk", "re", "in", "20"])
}


def run():
    with sandbox() as folder:
        for name in [name for name in os.environ if name not in ("PATH", "HOME", "MOORAGE_HOME")]:
            del os.environ[name]  # No secret of the shell's adds to the masking.
        return anyio.run(measure, folder, make_repo(folder / "repo"))


def keeper_of(folder, activity):
    return psutil.Process(int(record.read(f"{folder}/state/activities/{activity['id']}")["keeper"]))


async def measure(folder, repo):
    async with connected(moorage(repo)) as (client, server), connected(BARE) as (bare, _):
        start = partial(call, client, "activity_start")
        idle = keeper_of(folder, (await start(command="sleep 600"))["activity"])
        await anyio.sleep(0.2)
        switches = idle.num_ctx_switches()
        await start(command="true", waitSeconds=10)
        server_before = server.memory_info().rss / 1e6

        def drop_output():
            """Each run starts with the last one's pages freed, and nothing waiting to be written back."""
            for path in (*folder.glob("plain.log"), *folder.glob("state/activities/*/log/*")):
                path.unlink()

        async def plain(command=FLOOD):
            subprocess.run(f"{command} | cat > {folder}/plain.log", shell=True, check=True)

        capture = partial(start, command=FLOOD, waitSeconds=45, maxLogBytes=2 * SIZE)
        *ours, baseline = await medians([capture, partial(capture, env=SECRETS), plain], 9, drop_output)
        figures = [
            Figure(
                name,
                SIZE / 1e3 / cost,
                "MB/s",
                SIZE / 1e3 / baseline,
                "cat to a file",
                f"≥ {floor}×",
                baseline / cost >= floor,
            )
            for name, cost, floor in zip(
                ("capture of 200 MB", "the same, masking five secrets"), ours, (0.6, 0.33), strict=True
            )
        ]

        # Source code has every character that a token begins with, so no search for one can be skipped.
        code = b"".join(path.read_bytes() for path in sorted(SOURCE.rglob("*.py")))
        (folder / "varied").write_bytes((code * (SIZE // len(code) + 1))[:SIZE])
        varied = f"cat {folder}/varied"
        costs = await medians([partial(capture, command=varied), partial(plain, varied)], 3, drop_output)
        speed, plain_speed = (SIZE / 1e3 / cost for cost in costs)
        figures.append(
            Figure("capture of 200 MB of source code", speed, "MB/s", plain_speed, "cat to a file")
        )

        flooded = (await capture(command=f"{FLOOD}; touch done; sleep 600", readyCommand="test -e done"))[
            "activity"
        ]
        small, used = (keeper.memory_info().rss / 1e6 for keeper in (idle, keeper_of(folder, flooded)))
        wakes = sum(idle.num_ctx_switches()) - sum(switches)
        server_after = server.memory_info().rss / 1e6
        figures += [
            Figure("an idle keeper's memory", small, "MB", target="< 10 MB", met=small < 10),
            Figure("an idle keeper's wake-ups during this run", wakes, "", target="none", met=wakes == 0),
            Figure("a keeper's memory after 200 MB", used, "MB", small, "idle", "flat", used < small + 2),
            Figure(
                "the server's memory after all captures",
                server_after,
                "MB",
                server_before,
                "before",
                "flat",
                server_after < server_before + 5,
            ),
        ]

        offsets = random.Random(1)

        async def page():
            await call(client, "activity_readLogs", activityId=flooded["id"], cursor=offsets.randrange(SIZE))

        cost, floor = await medians([page, partial(call, bare, "echo", text="hi")], 500)
        figures.append(
            Figure("a page at any offset", cost, "ms", floor, "bare round trip", "≤ 3×", cost <= 3 * floor)
        )

        for _ in range(98):
            await start(command="sleep 600")

        async def list_all():
            count, cursor = 0, {}
            while cursor is not None:
                listed = await call(client, "activity_list", state="running", **cursor)
                count += len(listed["activities"])
                cursor = {"cursor": listed["nextCursor"]} if "nextCursor" in listed else None
            assert count == 100

        (cost,) = await medians([list_all], 30)
        return [
            *figures,
            Figure("100 live activities, over all pages", cost, "ms", target="≤ 50 ms", met=cost <= 50),
        ]
