"""What has happened to a task while it waited: a person's answer, comment or own landing, or a merge on the forge.

Nothing here changes anything, so both a worker and whoever might start one can ask.
"""

from contextlib import suppress

from mcp_server.base.errors import MoorageError
from mcp_server.host.records import approvals, availability, workspaces
from mcp_server.planning.doing import leftovers, messages
from mcp_server.planning.doing.course import Course, is_moved_by_another
from mcp_server.planning.doing.stages import Event
from mcp_server.planning.tasks import run_records, run_views
from mcp_server.planning.tasks.run_records import Progress
from mcp_server.vcs import checkouts, combining, objects, refs
from mcp_server.vcs.combining import Conflict
from mcp_server.vcs.snapshots import trial
from mcp_server.workspaces import landing_records, pull_request_records, repository, store
from mcp_server.workspaces.changes import own_commits, targets
from mcp_server.workspaces.landing_records import Landing
from mcp_server.workspaces.loss import inventory, still_in_use
from mcp_server.workspaces.services import wiring

RECENT_COMMITS = 20
"""How many of the target's commits are searched for a stacked task's work, which later ones may have changed."""


def of(course: Course, *, asks_git: bool = True) -> Event | None:
    """For a run at a resting stage. Without `asks_git`, a merge by hand and a new conflict are not seen."""
    progress = course.progress
    if progress.workspace_id and progress.stage != "asking":
        landed_event = has_landed(course, asks_git=asks_git)
        if landed_event:
            return landed_event
    if is_moved_by_another(course.run, course.task):
        return released(course)
    if progress.workspace_id is None:
        return None
    if progress.stage == "asking":
        agent = run_views.agent_of(course.host, progress)
        if agent and agent.state == "awaiting-approval":
            return None
        return Event("answered")
    event = comment_to_agent(course) or _of_its_landing(course) or _of_its_worktree(course)
    if event is None and asks_git and progress.stage == "held":
        return _of_a_new_conflict(course)
    return event


def _of_a_new_conflict(course: Course) -> Event | None:
    """A person should not be asked about what can no longer land. A worktree that somebody is editing is left alone."""
    db = course.host.db
    workspace = course.workspace
    landing = landing_records.get(db, course.progress.landing_id or "")
    if not course.progress.is_landing_own or availability.observe(workspace).availability != "available":
        return None
    target = targets.of(db, workspace)
    if target.tip == landing.onto:
        return None
    try:
        with trial.trial(workspace.root, repository.common_dir(workspace)) as place:
            own_commits.of(db, place, workspace, landing.head, target).merged_tree()
    except Conflict:
        is_in_use = still_in_use.others_working_in(course.host, workspace.id, None)
        if not (is_in_use or checkouts.operation_in(workspace.git_dir) or sort_leftovers(course).work):
            return Event("behind", f"It now conflicts with {target.name}.")
    return None


def is_there_any(course: Course) -> bool:
    """Whether a worker would find something to do for a task that is at rest, or that waits."""
    try:
        if course.run.stage in run_records.RESTING:
            return of(course) is not None
        if course.run.stage != "waiting":
            return False
        return is_moved_by_another(course.run, course.task) or bool(base_if_free_to_start(course))
    except MoorageError:
        return False


def released(course: Course) -> Event:
    task = course.task
    if task.deleted:
        return Event("released", "Somebody has deleted the task.")
    return Event("released", f"Somebody has moved the task to {task.status}.")


def comment_to_agent(course: Course) -> Event | None:
    """A comment in the console, or `moorage agent send`, has set its agent going again."""
    agent = run_views.agent_of(course.host, course.progress)
    if agent is None or agent.activity_id == course.progress.agent_activity_id:
        return None
    facts = {"agent_activity_id": agent.activity_id, "message": None, "retries_spent": 0}
    return Event("commented", "Its agent has been sent a message.", facts=facts)


def _latest_landing(course: Course) -> Landing | None:
    landings = landing_records.latest(course.host.db, "workspace_id", course.progress.workspace_id or "", 10)
    for landing in landings:
        if not landing.check_only and not _is_a_backport(course, landing):
            return landing
    return None


def _is_a_backport(course: Course, landing: Landing) -> bool:
    """Whether a person has sent the work to a branch that is not on the task's way."""
    progress = course.progress
    if landing.id == progress.landing_id or landing.target in (course.run.options.target, progress.base):
        return False
    return landing.target != _worktrees_target(course)


def _worktrees_target(course: Course) -> str | None:
    """None if the worktree has gone."""
    workspace = course.workspace
    if availability.observe(workspace).availability != "available":
        return None
    return targets.of(course.host.db, workspace).name


