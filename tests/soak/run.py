"""One soak: the clients play, the killer kills, and then the audit."""

import json
import math
import os
import random
import signal
import sys
import threading
import time
import traceback
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import psutil

from examples.scripted_model import ScriptedModel
from mcp_server import open_host
from mcp_server.activities import registry, store
from mcp_server.activities.keeper import orders, record
from tests.soak import audit, held_landings, jobs, side_by_side, workers
from tests.soak.mix import MOVES, Ledger, Player
from tests.soak.server import Server
from tests.support.clients import Direct
from tests.support.repos import make_repo

SERVERS = 8
# The chance of being killed at each look. The longer a kind lives the lower it is, so that some of each reach
# their end.
WORKER_ODDS = {"landing": 0.08, "workflow": 0.06, "agent": 0.05, "loop": 0.03, "task": 0.04}
SERVICES = f"""services.api = {{ command = "{sys.executable} -m http.server --bind 127.0.0.1 $PORT" }}
services.web = {{ command = "sleep 900", port = false, needs = ["api"] }}
"""
LONG_ENOUGH_SECONDS = 600
"""A soak of this length fails unless every move was completed, and everything here was seen."""
EXPECTED = (
    *("landing landed", "landing failed", "sync synced", "sync aborted", "services up"),
    *(*held_landings.EXPECTED, *side_by_side.EXPECTED, *jobs.EXPECTED),
    *("loop shipped", "workflow succeeded", "task done"),
)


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


def kill_at_random(servers, host, chance, until, most_kills):
    kills = Counter()
    while time.monotonic() < until and kills.total() < most_kills:
        time.sleep(chance.uniform(0.05, 0.4))
        live = (registry.folder(host, row.id) for row in store.unfinished(host.db))
        kept = list(filter(orders.has_keeper, live))
        busy = [server for server in servers if server.in_call]
        if kind := kill_a_worker(kept, chance):
            kills[f"{kind} workers"] += 1
        elif len(busy) > SERVERS // 2 and chance.random() < 0.75:
            chance.choice(busy).kill()
            kills["servers"] += 1
        elif kept and chance.random() < 0.3:
            folder = chance.choice(kept)
            with suppress(KeyError, psutil.Error):
                keeper = psutil.Process(int(record.read(folder)["keeper"]))
                if keeper.cmdline()[-1:] == [folder]:
                    keeper.send_signal(signal.SIGKILL)
                    kills["keepers"] += 1
    return kills


def soak(folder, seconds, seed, favoured=(), most_kills=math.inf):
    """Play for `seconds` or until `most_kills`, whichever comes first, favouring the moves named in `favoured`.

    Returns what went wrong, and a summary. HOME and MOORAGE_HOME must be throwaway ones.
    """
    ledger = Ledger(
        folder / "effects",
        folder / "passed-trees",
        folder / "written",
        folder / "check-runs",
        folder / "jobs",
    )
    errors = folder / "stderr"
    ledger.written.mkdir()
    ledger.effects.mkdir()
    ledger.job_marks.mkdir()
    ledger.check_runs.touch()
    errors.touch()
    state = Path(os.environ["MOORAGE_HOME"])
    state.mkdir(mode=0o700, exist_ok=True)
    (state / "config.toml").write_text(side_by_side.CONFIG)
    settings = f"check = {json.dumps(side_by_side.check_command(ledger))}\n{jobs.services(ledger)}{SERVICES}"
    files = {"README.md": "# Soak\n", ".gitignore": "*.local\n", ".moorage.toml": settings}
    repo = make_repo(folder / "soaked", files)
    with ScriptedModel(workers.model_reply) as model, open_host() as host:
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
                began = time.monotonic()
                over = threading.Event()
                playing = [pool.submit(player.play, over, favoured) for player in players]
                try:
                    kills = kill_at_random(servers, host, random.Random(seed), began + seconds, most_kills)
                finally:
                    over.set()
                played_seconds = time.monotonic() - began
                for each in playing:
                    each.result()
            for server in servers:
                server.kill()
            checks = (
                held_landings.only_the_approved_land,
                *workers.CHECKS,
                *side_by_side.CHECKS,
                *jobs.CHECKS,
                *audit.CHECKS,
            )
            found = []
            for check in checks:
                try:
                    found += check(person, ledger, host.home)
                except Exception:  # The other checks still have something to say.
                    found.append(traceback.format_exc())
        finally:
            for server in servers:
                server.kill()
            for name in model.environment:
                del os.environ[name]
    if played_seconds >= LONG_ENOUGH_SECONDS:
        wanted = (*(move.__name__ for move in MOVES), *EXPECTED, *(f"{kind} workers" for kind in WORKER_ODDS))
        found += [f"this never happened: {each}" for each in wanted if not (ledger.outcomes + kills)[each]]
    return [*ledger.faults, *found], {"kills": kills, "answers": ledger.answers, "outcomes": ledger.outcomes}
