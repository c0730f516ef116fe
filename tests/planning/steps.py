"""What the planning tests share."""

from itertools import pairwise

from mcp_server.planning.tasks.statuses import CHAIN


def folder(path, files=None):
    path.mkdir(parents=True, exist_ok=True)
    for name, text in (files or {}).items():
        (path / name).parent.mkdir(parents=True, exist_ok=True)
        (path / name).write_bytes(text.encode() if isinstance(text, str) else text)
    return path


def task_at(caller, status, **fields):
    """The id of a new task that has been walked along the chain to `status`."""
    task_id = caller.call("task.create", **{"title": "Add two numbers", **fields})["task"]["id"]
    for here, there in pairwise(CHAIN[: CHAIN.index(status) + 1]):
        caller.call("task.advance", taskId=task_id, expectedStatus=here, to=there)
    return task_id


def task(caller, task_id):
    return caller.call("task.get", taskId=task_id)["task"]


def project_ids(caller, **arguments):
    return [project["id"] for project in caller.call("project.list", **arguments)["projects"]]
