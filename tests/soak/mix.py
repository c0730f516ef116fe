"""The changes that each client makes at random, and the ledger of what was acknowledged."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from pathlib import Path

from mcp_server.base.errors import MoorageError
from tests.devloop.playing import RUNNER, sdd, unit
from tests.soak import doing
from tests.soak.held_landings import land_held
from tests.soak.jobs import run_job
from tests.soak.side_by_side import check_side_by_side
from tests.soak.workers import tend_loop, tend_workflow
from tests.support.repos import git

FAVOURED_WEIGHT = 100
"""In place of its weight in `MOVES`, so that a favoured move is about two in five."""


@dataclass
class Ledger:
    effects: Path
    """Every command appends one line to a file here, named by its token."""
    passed_trees: Path
    """The project's check appends each tree that passes to this file."""
    written: Path
    """The agent of a task under `do` makes a file here once it has done its work."""
    check_runs: Path
    """The project's check appends a line to this file when it begins, and one when it ends."""
    job_marks: Path
    """A job, and what needs it, make files here."""
    commands: dict = field(default_factory=dict)  # Activity id: (token, the code that it exits with).
    activities: set = field(default_factory=set)
    worktrees: dict = field(default_factory=dict)  # Workspace id: branch.
    roots: dict = field(default_factory=dict)  # Workspace id: folder.
    removed: set = field(default_factory=set)
    files: list = field(default_factory=list)  # (Workspace id, name, the text that it must hold.)
    staged: list = field(default_factory=list)  # (Workspace id, name.)
    committed: list = field(default_factory=list)  # (Workspace id, name.)
    stopped: set = field(default_factory=set)
    landings: dict = field(default_factory=dict)  # Landing id: a file of its commits.
    held: list = field(default_factory=list)  # An `Asked` for each landing of `land_held`.
    checks: dict = field(
        default_factory=dict
    )  # The id of a landing that only checks: the file of its commit.
    agents: dict = field(default_factory=dict)  # Session id: the token of its command.
    workflows: dict = field(default_factory=dict)  # Execution id: the token of each script.
    task_runs: list = field(default_factory=list)  # The ids of the tasks that were given to `do`.
    hosted_loops: list = field(default_factory=list)
    records: dict = field(default_factory=dict)  # Token: kind.
    reuses: Counter = field(default_factory=Counter)
    moves: Counter = field(default_factory=Counter)  # Task id: acknowledged advances.
    answers: Counter = field(default_factory=Counter)  # (Operation, "ok" or the error's code.)
    outcomes: Counter = field(default_factory=Counter)  # What was seen to happen, such as "sync conflict".
    faults: list = field(default_factory=list)


class Refused(Exception):
    pass


class Player:
    def __init__(self, number, server, ledger, random, person):
        self.number, self.server, self.ledger, self.random, self.person = (
            number,
            server,
            ledger,
            random,
            person,
        )
        self.count = 0
        self.mine = defaultdict(list)

    def play(self, over, favoured):
        """Make moves until the event `over` is set. `favoured` names the moves to make more often."""
        weights = [FAVOURED_WEIGHT if move.__name__ in favoured else MOVES[move] for move in MOVES]
        while not over.is_set():
            (move,) = self.random.choices(list(MOVES), weights)
            try:
                move(self)
                self.ledger.outcomes[move.__name__] += 1
            except Refused:
                self.server.call("session.status", {})
            except MoorageError as error:  # A person's call.
                self.ledger.answers[move.__name__, error.code] += 1
                if error.code != "FOREGROUND_BUSY":
                    self.ledger.faults.append(f"{move.__name__}: {error.to_wire()}")

    def token(self):
        self.count += 1
        return f"t{self.number}x{self.count}z{self.random.getrandbits(24):06x}"

    def read(self, operation, /, **arguments):
        while True:
            answer = self.server.call(operation, arguments)
            error = answer.get("error", {"code": "ok"})
            self.ledger.answers[operation, error["code"]] += 1
            if error["code"] == "ok":
                return answer
            if error["code"] in ("INTERNAL", "OPERATION_CONFLICT", "INVALID_ARGUMENT", "GIT_FAILED"):
                self.ledger.faults.append(f"{operation} {arguments}: {error}")
            if error["code"] != "APPROVAL_REQUIRED":
                raise Refused
            try:
                self.person.call("approval.answer", requestId=error["details"]["requestId"], approve=True)
            except MoorageError:  # It lapsed.
                raise Refused from None

    def change(self, operation, /, **arguments):
        return self.read(operation, **arguments, operationId=self.token())

    def pick(self, kind):
        if not self.mine[kind]:
            raise Refused
        return self.random.choice(self.mine[kind])

    def effect(self, token):
        return f"echo x >> {self.ledger.effects}/{token}"

    def started(self, answer):
        self.ledger.activities.add(answer["activity"]["id"])
        return answer["activity"]["id"]

    def run(self, workspace_id, command):
        """Run a command to its end. The move is over unless it is seen to succeed."""
        answer = self.change("activity.start", command=command, workspaceId=workspace_id, waitSeconds=40)
        self.started(answer)
        if not answer["activity"].get("succeeded"):
            raise Refused

    def root(self, workspace_id):
        return Path(self.ledger.roots[workspace_id])

    def expect(self, holds, fault):
        if not holds:
            self.ledger.faults.append(fault)


