"""The DevLoop tools. The engine is imported when one is first called, so that listing them stays cheap."""

import re
from collections.abc import Callable
from typing import TypeVar

from mcp_server.activities import registry
from mcp_server.base.errors import MoorageError
from mcp_server.devloop import arguments, resets, results, rules, status
from mcp_server.devloop.documents import reading
from mcp_server.devloop.engine import advance
from mcp_server.devloop.judge import leaks
from mcp_server.devloop.models import LOOP_ID, NEEDS_NO_TEST, settings
from mcp_server.devloop.store import loops, memory, progress, test_records
from mcp_server.devloop.store.loops import Loop
from mcp_server.host.call import Call
from mcp_server.host.declaration import operation
from mcp_server.host.wire import Model, excerpt, offset, page_after, page_of_list, unchanged
from mcp_server.workspaces.landing.request import Landed

A = TypeVar("A", bound=arguments.OneLoop | arguments.ResolveArguments)
R = TypeVar("R", bound=Model)


def _require_rights(call: Call) -> None:
    """A loop runs commands and makes worktrees for whoever creates, drives or steers it.

    A loop's own hosted role is exempt: it acts for whoever ran the loop, and only in its own step.
    """
    from mcp_server.devloop.engine import session, steps

    if not steps.is_role(call):
        call.require(session.OPERATIONS, "A loop")


def _change(call: Call, args: A, result: type[R], make: Callable[[Loop, A], R]) -> R:
    """A change and its result are saved together, so a repeat after a crash does nothing twice.

    `make` is given the arguments with their secrets hidden.
    """
    from mcp_server.devloop.engine import jobs

    _require_rights(call)
    loop_id = args.loop_id
    assert loop_id
    assert call.entry
    receipt = f".receipts/{call.entry.id}.json"
    with loops.editing(call.host, loop_id) as loop:
        if stored := loop.read(receipt):
            return result.model_validate_json(stored)
        if loop.is_closed:
            raise MoorageError("INVALID_STATE", f"The loop is {loop.project.status}.", "Create a new one.")
        advance.pause_orphans(loop)
        answer = make(loop, leaks.masked(loop.secrets, args))
        loop.refresh_status()
        if call.entry.operation_id != call.entry.id:
            call.note("saving")
            loop.write(receipt, answer.model_dump_json())
        loop.save()
        jobs.stop_cancelled(loop)
        return answer


def _commands(args: arguments.CreateArguments | arguments.ResolveArguments) -> list[str | None]:
    return [
        args.test_command,
        args.serve_command,
        args.setup_command,
        args.regression_command,
        args.acceptance_command,
    ]


def _open_worktree(call: Call, _: arguments.CreateArguments, result: results.Created) -> results.Created:
    with loops.editing(call.host, result.project.id) as loop:
        if loop.state.root.stage == "new":
            advance.advance(loop, wanted=0)
    return result.model_copy(update={"project": loop.project})


@operation(
    "devloop.create",
    reaches_out=True,
    effect="resumable",
    destructive=True,
    binding="acts",
    then=_open_worktree,
)
def create(call: Call, args: arguments.CreateArguments) -> results.Created:
    """Start a loop that takes a requirement to tested, integrated code on a branch of its own: PRD, design,
    units built in worktrees, integration. Only the host's test runs pass anything. Then call devloop.next
    with its loopId."""
    from mcp_server.devloop.engine import creation

    _require_rights(call)
    leaks.refuse_in_commands(call.secrets, _commands(args))
    loop = loops.read(call.host, creation.create(call, leaks.masked(call.secrets, args)))
    return results.Created(
        loop_id=loop.project.id,
        project=loop.project,
        dir=str(loop.folder),
        note=creation.note_on_size(loop.state, args.requirement),
        branch=loop.state.root.branch,
        warning=creation.warning(loop.state.commands, args.token_budget),
    )


@operation("devloop.status", effect="read")
def describe(call: Call, args: arguments.StatusArguments) -> results.Status:
    """A loop's units, agents, open bugs and any question for a person. Without loopId, the project's loops."""
    if args.loop_id is None:
        return status.list_loops(call, args.cursor)
    with status.observing(call.host, args.loop_id) as loop:
        return status.describe(loop, args.cursor)


