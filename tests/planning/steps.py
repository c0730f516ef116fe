"""What the planning tests share."""

from itertools import pairwise

from mcp_server.planning.tasks.models import CHAIN
from tests.support.clients import eventually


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


def script(name, command="true", needs=(), when="success", **config):
    return _node(name, "script", needs, when, {"command": command, **config})


def ask(name, needs=(), when="success", **config):
    return _node(name, "approval", needs, when, {"question": "Go on?", **config})


def _node(name, kind, needs, when, config):
    return {"id": name, "type": kind, "needs": list(needs), "when": when, "config": config}


def start(caller, **arguments):
    return caller.call("workflow.start", **arguments)["execution"]


def nodes_of(caller, execution):
    return {node["id"]: node for node in caller.call("workflow.status", executionId=execution["id"])["nodes"]}


def states_of(caller, execution):
    return {name: node["state"] for name, node in nodes_of(caller, execution).items()}


def question_of(caller, execution, node="approval"):
    """The id of the request that the node puts, once it has."""
    return eventually(lambda: nodes_of(caller, execution)[node].get("requestId"), 90)


def end_of(caller, execution):
    def ended():
        now = caller.call("workflow.status", executionId=execution["id"], waitSeconds=5)["execution"]
        return now if now["state"] != "running" else None

    return eventually(ended, 90)
