"""The CPU and memory of live activities' trees."""

import time
from contextlib import suppress

from mcp_server.activities import processes, registry
from mcp_server.activities.keeper import record
from mcp_server.activities.models import Activity
from mcp_server.host.host import Host

SAMPLE_SECONDS = 0.15


def measure(host: Host, activities: list[Activity]) -> dict[str, tuple[float, int]]:
    """For each live one: percent of one core over a short sample, and resident bytes."""
    import psutil

    survey = processes.Survey(registry.root(host))
    trees: dict[str, list[psutil.Process]] = {activity.id: [] for activity in activities if activity.is_live}
    for activity in filter(lambda each: each.is_live, activities):
        seen = record.read(registry.folder(host, activity.id))
        lost = (
            processes.survivors(activity.id, seen, registry.root(host))
            if activity.state == "unknown"
            else None
        )
        for pid in survey.members(seen) if lost is None else [process.pid for process in lost]:
            with suppress(psutil.Error):
                process = psutil.Process(pid)
                process.cpu_percent()
                trees[activity.id].append(process)
    time.sleep(SAMPLE_SECONDS if trees else 0)
    usage = {}
    for activity_id, tree in trees.items():
        cpu, memory = 0.0, 0
        for process in tree:
            with suppress(psutil.Error):
                cpu += process.cpu_percent()
                memory += process.memory_info().rss
        usage[activity_id] = round(cpu, 1), memory
    return usage