def _wait_for_step(call: Call, args: arguments.NextArguments, result: results.Next) -> results.Next:
    from mcp_server.devloop import client

    return client.wait_for_step(call, args, result)


@operation("devloop.next", reaches_out=True, effect="resumable", destructive=True, then=_wait_for_step)
def next_step(call: Call, args: arguments.NextArguments) -> results.Next:
    """Advance the loop and get your step: follow its brief in its root, with a fresh sub-agent if you can, then
    call this again. waiting: call again. blocked: ask the user. done: report the branch."""
    from mcp_server.devloop import client

    _require_rights(call)
    return client.next_step(call, args)


def _go_on(call: Call, args: arguments.FinishArguments, result: results.Finished) -> results.Finished:
    from mcp_server.devloop import client
    from mcp_server.devloop.engine import steps

    if not result.accepted or steps.is_role(call):  # A hosted role has its controller for this.
        return result
    if args.next:
        asked = arguments.NextArguments.model_validate({"loopId": args.loop_id, "lean": args.lean})
        result.next = client.wait_for_step(call, asked, client.next_step(call, asked))
    else:
        with loops.editing(call.host, args.loop_id) as loop:
            advance.advance(loop, wanted=0)
    return result


@operation("devloop.finishStep", reaches_out=True, effect="resumable", destructive=True, then=_go_on)
def finish_step(call: Call, args: arguments.FinishArguments) -> results.Finished:
    """Hand in your step. The host checks what changed and undoes what your role may not touch. A refusal says
    what is missing and costs nothing."""
    from mcp_server.devloop import client

    return _change(call, args, results.Finished, lambda loop, args: client.finish_step(call, loop, args))


@operation("devloop.readDoc", effect="read")
def read_doc(call: Call, args: arguments.ReadArguments) -> results.Text:
    """Read a loop's file, like prd/index.html, sdd/index.html, units/ID/contract.json, a run's result.json,
    timeline, bugs or changelog. A folder, or ".", lists its files. rev reads an earlier revision;
    article leaves out a page's shell."""
    with status.observing(call.host, args.loop_id) as loop:
        text, cursor = reading.read(loop, args.path, args.rev, args.cursor, article=args.article)
    return results.Text(text=text, next_cursor=cursor)


@operation("devloop.writeDoc", never_empty=("expectedRev",), effect="resumable", destructive=True)
def write_doc(call: Call, args: arguments.WriteArguments) -> results.Written:
    """Write or revise the PRD or the SDD; the pm's and the architect's briefs give the rules. Send only the pages
    that change, each an <article> or a patch (old, new); empty html removes one. A changed contract reopens its
    unit."""
    from mcp_server.devloop import client

    return _change(call, args, results.Written, lambda loop, args: client.write_doc(call, loop, args))


@operation("devloop.writeIntegrationSpec", effect="resumable", destructive=True)
def write_integration_spec(call: Call, args: arguments.SpecArguments) -> results.Written:
    """Replace the HTTP cases that the host runs against the service. call is like "POST /api/users"; expect.json
    matches as a subset; {{step1.user.id}} reads an earlier step's response."""
    from mcp_server.devloop import client, todo_lists
    from mcp_server.devloop.documents import spec

    def write(loop: Loop, _: arguments.SpecArguments) -> results.Written:
        leaks.refuse_in_cases(loop.secrets, args)
        rev = spec.write(loop, args.cases, client.author(call, loop, "architect"))
        if not loop.state.operations_without_a_case:
            progress.note_done(loop, todo_lists.CASES)
        return results.Written(rev=rev, problems=rules.design_gaps(loop.units.units, loop.state) or None)

    return _change(call, args, results.Written, write)


@operation("devloop.submitTriage", effect="resumable", destructive=True)
def submit_triage(call: Call, args: arguments.TriageArguments) -> results.Triaged:
    """As bug-triager, explain a failed integration run. The host then resets units, patches a contract, reruns
    or asks a person."""
    from mcp_server.devloop.engine import steps, triage

    def submit(loop: Loop, args: arguments.TriageArguments) -> results.Triaged:
        steps.require_role(call, loop, "bug-triager")
        action, detail = triage.submit(loop, args.triage, args.dismiss or [])
        return results.Triaged(action=action, detail=detail, project=loop.project)

    return _change(call, args, results.Triaged, submit)