def run_command(me):
    token, code = me.token(), me.random.choice([0, 0, 3])
    command = f"{me.effect(token)}; sleep {me.random.choice([0, 0, 0.3])}; exit {code}"
    me.ledger.commands[me.started(me.change("activity.start", command=command, waitSeconds=5))] = token, code


def start_tree(me):
    if len(me.mine["live"]) < 2:
        command = f"{me.effect(me.token())}; (setsid sleep 900 &); cat; sleep 900"
        me.mine["live"].append(me.started(me.change("activity.start", command=command, stdin=True)))


def write_input(me):
    me.change("activity.write", activityId=me.pick("live"), text="hello\n")


def stop_tree(me):
    activity_id = me.pick("live")
    me.change("activity.stop", activityId=activity_id, graceSeconds=0.2, waitSeconds=me.random.choice([0, 5]))
    me.mine["live"].remove(activity_id)
    me.ledger.stopped.add(activity_id)


def create_worktree(me):
    if len(me.mine["worktrees"]) < 3:
        branch = me.token()
        created = me.change("workspace.createWorktree", branch=branch, continueHere=me.random.random() < 0.5)
        me.ledger.worktrees[created["workspace"]["id"]] = branch
        me.ledger.roots[created["workspace"]["id"]] = created["workspace"]["root"]
        me.mine["worktrees"].append(created["workspace"]["id"])


def switch(me):
    me.change("workspace.switch", targetWorkspaceId=me.pick("worktrees"), cancelApprovals=True)


def go_back(me):
    me.change("workspace.returnToPrimary", cancelApprovals=True)


def leave_work(me):
    """A file that exists only in the bound workspace: untracked, ignored, staged or committed."""
    token, binding = me.token(), me.read("session.status")["binding"]
    name = me.random.choice([token, token, f"{token}.local"])
    me.change("files.write", path=name, content=token, expectedRevision=binding["revision"])
    workspace_id = binding["workspaceId"]
    me.ledger.files.append((workspace_id, name, token))
    if name == token and workspace_id in me.mine["worktrees"] and me.random.random() < 0.75:
        me.run(workspace_id, f"git add {name}")
        me.ledger.staged.append((workspace_id, name))
        if me.random.random() < 0.6:
            me.run(workspace_id, f"git commit -qm {name}")
            me.ledger.committed.append((workspace_id, name))


def edit_shared_file(me):
    """Every worktree appends to the same tracked file, so these edits conflict once one of them has landed."""
    workspace_id, token = me.pick("worktrees"), me.token()
    me.run(workspace_id, f"echo {token} >> README.md")
    me.ledger.files.append((workspace_id, "README.md", token))


def clean_up(me):
    workspace_id = me.pick("worktrees")
    version = me.read("workspace.inspectCleanup", workspaceId=workspace_id)["checkVersion"]
    options = {"preserve": me.random.random() < 0.8, "releaseSessions": True, "intent": "remove-worktree"}
    me.change("workspace.cleanup", workspaceId=workspace_id, checkVersion=version, **options)
    me.ledger.removed.add(workspace_id)
    me.mine["worktrees"].remove(workspace_id)
    me.mine["removed"].append(workspace_id)


def restore(me):
    workspace_id = me.pick("removed")
    me.ledger.roots[workspace_id] = me.change("workspace.restore", workspaceId=workspace_id)["workspace"][
        "root"
    ]
    me.ledger.removed.discard(workspace_id)
    me.mine["removed"].remove(workspace_id)
    me.mine["worktrees"].append(workspace_id)


