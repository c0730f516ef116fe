"""Workers in the soak: what their model says, and how a person brings each kind to its end after a kill."""

from contextlib import suppress

from examples.scripted_model import use
from mcp_server.base.errors import MoorageError
from tests.devloop.playing import reply_of_role
from tests.soak import doing
from tests.soak.audit import every
from tests.soak.landings import at_its_end, unchecked_moves
from tests.support.clients import eventually
from tests.support.repos import git

PATIENCE_SECONDS = 120


def model_reply(request):
    """A loop's roles build their unit. Any other agent runs the command in its prompt, and again if it was not run."""
    if "devloop_finishStep" in request.tools:
        return reply_of_role(request)
    if request.tools and all("Not run." in result for result in request.tool_results):
        command = next(
            line for text in request.user_texts for line in text.splitlines() if line.startswith("echo ")
        )
        return use("activity_start", command=command, waitSeconds=5)
    return "Done."


def tend_loop(person, ledger, loop_id, action="resume"):
    """Answer what a kill has left open, and have the loop run again. Returns whether there is no more to do."""
    status = person.call("devloop.status", loopId=loop_id)
    if status["project"]["status"] == "shipped":
        return True
    if status["driver"] == "hosted":
        return False
    if question := status.get("escalation"):
        if question["kind"] != "paused" and "was cut short" not in question["reason"]:
            ledger.faults.append(f"{loop_id} asks: {question}")
            return True
        person.call(
            "devloop.resolve", loopId=loop_id, action=action if question["kind"] == "paused" else "retry"
        )
    else:
        person.call("devloop.run", loopId=loop_id)
    return False


def tend_workflow(person, execution_id):
    """Resume an interrupted workflow, unless a script would run twice or its worktree has been removed.
    Returns whether there is no more to do."""
    progress = person.call("workflow.status", executionId=execution_id)
    for node in progress["nodes"]:
        if node["state"] == "running" and "requestId" in node:
            with suppress(MoorageError):  # It was withdrawn just now.
                person.call("approval.answer", requestId=node["requestId"], approve=True)
    if progress["execution"]["state"] != "interrupted":
        return progress["execution"]["state"] != "running"
    try:
        person.call("workflow.resume", executionId=execution_id)
    except MoorageError as error:
        if error.code == "ACTIVITIES_RUNNING":  # A script has outlived the worker.
            return False
        if "nodes" not in error.details and error.code != "TARGET_UNAVAILABLE":
            raise
        return True
    return False


def loops_ship(person, ledger, home):
    primary = person.call("session.status")["binding"]["root"]
    for loop_id in ledger.hosted_loops:
        eventually(lambda loop_id=loop_id: tend_loop(person, ledger, loop_id), PATIENCE_SECONDS)
        status = person.call("devloop.status", loopId=loop_id)
        built = git(primary, "ls-tree", "-r", "--name-only", status["branch"], "one-be.json", "tests/one-be")
        if built.split() != ["one-be.json", "tests/one-be/a.sh"]:
            yield f"{loop_id} is {status['project']['status']}, and its branch has {built.split()}"
        ledger.outcomes[f"loop {status['project']['status']}"] += 1
        if retries := [unit["retries"] for unit in status["units"] if unit["retries"]]:
            yield f"kills cost {loop_id} {retries} retries"


def workflows_end(person, ledger, home):
    for execution_id, tokens in ledger.workflows.items():
        eventually(lambda each=execution_id: tend_workflow(person, each), PATIENCE_SECONDS)
        progress = person.call("workflow.status", executionId=execution_id)
        ledger.outcomes[f"workflow {progress['execution']['state']}"] += 1
        if progress["execution"]["state"] not in ("succeeded", "interrupted"):
            yield f"a workflow ended badly: {progress}"
        for node in progress["nodes"]:
            if node["state"] == "succeeded" and not (ledger.effects / tokens[node["id"]]).exists():
                yield f"a script succeeded without running: {progress}"
            if node["state"] == "running" and progress["execution"]["state"] != "interrupted":
                yield f"a workflow has ended, and shows a script running: {progress}"
        if progress["execution"]["state"] == "succeeded" and {n["state"] for n in progress["nodes"]} != {
            "succeeded"
        }:
            yield f"a workflow succeeded without its scripts: {progress}"


def tasks_get_done(person, ledger, home):
    primary = person.call("session.status")["binding"]["root"]
    for task_id in ledger.task_runs:
        yield from doing.finish(person, primary, task_id, ledger.written)
        ledger.outcomes[f"task {person.call('task.get', taskId=task_id)['task']['status']}"] += 1


def agents_finish(person, ledger, home):
    """A killed agent goes on when it is told to, in the primary checkout if its worktree has been removed."""

    def none_running():
        for request in person.call("approval.list")["approvals"]:
            with suppress(MoorageError):
                person.call("approval.answer", requestId=request["id"], approve=True)
        states = {each["state"] for each in every(person, "agent.list", "agents")}
        return states.isdisjoint(("running", "awaiting-approval"))

    def states():
        eventually(none_running, PATIENCE_SECONDS)
        found = {each["sessionId"]: each for each in every(person, "agent.list", "agents")}
        return [found[each] for each in ledger.agents]

    primary = person.call("session.status")["binding"]["workspaceId"]
    for agent in states():
        if agent["state"] == "interrupted":
            if agent["workspaceId"] in ledger.removed:
                person.call("agent.move", sessionId=agent["sessionId"], workspaceId=primary)
            sent = person.call("agent.send", sessionId=agent["sessionId"], message="Carry on.")
            if sent["queueItem"]["state"] == "blocked-workspace-change":
                person.call("agent.resolveQueued", queueItemId=sent["queueItem"]["id"], action="rebind")
    yield from (f"an agent did not finish: {each}" for each in states() if each["state"] != "finished")
    runs = [each for each in every(person, "activity.list", "activities") if each["kind"] == "process"]
    for session_id, token in ledger.agents.items():
        if (count := sum(token in each["command"] for each in runs)) != 1:
            yield f"{session_id} started its command {count} times"


def landings_end(person, ledger, home):
    """Each acknowledged landing ends. The target has the work of those that landed, and only trees that passed."""
    endings = [at_its_end(person, each) for each in ledger.landings]
    primary = person.call("session.status")["binding"]["root"]
    history, files = (
        git(primary, "rev-list", "main").split(),
        git(primary, "ls-tree", "--name-only", "main").split(),
    )
    for landing in endings:
        ledger.outcomes[f"landing {landing['state']}"] += 1
        if landing["state"] == "landed" and not (
            landing["commit"] in history and ledger.landings[landing["id"]] in files
        ):
            yield f"{landing} is not on main"
    yield from unchecked_moves(primary, ledger.passed_trees)
    if changed := git(primary, "status", "--short", "--untracked-files=no"):
        yield f"the primary's files differ from its branch: {changed[:300]}"


CHECKS = (loops_ship, workflows_end, tasks_get_done, agents_finish, landings_end)