@operation("devloop.updateTodo", may_be_empty=("outputRef", "error"), effect="resumable", destructive=True)
def update_todo(call: Call, args: arguments.TodoArguments) -> results.Todo:
    """Optional: replace your step's todo list with items, or set one id's status."""
    from mcp_server.devloop import client

    return _change(
        call,
        args,
        results.Todo,
        lambda loop, args: results.Todo(**dict(client.update_todo(call, loop, args))),
    )


def _memory_scope(call: Call, loop_id: str | None) -> memory.Scope:
    if loop_id:
        loop = loops.read(call.host, loop_id)
        return memory.Scope(loop.project.company_id, loop.state.project_id)
    project_id = call.opened.project_id if call.opened else None
    return memory.Scope(settings(call.host).company, project_id)


@operation("devloop.recordMemory", effect="resumable", prose=("topic", "content"))
def record_memory(call: Call, args: arguments.MemoryArguments) -> results.Remembered:
    """Save a lesson for this role's later briefs in this repository. The same topic is merged."""
    from mcp_server.devloop.engine import steps

    if steps.is_role(call):
        if args.loop_id is None:
            raise MoorageError(
                "INVALID_ARGUMENT", "A hosted role must say which loop it is in.", "Pass loopId."
            )
        steps.require_role(call, loops.read(call.host, args.loop_id), args.agent)
    stored, path = memory.record(
        call.host,
        _memory_scope(call, args.loop_id),
        args.agent,
        args.topic,
        args.content,
        args.relevance,
        args.loop_id,
        replace=args.replace,
    )
    return results.Remembered(**dict(stored), path=str(path))


@operation("devloop.feedback", effect="resumable", destructive=True)
def feedback(call: Call, args: arguments.FeedbackArguments) -> results.Decided:
    """Pass on the user's change of mind, even after shipping. It reopens the PRD; for a small change, name its
    units, and it goes straight to them."""

    def add(loop: Loop, args: arguments.FeedbackArguments) -> results.Decided:
        by = progress.source_of_caller(call)
        text = args.text
        if args.no_new_test:
            text = f"{text.rstrip()} {NEEDS_NO_TEST}"
        if args.units:
            from mcp_server.devloop.documents import writing

            writing.require_of_units(loop, text, args.units, by)
            return results.Decided(
                done=f"It goes to {', '.join(args.units)}. Drive the loop on.", project=loop.project
            )
        resets.add_feedback(loop, text, by)
        return results.Decided(done="The PRD is reopened. Drive the loop on.", project=loop.project)

    return _change(call, args, results.Decided, add)


def _present(call: Call, _: arguments.RunArguments, result: results.Controller) -> results.Controller:
    return results.Controller(activity=registry.get(call.host, result.activity.id))


@operation(
    "devloop.run", reaches_out=True, effect="resumable", destructive=True, toolset="agents", then=_present
)
def run(call: Call, args: arguments.RunArguments) -> results.Controller:
    """Have hosted agents drive a loop in the background until it ships or needs a person; this spends tokens.
    Your own steps are released. Follow it with devloop.status."""
    from mcp_server.devloop.hosted import controller

    _require_rights(call)
    return results.Controller(activity=controller.start_controller(call, args))


@operation("devloop.resolve", effect="resumable", risk="person", destructive=True)
def resolve(call: Call, args: arguments.ResolveArguments) -> results.Decided:
    """Answer a loop's question, raise its budget, change its commands, close a bug, delete a memory, accept it
    or abandon it."""
    from mcp_server.devloop.engine import person_decisions

    if args.action == "deleteMemory":
        if not (args.agent and args.topic):
            raise person_decisions.lacking(args.action, "agent and topic")
        memory.delete(call.host, _memory_scope(call, args.loop_id), args.agent, args.topic)
        return results.Decided(done=f"{args.agent} has forgotten {args.topic}.")
    if args.loop_id is None:
        raise person_decisions.lacking(args.action, "loopId")

    leaks.refuse_in_commands(loops.read(call.host, args.loop_id).secrets, _commands(args))

    def decide(loop: Loop, args: arguments.ResolveArguments) -> results.Decided:
        return results.Decided(done=person_decisions.resolve(loop, args), project=loop.project)

    return _change(call, args, results.Decided, decide)


