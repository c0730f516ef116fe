"""`agent.start`."""

from dataclasses import replace
from typing import Annotated

from pydantic import Field

from mcp_server.activities import registry, workers
from mcp_server.activities.models import Activity
from mcp_server.agents import briefing, messaging, rights, runners, settings, skills
from mcp_server.agents.conversation import images, records, titles_and_lessons
from mcp_server.agents.conversation.records import Brief, RunnerName
from mcp_server.agents.runners import acp_programs
from mcp_server.agents.settings import Name, Text, TokenBudget
from mcp_server.base.database import new_id
from mcp_server.host.call import Call
from mcp_server.host.declaration import operation
from mcp_server.host.grants import Ceiling, Risk
from mcp_server.host.names import WORKSPACE
from mcp_server.host.records import runs, sessions
from mcp_server.host.wire import Arguments, Model


class StartArguments(Arguments):
    prompt: Text
    workspace_id: Annotated[str | None, WORKSPACE] = Field(
        default=None, description="Id, branch or path. Default: bound."
    )
    model: Name | None = None
    toolsets: list[Name] | None = Field(None, max_length=20, description="The groups of tools that it gets.")
    allow: Ceiling = Field(default="low", description="The highest risk that it takes unasked.")
    max_turns: int | None = Field(None, ge=1, le=settings.MOST_TURNS, description="Most model turns.")
    token_budget: TokenBudget | None = Field(default=None, description="Most tokens to spend in all.")
    images: list[str] = Field(default_factory=list, max_length=20, description="File paths or data: URLs.")
    skill: Name | None = Field(default=None, description="A name from skill.list.")
    name: Name | None = None
    runner: RunnerName | None = Field(default=None, description="api, or an agent program.")


class Started(Model):
    activity: Activity
    session_id: str
    allow: Risk


def _runner_for(call: Call, args: StartArguments) -> RunnerName:
    """The one that was asked for, else that of the agent which starts this one, else the configured one."""
    starter = records.find(call.db, call.session.id)
    if args.runner:
        return args.runner
    if starter:
        return starter.brief.runner
    return settings.load(call.host.config).runner


def _open_conversation(call: Call, args: StartArguments, activity_id: str) -> None:
    """The session, its conversation and the journal's note of them commit together."""
    host = call.host
    workspace = call.find_workspace(args.workspace_id) if args.workspace_id else call.workspace
    rights.check_depth(call)
    tools = rights.tools_for(call, args.toolsets)
    pictures = [images.load(call, source) for source in args.images]
    runner = _runner_for(call, args)
    named_model = rights.model_to_ask(call, args.model, runner)
    model = runners.require_usable(host, runner, named_model, images=bool(pictures))
    instructions = ""
    if args.skill:
        instructions = skills.instructions(workspace.root, call.caller.environment, args.skill, args.prompt)
    brief = Brief(
        tools=tools,
        max_turns=args.max_turns or settings.load(host.config).max_turns,
        model=named_model,
        recall=True,
        skill=args.skill,
        runner=runner,
    )
    title = titles_and_lessons.first_line(host.secrets(workspace).mask(args.name or args.prompt))
    grant = call.caller.grant.narrow(args.allow, tools)
    acp_programs.require_leave_to_act(host, runner, grant, workspace.project_id)
    token_budget = args.token_budget or records.DEFAULT_TOKEN_BUDGET
    about_the_place = briefing.for_new_agent(host, workspace, brief, grant, token_budget)
    brief = replace(brief, system=f"{about_the_place}\n\n{instructions}".strip())
    with host.occupy(workspace), call.db.transaction():
        session = sessions.create(
            call.db, workspace, "agent", grant, parent=call.session, title=title, model=model
        )
        records.begin(
            host,
            session.id,
            brief,
            args.prompt,
            images=pictures,
            activity_id=activity_id,
            wants_title=not args.name and runner == "api",
        )
        records.set_token_budget(call.db, session.id, token_budget)
        call.note("opened", sessionId=session.id, activityId=activity_id)


def _as_it_is_now(call: Call, _: Arguments, done: Started) -> Started:
    activity = registry.get(call.host, done.activity.id)
    return done.model_copy(update={"activity": activity})


@operation(
    "agent.start",
    never_empty=("toolsets",),
    reaches_out=True,
    effect="resumable",
    destructive=True,
    binding="acts",
    risk_of=lambda call, args: rights.risk_of_starting(call, args.allow),
    then=_as_it_is_now,
)
def start(call: Call, args: StartArguments) -> Started:
    """Hand a task to a sub-agent that runs in the background, in workspaceId (default: the bound workspace).

    It sees only the prompt, so make that complete. Above `allow` (default low: it only reads; never more than
    your own) its calls wait for a person: pass medium to let it edit and run commands. Defaults: maxTurns 200;
    tokenBudget 2,000,000 in all; toolsets session, workspace, activity, knowledge, files.
    runner: api, or the user's own claude-code, codex or (at medium) gemini, cursor, copilot, opencode.
    Follow it with activity.wait; end it with activity.stop.
    """
    activity_id = call.noted.get("activityId") or new_id("act")
    with workers.launching(call.host, activity_id):
        if not call.stage:
            _open_conversation(call, args, activity_id)
        session = sessions.get(call.db, call.noted["sessionId"])
        with messaging.one_at_a_time(call, session.id):
            activity = workers.start(
                call, activity_id, "agent", session, session.id, "start", name=session.title
            )
    grant = runs.get(call.db, session.run_id).grant
    return Started(activity=activity, session_id=session.id, allow=grant.ceiling)