def unmerged_parent(course: Course) -> str | None:
    """The branch that the task is stacked on, until that has reached the run's target."""
    target = course.run.options.target
    if course.progress.base == target:
        return None
    parent = _worktrees_target(course)
    if parent in (None, target):
        return None
    db = course.host.db
    workspace = course.workspace
    if targets.is_delivered(db, workspace, targets.branches_of(db, workspace), target):
        return None  # The run's target was itself a branch that has ended.
    return parent


def landed(course: Course, landing_id: str) -> Event:
    landing = landing_records.get(course.host.db, landing_id)
    shown = landing_records.observe(course.host, landing)
    commit = (shown.commit or "")[:10]
    if landing_records.adds_nothing(landing):
        what_landed = f"Nothing to land: {shown.target} stays at {commit}."
    else:
        what_landed = f"Landed on {shown.target} as {commit}."
    outcome = f"{what_landed} {shown.note or ''}".strip()
    return Event("landed", facts={"outcome": outcome, "landing_id": landing_id})


def has_landed(course: Course, *, asks_git: bool = True) -> Event | None:
    """By any way. What has only reached the branch that it is stacked on has not."""
    event = _delivery(course, asks_git)
    if event is None or unmerged_parent(course) or _is_stranded(course):
        return None
    return event


def _is_stranded(course: Course) -> bool:
    """Whether a stacked task's work is missing from the run's target, wherever it has been landed or merged."""
    if course.progress.base == course.run.options.target:
        return False
    if _worktrees_target(course) and _is_delivered(course):
        return False
    landings = landing_records.latest(course.host.db, "workspace_id", course.progress.workspace_id or "", 10)
    for landing in landings:
        is_its_request = landing.state == "passed" and landing.id == course.progress.landing_id
        if landing.onto and (landing.state == "landed" or is_its_request):
            return not _has_target_had(course, landing.head, landing.onto)
    return True


def _has_target_had(course: Course, head: str, onto: str) -> bool:
    """Whether a recent commit of the run's target has all that `head` adds to `onto`."""
    db = course.host.db
    primary = workspaces.primary(db, course.run.home_id)
    name = course.run.options.target
    branches = targets.branches_of(db, primary)
    if not branches.has(name):
        name = branches.default or name
    # A refusal means that git has pruned the commits, or that there is no such branch.
    with suppress(MoorageError), trial.trial(primary.root, repository.common_dir(primary)) as place:
        tip = targets.named(primary.root, name, branches).tip
        if objects.is_ancestor(place, head, tip):
            return True
        for commit in reversed(objects.commits(place, tip, onto)[-RECENT_COMMITS:]):
            tree, conflicts = objects.merge(place, head, combining.knowing(place, commit.id, [onto]))
            if not conflicts and tree == commit.tree:
                return True
    return False


def _delivery(course: Course, asks_git: bool) -> Event | None:
    """Only the work of a task that is at rest counts as merged by hand: an agent could do that too."""
    progress = course.progress
    landing = _latest_landing(course)
    if landing and landing.state == "landed" and not _is_blocked_with_work_left(course):
        return landed(course, landing.id)
    request = pull_request_records.find(course.host.db, progress.workspace_id or "", progress.branch)
    if request and request.seen.state == "merged" and not _is_blocked_with_work_left(course):
        return Event("landed", facts={"outcome": f"It was merged in {request.seen.url}."})
    if not (asks_git and landing and progress.stage in run_records.RESTING):
        return None
    if _is_merged_by_a_person(course) and not _is_blocked_with_work_left(course):
        return Event("landed", facts={"outcome": "Its work has reached its target, though not by a landing."})
    return None


def _is_blocked_with_work_left(course: Course) -> bool:
    """Whatever has landed of such a task was only a part."""
    workspace = course.workspace
    if course.progress.stage != "blocked" or availability.observe(workspace).availability != "available":
        return False
    db = course.host.db
    head = refs.commit_of(workspace.root, "HEAD") or ""
    own = own_commits.of(db, workspace.root, workspace, head, targets.of(db, workspace))
    return bool(own.commits or sort_leftovers(course).work)


def awaiting_its_parent(course: Course, parent: str) -> Event:
    return Event(
        "blocked", f"Its work is on {parent}, and is done once that reaches {course.run.options.target}."
    )


def _is_merged_by_a_person(course: Course) -> bool:
    if not _is_delivered(course):
        return False
    unchecked = course.progress.unchecked_head
    return unchecked is None or delivered_head(course) not in (unchecked, None)