@operation("devloop.prompt", effect="read", listed=False)
def prompt(call: Call, args: arguments.PromptArguments) -> results.Text:
    """The text of the `devloop` prompt."""
    from mcp_server.devloop import briefs

    # Claude Code gives each argument one word of what the user typed, and drops the rest.
    words = [given.strip() for given in (args.requirement, args.loop_id) if given and given.strip()]
    loop_id = next((word for word in words if re.fullmatch(LOOP_ID, word)), None)
    if loop_id:
        arguments.check_visible(call, loop_id)
        start = f"Carry on with the loop {loop_id}."
        lead = "First pass this to devloop.feedback"
    else:
        start = briefs.prompt("begin")
        lead = "The requirement"
    text = " ".join(word for word in words if word != loop_id)
    if text:
        start += f"\n\n{lead}:\n\n{text}"
        if all(len(word.split()) == 1 for word in words):
            start += "\n\nThat may be only its first words. Take the whole of it from the user's message."
    return results.Text(text=f"{briefs.prompt('drive')}\n\n{start}")


@operation("devloop.timeline", effect="read", listed=False)
def timeline(call: Call, args: arguments.ListArguments) -> results.Timeline:
    """A loop's events, the newest first."""
    with status.observing(call.host, args.loop_id) as loop:
        events = status.events(loop, offset(args.cursor) or None)
    shown, cursor = page_after((((position,), event) for event, position in events), args, unchanged)
    return results.Timeline(events=shown, next_cursor=cursor)


@operation("devloop.bugs", effect="read", listed=False)
def list_bugs(call: Call, args: arguments.ListArguments) -> results.Bugs:
    """A loop's bugs as they now stand, the newest first."""
    bugs = test_records.current_bugs(loops.read(call.host, args.loop_id))
    numbers = {bug_id: number for number, bug_id in enumerate(bugs)}  # A bug is never removed.
    shown, cursor = page_of_list(
        bugs.values(),
        args,
        key=lambda bug: (numbers[bug.id],),
        show=lambda bug: bug.model_copy(update={"detail": excerpt(bug.detail, 3000)}),
        descending=True,
    )
    return results.Bugs(bugs=shown, next_cursor=cursor)


@operation("devloop.documents", effect="read", listed=False)
def documents(call: Call, args: arguments.ListArguments) -> results.Documents:
    """A loop's documents and results, each with its newest revision."""
    with loops.viewing(call.host, args.loop_id) as loop:
        revisions = dict(reading.catalogue(loop))
    shown, cursor = page_of_list(
        revisions,
        args,
        key=reading.key_of,
        show=lambda path: results.Document(path=path, rev=revisions[path]),
    )
    return results.Documents(documents=shown, next_cursor=cursor)


@operation("devloop.memories", effect="read", listed=False)
def memories(call: Call, args: arguments.MemoriesArguments) -> results.Memories:
    """What the roles remember in this repository, or in a loop's, the best first."""
    remembered = memory.everything(call.host, _memory_scope(call, args.loop_id))
    shown, cursor = page_of_list(remembered, args, key=memory.key_of, show=lambda pair: pair[0])
    return results.Memories(memories=shown, next_cursor=cursor)


@operation("devloop.diff", effect="read", risk="person", risk_of=lambda *_: "low")
def diff(call: Call, args: arguments.DiffArguments) -> results.Changes:
    """All that a loop has changed in the code; with revs, what changed in a document between those revisions."""
    from mcp_server.devloop import shipping

    with loops.viewing(call.host, args.loop_id) as loop:
        if args.revs:
            return shipping.document_changes(loop, args.doc, *args.revs)
        return shipping.code_changes(loop)


@operation("devloop.land", effect="resumable", risk="person", reaches_out=True)
def land(call: Call, args: arguments.LandArguments) -> Landed:
    """Send a shipped loop through the landing queue."""
    from mcp_server.devloop import shipping

    return shipping.land(call, loops.read(call.host, args.loop_id), args.target, args.strategy)
