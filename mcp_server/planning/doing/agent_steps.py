"""The stages in which a task is in its agent's hands."""

import time
from dataclasses import replace
from typing import Any

from mcp_server.activities import registry, workers
from mcp_server.agents import rights
from mcp_server.agents.conversation import records, transcript
from mcp_server.agents.views import AgentView
from mcp_server.base import locks
from mcp_server.base.errors import MoorageError
from mcp_server.host.records import approvals, availability
from mcp_server.host.wire import excerpt
from mcp_server.planning.doing import messages, news
from mcp_server.planning.doing.course import Course
from mcp_server.planning.doing.stages import Event
from mcp_server.planning.settings import settings
from mcp_server.planning.tasks import run_views, store

WITHHELD = ("workspace.land", "workspace.createWorktree", "workspace.inspectCleanup", "workspace.restore")
"""The host does these for the agent. Nor does it get any tool that would take it from its worktree."""
NO_MORE_PAUSES = 1000
"""As a count of pauses: waiting will not help."""


def work(course: Course) -> Event:
    progress = course.progress
    agent = run_views.agent_of(course.host, progress)
    if agent and progress.is_resumed and agent.workspace_id != progress.workspace_id:
        agent = None  # A person has taken it for other work.
    if progress.message or agent is None:
        try:
            return _tell(course, agent)
        except MoorageError as error:
            if error.code == "OPERATION_CONFLICT":  # A killed worker began this step under other options.
                return _take_over(course)
            if error.code != "NO_PROVIDER":
                raise
            return Event("outage", f"{error.message} {error.recovery}", facts={"pauses": NO_MORE_PAUSES})
    if progress.is_resumed and agent.state in ("stopped", "interrupted", "failed"):
        return Event("cut-short", message=messages.GO_ON)
    agent = course.wait(lambda: _when_it_rests(course))
    facts = {
        "agent_activity_id": agent.activity_id,
        "tokens": progress.earlier_agents_tokens + (agent.tokens or 0),
    }
    facts["agent_says"] = _last_words(course, agent)
    ending = _how_it_ended(course, agent)
    if progress.landing_id:  # Without one, no merge counts as a person's.
        facts["unchecked_head"] = news.delivered_head(course)
    return replace(ending, facts=facts | _pauses_after(agent))


def _last_words(course: Course, agent: AgentView) -> str | None:
    said = ""
    for entry in transcript.read(course.host.db, agent.session_id):
        if entry.role == "assistant" and entry.text:
            said = entry.text
    return excerpt(" ".join(said.split()), 800) or None


def _take_over(course: Course) -> Event:
    """The step is made again under a new id, with the agent that the killed worker had started, if there is one."""
    progress = course.progress
    noted = course.noted_by("agent.start")
    if not noted:
        return Event("noted", progress.reason)
    facts = _facts_of_a_new_agent(course, noted["sessionId"], noted["activityId"])
    return Event("noted", progress.reason, messages.GO_ON, facts)


def _tell(course: Course, agent: AgentView | None) -> Event:
    progress = course.progress
    options = course.run.options
    if agent is None:
        return _start_agent(course)
    if not agent.accepts_messages or agent.runner != options.runner:
        _await_its_stop(course, agent)
        return _start_agent(course)
    sent = course.call_once(
        "agent.send",
        sessionId=agent.session_id,
        message=progress.message,
        model=options.model,
        tokenBudget=_budget_left(course, progress.earlier_agents_tokens),
    )
    facts = {"message": None, "agent_activity_id": sent["activity"]["id"]}
    return Event("noted", progress.reason, facts=facts)


def _await_its_stop(course: Course, agent: AgentView) -> None:
    """Two agents never work in one worktree."""
    if workers.observe(course.host, agent.activity_id) == "alive":
        course.call("activity.stop", activityId=agent.activity_id)
        course.wait(lambda: workers.observe(course.host, agent.activity_id) != "alive")


