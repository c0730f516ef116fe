"""A task's check: asking for its landing, and what each ending of that means for the task."""

import re
from collections.abc import Collection

from mcp_server.activities import registry, workers
from mcp_server.base.errors import MoorageError
from mcp_server.host.call import Call
from mcp_server.host.callers import Channel
from mcp_server.planning.doing import messages, news
from mcp_server.planning.doing.course import Course
from mcp_server.planning.doing.stages import Event
from mcp_server.planning.tasks.models import Task
from mcp_server.vcs import objects
from mcp_server.workspaces import landing_records, verdict
from mcp_server.workspaces.checking.records import Records
from mcp_server.workspaces.landing import request as landing_request
from mcp_server.workspaces.landing_records import Landing, LandingView

_MENDS_THE_CHECK = re.compile(
    r"(?i)\b(?:failing|failed|broken|red|flaky)\W+(?:\w+\W+)?(?:tests?|check|suite|build|CI|main|master)\b"
    r"|\b(?:tests?|check|suite|build|CI)\W+(?:is |are )?(?:pass|green|fail(?:s|ing)?|broken|red)\b"
    r"|\b(?:fix|mend|repair)\W+(?:the )?(?:tests?|suite|build|CI)\b"
)


def check(course: Course) -> Event:
    if course.progress.is_landing_due:
        return _ask_to_land(course)
    comment = course.wait(lambda: news.comment_to_agent(course) or _has_ended(course))
    landing = landing_records.get(course.host.db, course.progress.landing_id or "")
    if isinstance(comment, Event):
        _withdraw(course, landing)
        return comment
    shown = _look_at(course, landing)
    if shown.state in landing_records.UNFINISHED:  # It has just been approved.
        return Event("noted")
    return _meaning_of(course, landing_records.get(course.host.db, landing.id), shown)


def _look_at(course: Course, landing: Landing) -> LandingView:
    """This also starts one that has been approved, and finishes the move of one that was killed."""
    call = Call(course.host, course.at_medium, Channel(course.stopping), None)
    return landing_request.outcome(call, landing.id, 0).landing


def _ask_to_land(course: Course) -> Event:
    progress = course.progress
    is_pr = course.run.options.pr
    caller = course.granted if is_pr else course.at_medium
    try:
        queued = course.call(
            "workspace.land",
            caller,
            workspaceId=progress.workspace_id,
            expectedHead=progress.head,
            pr=is_pr,
            waitSeconds=0,
        )
    except MoorageError as error:
        if error.code != "STALE_CHECK":
            raise
        return Event("changed")
    facts = {"landing_id": queued["landing"]["id"], "is_landing_own": True, "is_landing_due": False}
    return Event("noted", facts=facts)


def _has_ended(course: Course) -> bool:
    landing = landing_records.get(course.host.db, course.progress.landing_id or "")
    return workers.observe(course.host, landing.worker_id) != "alive"


def _withdraw(course: Course, landing: Landing) -> None:
    """What a person has just commented on must not land unasked."""
    if course.progress.is_landing_own and landing.state in landing_records.UNFINISHED:
        course.call("activity.stop", activityId=landing.worker_id)
        course.wait(lambda: workers.observe(course.host, landing.worker_id) != "alive")


def _meaning_of(course: Course, landing: Landing, shown: LandingView) -> Event:
    if shown.state == "landed":
        if parent := news.unmerged_parent(course):
            return news.awaiting_its_parent(course, parent)
        return news.landed(course, shown.id)
    if shown.state == "held":
        return Event("held", " ".join(["It has passed, and waits for you.", *(shown.concerns or ())]))
    if shown.state == "passed" and shown.pull_request:
        return Event("proposed", f"It has passed, and is in {shown.pull_request.url}")
    if landing.state == "held":
        return news.of_an_answer(course, landing)
    reason = shown.reason or f"Its landing ended as {shown.state}."
    if not course.progress.is_landing_own:
        return Event("blocked", reason)
    if shown.state == "conflict":
        return Event("behind", f"It conflicts with {shown.target}.")
    if shown.state == "failed" and shown.cause:
        return _after_a_failure(course, landing, shown)
    if course.progress.is_resumed:
        return Event("changed")
    return Event("blocked", reason)


def _after_a_failure(course: Course, landing: Landing, shown: LandingView) -> Event:
    failing = [failure.id for failure in shown.tests.failures] if shown.tests else []
    reason = f"Its check failed (`moorage logs {landing.worker_id}`)."
    if failing:
        reason = f"Its check failed in {', '.join(failing[:3])} (`moorage logs {landing.worker_id}`)."
    if shown.cause in ("flaky", "target") and not _is_the_tasks_concern(course, landing, shown, failing):
        return Event("blocked", f"{reason} {verdict.whose_failure(shown, shown.target)}")
    tail = registry.log(course.host, landing.worker_id).tail(60, 6000).text
    return Event("failed", reason, messages.failure(shown, tail, course.progress.left_out))


def _is_the_tasks_concern(course: Course, landing: Landing, shown: LandingView, failing: list[str]) -> bool:
    """Whether the task is to mend such a failure, or the branch has changed which tests fail."""
    if is_to_mend(course.task, failing):
        return True
    if shown.cause != "target" or shown.tests is None or landing.onto is None:
        return False
    tree = objects.tree_of(course.workspace.root, landing.onto)
    on_target = Records(course.host.db, landing.project_id).latest_failure_of_tree(tree)
    if on_target is None or on_target.report is None:
        return False
    return len(on_target.failed_tests) != shown.tests.failed


def is_to_mend(task: Task, failing: Collection[str]) -> bool:
    """Whether its text names one of these tests or their files, or speaks of a failing check."""
    text = f"{task.title}\n{task.description}"
    if _MENDS_THE_CHECK.search(text):
        return True
    words = set(re.findall(r"\w+", text))
    for test in failing:
        # A word such as `tests` or `add` is part of too many ids to name one.
        names = [word for word in re.findall(r"\w+", test) if re.search(r"_|[a-z][A-Z]", word)]
        own_name = re.split(r"::| > ", test)[-1]
        if words.intersection(names) or (" " in own_name and own_name in text):
            return True
    return False
