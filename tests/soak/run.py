"""One soak: the clients play, the killer kills, and then the audit."""

import os
import random
import signal
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import psutil

from examples.scripted_model import ScriptedModel
from mcp_server import open_host
from mcp_server.activities.keeper import orders, record
from tests.soak import audit, workers
from tests.soak.mix import Ledger, Player
from tests.soak.server import Server
from tests.support.clients import Direct
from tests.support.repos import make_repo

SERVERS = 8
# The chance of being killed at each look. The longer a kind lives the lower it is, so that some of each reach
# their end.
WORKER_ODDS = {"landing": 0.15, "workflow": 0.06, "agent": 0.05, "loop": 0.03}
SETTINGS = """check = "sleep 0.2"
services.api = { command = "sleep 900", port = false }
services.web = { command = "sleep 900", port = false, needs = ["api"] }
"""


def kill_a_worker(kept, chance):
    """Kill one that has opened the database, and so has begun its work. Returns its kind."""
    for folder in chance.sample(kept, len(kept)):
        with suppress(KeyError, psutil.Error):
            process = psutil.Process(int(record.read(folder)["pid"]))
            words = process.cmdline()
            if (
                words[2:5] == ["-m", "mcp_server", "worker"]
                and process.environ().get("MOORAGE_ACTIVITY_ID") == os.path.basename(folder)
                and any(each.path.endswith("moorage.db") for each in process.open_files())
                and chance.random() < WORKER_ODDS[words[5]]
            ):
                process.kill()
                return words[5]
    return None


def kill_at_random(servers, home, chance, until):
    kills = Counter()
    while time.monotonic() < until:
        time.sleep(chance.uniform(0.1, 0.8))
        busy = [server for server in servers if server.in_call]
        kept = [str(folder) for folder in home.glob("activities/*") if orders.has_keeper(str(folder))]
        if kind := kill_a_worker(kept, chance):
            kills[f"{kind} workers"] += 1
        elif len(busy) > SERVERS // 2 and chance.random() < 0.5:
            chance.choice(busy).kill()
            kills["servers"] += 1
        elif kept and chance.random() < 0.4:
            folder = chance.choice(kept)
            with suppress(KeyError, psutil.Error):
                keeper = psutil.Process(int(record.read(folder)["keeper"]))
                if keeper.cmdline()[-1:] == [folder]:
                    keeper.send_signal(signal.SIGKILL)
                    kills["keepers"] += 1
    return kills


def soak(folder, seconds, seed):
    """Returns what went wrong, and a summary. HOME and MOORAGE_HOME must be throwaway ones."""
    repo = make_repo(
        folder / "soaked", {"README.md": "# Soak\n", ".gitignore": "*.local\n", ".moorage.toml": SETTINGS}
    )
    ledger = Ledger(folder / "effects")
    ledger.effects.mkdir()
    with (
        ScriptedModel(workers.model_reply) as model,
        open_host() as host,
        open(folder / "stderr", "wb") as errors,
    ):
        os.environ.update(model.environment)
        person = Direct(host, host.person(repo))
        person.call("workspace.trust")
        # Two servers share a session, and one asks a person before every change.
        servers = [
            Server(repo, f"s{max(n, 1)}", "low" if n == 7 else "medium", errors) for n in range(SERVERS)
        ]
        players = [
            Player(n, server, ledger, random.Random(f"{seed} {n}"), person)
            for n, server in enumerate(servers)
        ]
        try:
            with ThreadPoolExecutor(SERVERS) as pool:
                list(pool.map(lambda server: server.call("session.status", {}), servers))
                until = time.monotonic() + seconds
                playing = [pool.submit(player.play, until) for player in players]
                kills = kill_at_random(servers, host.home, random.Random(seed), until)
                for each in playing:
                    each.result()
            for server in servers:
                server.kill()
            checks = (*workers.CHECKS, *audit.CHECKS)
            found = [problem for check in checks for problem in check(person, ledger, host.home)]
        finally:
            for server in servers:
                server.kill()
            for name in model.environment:
                del os.environ[name]
    return [*ledger.faults, *found], {"kills": kills, "answers": ledger.answers}