def _start_agent(course: Course) -> Event:
    progress = course.progress
    options = course.run.options
    task = course.task
    dependencies = [store.get(course.host.db, task_id) for task_id in task.depends_on]
    prompt = messages.task(task, dependencies, course.in_force.settings.check)
    if progress.agent_id:
        prompt += f"\n\n{messages.for_a_successor(progress.message)}"
    caller = course.at_medium
    offered = [
        tool.name
        for tool in course.host.tools(rights.DEFAULT_TOOLSETS)
        if tool.name not in WITHHELD and tool.binding != "moves"
    ]
    started = course.call_once(
        "agent.start",
        replace(caller, grant=caller.grant.narrow("medium", ["agent.start", *offered])),
        prompt=prompt,
        name=task.title.encode()[:200].decode(errors="ignore"),
        workspaceId=progress.workspace_id,
        allow="medium",
        runner=options.runner,
        model=options.model,
        tokenBudget=_budget_left(course, progress.tokens),
    )
    facts = _facts_of_a_new_agent(course, started["sessionId"], started["activity"]["id"])
    return Event("noted", progress.reason, facts=facts)


def _facts_of_a_new_agent(course: Course, session_id: str, activity_id: str) -> dict[str, Any]:
    return {
        "message": None,
        "agent_id": session_id,
        "agent_activity_id": activity_id,
        "earlier_agents_tokens": course.progress.tokens,
    }


def _budget_left(course: Course, spent_by_others: int) -> int:
    return max(course.run.options.token_budget - spent_by_others, 1)


def _when_it_rests(course: Course) -> AgentView | None:
    agent = run_views.agent_of(course.host, course.progress)
    if agent is None:
        raise MoorageError("NOT_FOUND", "Its agent was deleted.", "")
    _require_in_its_worktree(course, agent)
    if agent.state == "awaiting-approval":
        return agent
    # Until it lets go of its conversation, it counts as working in the worktree.
    if agent.state == "running" or locks.is_held(records.driver_lock(course.host, agent.session_id)):
        return None
    return agent


def _require_in_its_worktree(course: Course, agent: AgentView) -> None:
    observed = availability.observe(course.workspace)
    if agent.workspace_id != course.progress.workspace_id:
        raise MoorageError("INVALID_STATE", "Its agent has been moved to another workspace.", "")
    if observed.availability == "available":
        return
    if workers.observe(course.host, agent.activity_id) == "alive":
        course.call("activity.stop", activityId=agent.activity_id)
    raise MoorageError("TARGET_UNAVAILABLE", f"Its worktree {observed.why}.", "")


def _how_it_ended(course: Course, agent: AgentView) -> Event:
    if agent.state == "awaiting-approval":
        for request_id in approvals.blocking(course.host.db, agent.session_id):
            return Event("asked", f"Its agent waits for you: `moorage approve {request_id}`.")
        return Event("noted")
    _stop_what_it_left_running(course, agent)
    if agent.state == "finished":
        return Event("finished")
    if agent.failure in ("provider", "credentials"):
        return Event("outage", f"{agent.reason} {_when_it_tries_again(course, agent)}".strip())
    if agent.failure == "budget":
        budget = course.run.options.token_budget
        who = "By an estimate, it" if agent.tokens is None else "It"
        return Event(
            "blocked", f"{who} has used its budget of {budget:,} tokens. --token-budget gives it more."
        )
    if agent.state == "failed":
        return Event("blocked", f"Its agent failed: {agent.reason}")
    return Event("blocked", f"Its agent was {agent.state} before it had finished.")


def _when_it_tries_again(course: Course, agent: AgentView) -> str:
    pauses_left = settings(course.host).pause_seconds[course.progress.pauses :]
    if agent.failure == "credentials" or not pauses_left:
        return ""
    return f"The run tries again after {pauses_left[0]:g} s, unless it is stopped."


def _pauses_after(agent: AgentView) -> dict[str, int]:
    if agent.failure == "credentials":
        return {"pauses": NO_MORE_PAUSES}
    return {}


def _stop_what_it_left_running(course: Course, agent: AgentView) -> None:
    """A watcher could write while the host commits, and would keep the worktree from being removed."""

    def left_running() -> list[str]:
        live = registry.live(course.host, session_id=agent.session_id)
        return [activity.id for activity in live if activity.kind != "agent" and activity.state != "unknown"]

    for activity_id in left_running():
        course.call("activity.stop", activityId=activity_id)
    course.wait(lambda: not left_running())


def will_try_again(course: Course) -> bool:
    """Of a paused run."""
    has_begun = course.progress.halted_at != "waiting"
    return has_begun and course.progress.pauses <= len(settings(course.host).pause_seconds)


def wait_out_the_pause(course: Course) -> Event:
    seconds = settings(course.host).pause_seconds[course.progress.pauses - 1]
    until = time.monotonic() + seconds
    course.wait(lambda: time.monotonic() >= until)
    return Event("cut-short", message=course.progress.message or messages.GO_ON)
