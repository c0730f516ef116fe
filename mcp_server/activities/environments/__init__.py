"""Environments: where an activity's command runs, when that is not this machine.

The keeper's command is then a *driver* (driver.py), which has an engine run the real one and passes on its output
and its exit code. So logs, masking, timeouts and stops work as they do locally. The engine is the witness: a driver
can be replaced at any time, and the next one carries on from what the engine says.

engine.py      what an engine must do, and the plan and report in an activity's folder
containers.py  Docker and Podman          cluster.py    Kubernetes
settings.py    [environments.NAME]        planning.py   from a launch to a plan
"""
