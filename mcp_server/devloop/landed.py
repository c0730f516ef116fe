"""What became of a loop's result: whether it has landed, and what was committed after it."""

from contextlib import suppress

from mcp_server.base.errors import MoorageError
from mcp_server.devloop.store.loops import Loop
from mcp_server.host.records import availability, workspaces
from mcp_server.host.wire import excerpt
from mcp_server.vcs import objects, refs
from mcp_server.workspaces import landing_records
from mcp_server.workspaces.landing_records import Landing

COMMITS_NAMED = 5


def target_of(loop: Loop) -> str | None:
    """The branch that the loop's present commit has landed on, and is still on."""
    db = loop.host.db
    state = loop.state
    for landing in landing_records.landed_among(db, state.project_id, [state.root.head]):
        repository = workspaces.primary(db, state.project_id).root
        tip = refs.commit_of(repository, f"refs/heads/{landing.target}")
        if tip and landing_records.is_held_by(repository, landing, tip):
            return landing.target
    return None


def awaited_approval(loop: Loop) -> str | None:
    """The id of the request for which the landing of the loop's present commit is held."""
    for landing in landing_records.held(loop.host.db, loop.state.project_id):
        if landing.head == loop.state.root.head:
            request_id = landing_records.observe(loop.host, landing).request_id
            if request_id:
                return request_id
    return None


def unlogged(loop: Loop) -> Landing | None:
    """The landing of the loop's present commit, if the timeline does not have it yet."""
    state = loop.state
    if not state.shipped or state.landed_head == state.root.head:
        return None
    landings = landing_records.landed_among(loop.host.db, state.project_id, [state.root.head])
    return next(iter(landings), None)


def log(loop: Loop) -> None:
    if landing := unlogged(loop):
        loop.state.landed_head = landing.head
        summary = f"It landed on {landing.target}, as {(landing.commit_id or '')[:10]}."
        loop.log("landed", summary, f"landing/{landing.id}")


def note_on_failed_landing(loop: Loop) -> str | None:
    """The way on, if the last landing of the loop's present commit failed or met a conflict."""
    state = loop.state
    landing = landing_records.find(loop.host.db, state.landing_asked or "")
    if not (landing and state.shipped and landing.head == state.root.head):
        return None
    if landing.state not in ("failed", "conflict") or loop.is_closed:
        return None
    return (
        f"Its last landing on {landing.target} did not go through ({landing.id}). If {landing.target} has moved "
        f"and the loop must follow it, run `git merge {landing.target}` in the loop's worktree, and then send "
        "feedback that says what to change. Feedback alone reworks it on its old base."
    )


def note_on_later_commits(loop: Loop) -> str | None:
    """Names the commits, on a shipped loop's branch or in its worktree, that came after the tested one."""
    if not loop.project.status.startswith("shipped"):
        return None
    commits = []
    with suppress(MoorageError, OSError):  # A loop is still shown when its repository has gone.
        commits = _later_commits(loop)
    if not commits:
        return None
    named = ", ".join(
        f"{commit.id[:10]} {excerpt(loop.secrets.hide(commit.subject), 60)}"
        for commit in commits[:COMMITS_NAMED]
    )
    if len(commits) > COMMITS_NAMED:
        named += f" and {len(commits) - COMMITS_NAMED:,} more"
    return f"Committed after it shipped, and not tested by the loop: {named}."


def _later_commits(loop: Loop) -> list[objects.Commit]:
    db = loop.host.db
    root = loop.state.root
    repository = workspaces.primary(db, loop.state.project_id).root
    tips = [refs.commit_of(repository, f"refs/heads/{root.branch}")]
    workspace = workspaces.find(db, root.workspace_id or "")
    if workspace and availability.observe(workspace).availability == "available":
        tips.append(refs.commit_of(workspace.root, "HEAD"))
    # What the primary checkout has, as after a sync or a landing, is not work that was added here.
    known = list(filter(None, [root.head, refs.commit_of(repository, "HEAD")]))
    by_id: dict[str, objects.Commit] = {}
    for tip in tips:
        if tip and tip != root.head:
            by_id |= {commit.id: commit for commit in objects.commits(repository, tip, *known)}
    return list(by_id.values())