def delivered_head(course: Course) -> str | None:
    """Its worktree's commit, if the target has all of the branch's work."""
    if course.workspace.state == "active" and _is_delivered(course):
        return refs.commit_of(course.workspace.root, "HEAD")
    return None


def _is_delivered(course: Course) -> bool:
    db = course.host.db
    workspace = course.workspace
    with suppress(MoorageError):
        if workspace.state == "removed":
            delivery = inventory.of_branch_alone(db, workspace, store.worktree(db, workspace.id))
            return delivery.state in ("merged", "squashed")
        target = targets.of(db, workspace)
        own = own_commits.of(
            db, workspace.root, workspace, refs.commit_of(workspace.root, "HEAD") or "", target
        )
        return own_commits.is_delivered(db, workspace, own, target)
    return False


def _of_its_landing(course: Course) -> Event | None:
    progress = course.progress
    landing = _latest_landing(course)
    if landing is None:
        return None
    shown = landing_records.observe(course.host, landing)
    is_another = landing.id != progress.landing_id
    if is_another and (
        shown.state in (*landing_records.UNFINISHED, "held", "passed") or progress.stage == "held"
    ):
        facts = {"landing_id": landing.id, "is_landing_own": False, "is_landing_due": False}
        return Event("landing-began", facts=facts)
    if progress.stage != "held" or (shown.state == "held" and landing.state == "held"):
        return None
    if landing.state == "held" and shown.state == "blocked":
        return of_an_answer(course, landing)
    return Event("landing-began")


def of_an_answer(course: Course, landing: Landing) -> Event:
    """For a held landing whose request was denied, or has lapsed."""
    request = approvals.get(course.host.db, landing.request_id or "")
    if request.state == "denied" and request.choice:
        facts = {"retries_spent": 0, "failed_head": None}
        return Event("commented", "You have sent it back.", messages.comment(request.choice), facts)
    if request.state == "denied":
        return Event("blocked", "You have declined to land it.")
    if availability.observe(course.workspace).availability != "available":
        return Event("blocked", "Its worktree has gone, and its work has not landed.")
    if checkouts.operation_in(course.workspace.git_dir) or sort_leftovers(course).work:
        return Event("blocked", "Its request has lapsed, and somebody is at work in its worktree.")
    return Event("changed")


def _of_its_worktree(course: Course) -> Event | None:
    progress = course.progress
    if progress.stage != "pull-request":
        return None
    request = pull_request_records.find(course.host.db, progress.workspace_id or "", progress.branch)
    if request and request.seen.state == "closed":
        return Event("blocked", f"Its pull request was closed unmerged: {request.seen.url}")
    if course.workspace.state != "active":
        return Event("blocked", "Its worktree has gone, so its pull request is no longer followed.")
    if request and request.seen.state == "merged" and _has_missed_its_parent(course):
        return Event(
            "blocked",
            f"Its work is not seen on {course.run.options.target}, though {request.seen.url} was merged. "
            "Bring it there with git, and move the task to done.",
        )
    return None


def _has_missed_its_parent(course: Course) -> bool:
    """Whether a stacked task's work is not on the target, and no task below it is left to take it there."""
    parent = unmerged_parent(course)
    if parent is None:
        return _is_stranded(course)
    under_way = run_records.unended(course.host.db, course.run.home_id)
    return all(run.progress.branch != parent for run in under_way)


def sort_leftovers(course: Course, progress: Progress | None = None) -> leftovers.Sorted:
    """`progress` is for a step that knows more than has been recorded."""
    progress = progress or course.progress
    return leftovers.sort(
        repository.with_git(course.workspace),
        progress.made_by_setup,
        wiring.data_paths(course.in_force),
        progress.stale_submodules,
    )


def base_if_free_to_start(course: Course) -> str | None:
    """The branch to cut a waiting task from, once all that it depends on has landed.

    Under `pr` it also stacks on dependencies that are in pull requests, if one of those is stacked on the others.
    """
    needed = course.task.waiting_for
    if not needed:
        return course.run.options.target
    if not course.run.options.pr:
        return None
    proposed = {}
    for run in run_records.unended(course.host.db, course.run.home_id):
        if run.stage == "pull-request":
            proposed[run.progress.branch] = run
    for top in proposed.values():
        stacked: list[str] = []
        run_below: run_records.Run | None = top
        while run_below and run_below.id not in stacked:
            stacked.append(run_below.id)
            run_below = proposed.get(run_below.progress.base)
        if top.id in needed and set(needed).issubset(stacked):
            return top.progress.branch
    return None
