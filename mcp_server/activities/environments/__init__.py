"""Environments: where an activity's command runs, when that is not this machine.

The keeper's command is then a *driver* (driver.py), which has an engine run the real one and passes on its output
and its exit code. So logs, masking, timeouts and stops work as they do locally. The engine is the witness: a driver
can be replaced at any time, and the next one carries on from what the engine says.

engine.py      what an engine must do, and the plan and report in an activity's folder
containers.py  Docker and Podman          cluster.py    Kubernetes, with transfer.py
settings.py    [environments.NAME]        recovery.py   when a keeper or a driver has died

The plan is made in starting/driver_plan.py.
"""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from mcp_server.activities.environments.engine import Engine, Json


def open_engine(folder: str, plan: "Json", report: "Json", variables: dict[str, str]) -> "Engine":
    """An engine keeps in `report` whatever a later driver must know. Only the one that is needed is imported."""
    if plan["engine"] == "kubernetes":
        from mcp_server.activities.environments.cluster import Cluster

        return Cluster(folder, plan, report, variables)
    from mcp_server.activities.environments.containers import Container

    return Container(plan, report, variables)