def undo_a_loss(me):
    """A file is deleted by a command, and brought back from the checkpoint that was taken before it."""
    workspace_id, name = me.pick("worktrees"), me.token()
    me.run(workspace_id, f"printf {name} > {name}")
    me.run(workspace_id, f"rm {name}")
    listed = me.read("workspace.checkpoints", workspaceId=workspace_id, path=name)
    for version in listed["checkpoints"]:
        me.change("workspace.undo", workspaceId=workspace_id, checkpointId=version["id"], paths=[name])
        if (me.root(workspace_id) / name).exists():
            me.ledger.files.append((workspace_id, name, name))
            return
    me.expect("unprotected" in listed, f"no checkpoint of {workspace_id} brought {name} back: {listed}")
    raise Refused


def undo_and_redo(me):
    """The whole worktree goes back to before a command, and forward again."""
    if me.number < 2:  # The other server of their session may be writing there.
        raise Refused
    workspace_id, name = me.pick("worktrees"), me.token()
    before = me.person.call("workspace.checkpoint", workspaceId=workspace_id)["checkpoint"]["id"]
    me.run(workspace_id, f"printf {name} > {name}")
    undone = me.change("workspace.undo", workspaceId=workspace_id, checkpointId=before)
    me.expect(not (me.root(workspace_id) / name).exists(), f"undo left {name}: {undone}")
    me.change("workspace.undo", workspaceId=workspace_id, checkpointId=undone["checkpointId"])
    me.ledger.files.append((workspace_id, name, name))


def land(me):
    """One time in six the branch gets a file that fails the check."""
    workspace_id, name = me.pick("worktrees"), me.random.choice(["bad", *5 * [""]]) + me.token()
    me.run(
        workspace_id, f"git rm -qf --ignore-unmatch 'bad*'; touch {name}; git add -A; git commit -qm {name}"
    )
    strategy = me.random.choice(["rebase", "squash", "merge"])
    landing = me.change("workspace.land", workspaceId=workspace_id, strategy=strategy, waitSeconds=10)[
        "landing"
    ]
    me.ledger.landings[landing["id"]] = name


def sync(me):
    workspace_id = me.pick("worktrees")
    tip = git(me.root(workspace_id), "rev-parse", "main")
    synced = me.change("workspace.sync", workspaceId=workspace_id)
    me.ledger.outcomes[f"sync {synced['state']}"] += 1
    if synced["state"] != "conflict":
        behind = git(me.root(workspace_id), "rev-list", f"HEAD..{tip}")
        me.expect(not behind, f"{workspace_id} is behind its target after {synced}")
    elif me.number >= 2:
        me.change("workspace.sync", workspaceId=workspace_id, resolve=True)
        me.change("workspace.sync", workspaceId=workspace_id, abort=True)
        me.ledger.outcomes["sync aborted"] += 1


def use_services(me):
    workspace_id = me.pick("worktrees")

    def running():
        found = me.person.call("activity.list", workspaceId=workspace_id, state="running")["activities"]
        return sorted(each["name"] for each in found if each["name"] in ("api", "web"))

    try:
        up = me.change("activity.up", workspaceId=workspace_id, waitSeconds=20)
        me.ledger.outcomes["services up"] += not any("problem" in each for each in up["services"])
        me.expect(len(names := running()) == len(set(names)), f"{workspace_id} runs {names}")
    finally:
        down = me.change("activity.down", workspaceId=workspace_id, waitSeconds=20)
        me.expect(not (names := running()), f"{workspace_id} runs {names} after {down}")


def propose(me):
    token = me.token()
    content = " ".join(f"w{me.random.getrandbits(32):x}" for _ in range(8))
    entry = me.change("knowledge.createCandidate", title=token, content=content, kind="convention")["entry"]
    me.ledger.records[token] = "entry"
    me.person.call("knowledge.updateStatus", id=entry["id"], status="published")
    me.mine["entries"].append(entry["id"])


def reuse(me):
    entry_id = me.pick("entries")
    me.change("knowledge.recordReuse", id=entry_id)
    me.ledger.reuses[entry_id] += 1


def create_task(me):
    token = me.token()
    me.mine["tasks"].append(me.change("task.create", title=token)["task"]["id"])
    me.ledger.records[token] = "task"


def advance_task(me):
    task_id = me.pick("tasks")
    status = me.read("task.get", taskId=task_id)["task"]["status"]
    me.change(
        "task.advance",
        taskId=task_id,
        expectedStatus=status,
        to="in_review" if status == "in_progress" else "in_progress",
    )
    me.ledger.moves[task_id] += 1


def promote_idea(me):
    token = me.token()
    me.change("idea.promote", ideaId=me.change("idea.create", title=token)["idea"]["id"])
    me.ledger.records[token] = "project"


def run_workflow(me):
    tokens = {name: me.token() for name in "ab"}
    nodes = [
        {
            "id": name,
            "type": "script",
            "needs": needs,
            "config": {"command": f"sleep 1; {me.effect(tokens[name])}"},
        }
        for name, needs in (("a", []), ("b", ["a"]))
    ]
    execution_id = me.change("workflow.start", nodes=nodes, waitSeconds=10)["execution"]["id"]
    me.ledger.workflows[execution_id] = tokens
    me.mine["workflows"].append(execution_id)


def resume_workflows(me):
    me.mine["workflows"] = [each for each in me.mine["workflows"] if not tend_workflow(me.person, each)]


def run_agent(me):
    started = me.change("agent.start", prompt=me.effect(token := me.token()), allow="medium")
    me.mine["agents"].append(started["sessionId"])
    me.ledger.agents[started["sessionId"]] = token
    me.read("activity.wait", activityId=me.started(started), waitSeconds=10)


def message_agent(me):
    me.started(me.change("agent.send", sessionId=me.pick("agents"), message="Carry on."))


def new_loop(me):
    token = me.token()
    created = me.change("devloop.create", name=token, requirement="Count.", testCommand=RUNNER, prd="brief")
    me.ledger.records[token] = "loop"
    return created["project"]["id"]


def write_design(me, loop_id):
    me.change("devloop.writeDoc", loopId=loop_id, doc="sdd", pages=sdd(unit("one-be", contract=me.token())))
    me.ledger.moves[loop_id] += 1


def create_loop(me):
    me.mine["loops"].append(new_loop(me))


def design_loop(me):
    write_design(me, me.pick("loops"))


def host_loop(me):
    """Two of the players each keep one loop running under hosted agents."""
    if me.mine["hosted"]:
        if tend_loop(me.person, me.ledger, me.pick("hosted"), me.random.choice(["resume", "restart"])):
            me.mine["hosted"].clear()
    elif me.number in (2, 7):
        write_design(me, loop_id := new_loop(me))
        me.ledger.hosted_loops.append(loop_id)
        me.mine["hosted"].append(loop_id)
        me.started(me.change("devloop.run", loopId=loop_id))


def do_task(me):
    """Two of the players each keep one task under `do`."""
    if me.mine["doing"]:
        primary = me.person.call("session.status")["binding"]["root"]
        if doing.tend(me.person, primary, me.pick("doing"), me.ledger.written, me.ledger.faults):
            me.mine["doing"].clear()
    elif me.number in (3, 6):
        token = me.token()
        started = me.change("task.run", text=f"{token}\n\n{doing.work(token, me.ledger.written)}")
        me.started(started)
        me.ledger.records[token] = "task"
        me.ledger.task_runs += started["taskIds"]
        me.mine["doing"] += started["taskIds"]


def remember(me):
    token = me.token()
    me.change("devloop.recordMemory", agent="coder", topic=token, content=f"- {token}")
    me.ledger.records[token] = "memory"


MOVES = {
    run_command: 16,
    start_tree: 5,
    write_input: 2,
    stop_tree: 6,
    create_worktree: 8,
    switch: 5,
    go_back: 3,
    leave_work: 12,
    clean_up: 8,
    restore: 2,
    edit_shared_file: 2,
    undo_a_loss: 3,
    undo_and_redo: 3,
    land: 3,
    land_held: 5,
    check_side_by_side: 0.7,
    sync: 3,
    use_services: 2,
    run_job: 2,
    propose: 4,
    reuse: 3,
    create_task: 3,
    advance_task: 3,
    promote_idea: 1,
    run_workflow: 1,
    resume_workflows: 3,
    run_agent: 0.7,
    message_agent: 0.7,
    host_loop: 8,
    do_task: 8,
    create_loop: 0.7,
    design_loop: 2,
    remember: 1,
}
