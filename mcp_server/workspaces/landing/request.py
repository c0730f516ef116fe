"""Asking for a landing: its risk, its place in the queue, and the wait for its end."""

import hashlib
from dataclasses import replace
from typing import Annotated, Any

from mcp_server.activities import registry, workers
from mcp_server.activities import store as activity_store
from mcp_server.activities.models import Activity
from mcp_server.base import locks
from mcp_server.base.database import new_id
from mcp_server.base.errors import MoorageError
from mcp_server.base.next_steps import NextStep
from mcp_server.host.brief_results import LeftOut
from mcp_server.host.call import Call
from mcp_server.host.grants import Risk, exceeds
from mcp_server.host.records import approvals
from mcp_server.host.wire import Model
from mcp_server.vcs import combining, objects
from mcp_server.vcs.combining import Strategy
from mcp_server.workspaces import landing_records, pull_request_records
from mcp_server.workspaces.changes import own_commits
from mcp_server.workspaces.checking import conditions
from mcp_server.workspaces.landing import proposal as proposals
from mcp_server.workspaces.landing import publish, pull_requests, stacks, starting, terms
from mcp_server.workspaces.landing.proposal import LandArguments, Proposal
from mcp_server.workspaces.landing.terms import Terms
from mcp_server.workspaces.landing_records import Landing, LandingView


class Landed(Model):
    # The worker of a held landing has not succeeded, which a model would take for a failure of the landing.
    activity: Annotated[Activity, LeftOut(lambda landed, _: landed.landing.state == "held")]
    landing: LandingView
    tail: str | None = None
    parents: list[LandingView] | None = None
    """Of a stack, the lowest first."""
    next: list[dict[str, Any]] | None = None
    """The call that a conflict, or a landing that is still under way, needs."""


def risk(call: Call, args: LandArguments) -> Risk:
    """A person is asked only about what has passed. So where a check will run, starting it is all that is judged."""
    proposal = stacks.proposal_for(call, args)
    call.assessed = proposal
    lowest = next(iter(proposal.parents), proposal)
    if lowest.obstacle and exceeds(
        "medium", call.caller.grant.ceiling
    ):  # It would have to ask even to be blocked.
        raise MoorageError(
            "INVALID_STATE", lowest.obstacle.reason, "Nobody was asked. Land it once that is done."
        )
    for member in (*proposal.parents, proposal):
        will_be_checked = member.in_force.settings.check and member.own.commits
        if not will_be_checked and _is_high_risk(member, args):
            _require_it_can_be_sent(call, proposal)
            return "high"
    return "medium"


def _require_it_can_be_sent(call: Call, proposal: Proposal) -> None:
    """Before a person is asked. The others of a stack have no base on the forge yet."""
    lowest = next(iter(proposal.parents), proposal)
    if lowest.route and not call.is_person:
        pull_requests.sending_of_proposal(call, lowest).verify()


def _is_high_risk(proposal: Proposal, args: LandArguments) -> bool:
    if args.check_only or proposal.obstacle:  # Nobody is asked about what cannot be done.
        return False
    if args.push:
        return True
    if args.pr:
        return bool(proposal.own.commits)
    settings = proposal.in_force.settings
    return bool(proposal.own.commits) and not (settings.land.auto and settings.check)


def _needs_person(call: Call, proposal: Proposal, args: LandArguments) -> bool:
    """Whether it will be held once it has passed."""
    if not (proposal.in_force.settings.check and proposal.own.commits and _is_high_risk(proposal, args)):
        return False
    if call.channel.approved:  # A caller below `medium` has had to ask already, and was shown as landing.
        return False
    return bool(call.caller.guard) or exceeds("high", call.caller.grant.ceiling)


def explain(call: Call, args: LandArguments) -> str:
    return proposals.describe(call.assessed, args, call.secrets.hide)


def land(call: Call, args: LandArguments) -> Landed:
    if resumed := _resumed(call):
        return resumed
    if call.assessed:
        return enqueue(call, call.assessed, args)
    # The gate does not judge a resumed call again, so it may land only what the gate admitted the first time.
    proposal = stacks.proposal_for(call, args)
    if _fingerprint(proposal, args) != call.noted.get("asked"):
        raise MoorageError(
            "STALE_CHECK",
            "This call was interrupted before its landing was queued, and the branch or the settings have changed.",
            "Land it again.",
        )
    return enqueue(call, proposal, args)


def _resumed(call: Call) -> Landed | None:
    """The landing that an interrupted call has queued."""
    if call.stage and registry.if_recorded(call.host, call.noted.get("landingId")):
        return _as_it_is(call, call.noted["landingId"])
    return None


def enqueue(call: Call, proposal: Proposal, args: LandArguments) -> Landed:
    if resumed := _resumed(call):
        return resumed
    call.note("queuing", asked=_fingerprint(proposal, args))
    if proposal.parents:
        _require_something_to_do(call, proposal, args)
    after = None
    for parent in proposal.parents:  # A repeat joins these, so the journal need not name them.
        of_parent = stacks.arguments_of_parent(args, parent.workspace.id)
        after = _join_or_start(call, replace(parent, after=after), of_parent, new_id("act"))
    call.note("queuing", landingId=new_id("act"))
    landing_id = _join_or_start(call, replace(proposal, after=after), args, call.noted["landingId"])
    if landing_id != call.noted["landingId"]:
        call.note("queuing", landingId=landing_id)
    return _as_it_is(call, landing_id)


def _join_or_start(call: Call, proposal: Proposal, args: LandArguments, new_landing_id: str) -> str:
    """Returns the landing's id."""
    with locks.hold(call.host.lock("landing-request", proposal.workspace.id)):
        same = _same_landing(call, proposal, args)
        if same is None:
            _require_something_to_do(call, proposal, args)
            _start(call, new_landing_id, proposal, args)
            return new_landing_id
        activity_store.share(call.db, same.id, call.session.id)
        _lend_rights(call, same, proposal, args)
        return same.id


def _fingerprint(proposal: Proposal, args: LandArguments) -> str:
    """Changes with anything that the gate admitted the call by."""
    admitted_by = [
        proposals.describe(proposal, args, str),
        proposal.in_force.settings.digest,
        proposal.obstacle,
        proposal.route,
    ]
    return hashlib.sha256(repr(admitted_by).encode()).hexdigest()


def _as_it_is(call: Call, landing_id: str) -> Landed:
    landing = landing_records.get(call.db, landing_id)
    # For a moment after an approval, the second worker is not yet on record.
    activity = registry.if_recorded(call.host, landing.worker_id) or registry.get(call.host, landing_id)
    parents = [
        landing_records.observe(call.host, parent) for parent in stacks.parents_of(call.db, landing_id)
    ]
    view = landing_records.observe(call.host, landing)
    landed = Landed(activity=activity, landing=view, parents=parents or None)
    if view.state == "conflict":
        sync = {"workspaceId": landing.workspace_id, "target": landing.target, "resolve": True}
        if not landing.route:  # A pull request's `reason` names its own sync.
            landed.next = [NextStep("workspace.sync", sync).to_wire()]
    elif view.state in landing_records.UNFINISHED and activity.is_live:
        landed.next = [NextStep("activity.wait", {"activityId": activity.id}).to_wire()]
    return landed


def _same_landing(call: Call, proposal: Proposal, args: LandArguments) -> Landing | None:
    """The landing of this very commit that is under way, that is held, or that is done."""
    route = proposal.route.model_dump() if proposal.route else None
    asked = (proposal.head, proposal.target.name, not args.moves_target, route)
    for landing in landing_records.latest(call.db, "workspace_id", proposal.workspace.id):
        is_alike = (landing.head, landing.target, landing.check_only, landing.route) == asked
        if not is_alike or (args.push and not landing.push):
            continue
        if not registry.if_recorded(call.host, landing.id) or _follows_another(call, landing, proposal):
            continue
        state = landing_records.observe(call.host, landing).state
        if state in landing_records.UNFINISHED and args.push == bool(landing.push):
            _require_same_form(landing, args)
            return landing
        if landing.state == "held" and _is_answer_to(call, landing, state, proposal, args):
            return landing
        if _has_sent_it(call, landing, proposal, args):
            return landing
        if state != "landed" or (args.push and not landing.pushed):
            continue
        if objects.is_ancestor(proposal.workspace.root, landing.commit_id or "", proposal.target.tip):
            return landing
    return None


def _has_sent_it(call: Call, landing: Landing, proposal: Proposal, args: LandArguments) -> bool:
    """An agent that repeats its call gets the request that a person has approved, and they are not asked again."""
    if not landing.pull_request or args.fresh or not _needs_person(call, proposal, args):
        return False
    landings = landing_records.latest(call.db, "workspace_id", proposal.workspace.id)
    last_sent = next(other for other in landings if other.pull_request)
    seen = pull_request_records.last_seen(call.db, proposal.workspace)
    return last_sent.id == landing.id and seen is not None and seen.is_open


def _follows_another(call: Call, landing: Landing, proposal: Proposal) -> bool:
    """Whether it waits for a landing of its parent's that this call has not asked for."""
    nearest = stacks.parents_of(call.db, landing.id)[-1:]
    return any(parent.id != proposal.after and parent.state != parent.goal for parent in nearest)


def _is_answer_to(call: Call, held: Landing, state: str, proposal: Proposal, args: LandArguments) -> bool:
    """Whether a landing that was held is what this call would come to. `state` is as it is observed."""
    if not _has_form(held, args) or args.push != bool(held.push) or args.fresh or args.yes:
        return False
    if state == "held":
        return bool(held.asked_facts) or _needs_person(call, proposal, args)
    # An agent that repeats its call hears of a denial once, instead of asking the person again.
    is_denied = approvals.get(call.db, held.request_id or "").state == "denied"
    return is_denied and not call.is_person and approvals.use(call.db, held.request_id or "")


def _lend_rights(call: Call, landing: Landing, proposal: Proposal, args: LandArguments) -> None:
    """A caller that joins a landing under way need not wait for an approval that its own would not."""
    if landing.state not in landing_records.UNFINISHED:
        return
    if args.yes:
        landing_records.change(call.db, landing.id, accepts_concerns=True)
    is_as_asked = (
        landing.strategy == (args.strategy or _usual_strategy(proposal)) and landing.message == args.message
    )
    if is_as_asked and not call.caller.guard and not exceeds("high", call.caller.grant.ceiling):
        landing_records.change(call.db, landing.id, needs_person=False)


def _has_form(landing: Landing, args: LandArguments) -> bool:
    return args.strategy in (None, landing.strategy) and args.message in (None, landing.message)


def _require_same_form(landing: Landing, args: LandArguments) -> None:
    if _has_form(landing, args):
        return
    raise MoorageError(
        "OPERATION_CONFLICT",
        f"{landing.branch} is being landed already, by {landing.strategy}, with another strategy or message.",
        f"Stop the activity {landing.worker_id}, then land it again.",
    )


def _require_something_to_do(call: Call, proposal: Proposal, args: LandArguments) -> None:
    in_force = proposal.in_force
    if in_force.settings.check:
        call.require(["activity.start"], "The project's check")
    elif args.check_only and not in_force.is_check_in_doubt:
        raise MoorageError(
            "INVALID_STATE",
            "This project has no check.",
            'Add one to .moorage.toml, such as check = "make test", and trust it with `moorage init`.',
        )
    is_the_target = proposal.branch == proposal.target.name
    if not args.check_only and (is_the_target or not (proposal.own.commits or args.push)):
        raise _nothing_to_land(call, proposal)
    if args.push:
        publish.destination(proposal.workspace.root, proposal.target.name)


def _nothing_to_land(call: Call, proposal: Proposal) -> MoorageError:
    message = f"{proposal.branch} has no commit of its own that {proposal.target.name} lacks."
    recovery = "Commit the work in a worktree first, or name another target."
    if own_commits.is_delivered(call.db, proposal.workspace, proposal.own, proposal.target):
        message += f" It is delivered to {proposal.target.name}."
        recovery = "Nothing is left to land."
    left_out = proposal.left_out_note(call.host.secrets(proposal.workspace).mask)
    if left_out:
        message += f" {left_out}"
    return MoorageError("INVALID_STATE", message, recovery)


def _start(call: Call, landing_id: str, proposal: Proposal, args: LandArguments) -> None:
    with workers.launching(call.host, landing_id):
        grant = call.delegate_approved("medium")
        session = call.host.open_session(
            proposal.workspace, "landing", grant, parent=call.session, shared=True
        )
        _record(call, landing_id, session.id, proposal, args)
        starting.start_worker(call, landing_id, session, landing_records.get(call.db, landing_id))


def _record(call: Call, landing_id: str, session_id: str, proposal: Proposal, args: LandArguments) -> None:
    workspace = proposal.workspace
    tree = objects.tree_of(workspace.root, proposal.head)
    asked_under = Terms(
        settings=proposal.in_force.settings,
        fork_points=_under_its_own(proposal),
        variables=conditions.of_variables(call.host, call.caller.environment),
        after=proposal.after,
        is_target_named=proposal.target.is_asked_for,
        is_fresh=args.fresh,
        targets_settings=proposal.targets_settings,
        projects_settings=proposal.projects_settings,
    )
    needs_person = _needs_person(call, proposal, args)
    approved_tip = None
    if args.push and call.channel.approved:
        approved_tip = proposal.target.tip
    with call.db.transaction():
        landing_records.insert(
            call.db,
            id=landing_id,
            project_id=workspace.project_id,
            workspace_id=workspace.id,
            branch=proposal.branch,
            head=proposal.head,
            tree=tree,
            target=proposal.target.name,
            strategy=args.strategy or _usual_strategy(proposal),
            message=args.message,
            check_only=not args.moves_target,
            push=args.push,
            approved_tip=approved_tip,
            session_id=session_id,
            is_aside=not args.moves_target or needs_person or proposal.after is not None,
            needs_person=needs_person,
            accepts_concerns=args.yes,
        )
        if proposal.route:
            landing_records.insert_route(call.db, landing_id, proposal.route.model_dump_json())
        if not args.check_only and not proposal.obstacle:
            _withdraw_earlier_requests(call, proposal)
        terms.save(call.db, landing_id, asked_under, _note_on(call, proposal, args))
        if obstacle := proposal.obstacle:
            landing_records.change(
                call.db, landing_id, state="blocked", reason=obstacle.reason, paths=obstacle.paths
            )


def _under_its_own(proposal: Proposal) -> list[str]:
    """Also those that the target has now, in case it is reset while the landing waits."""
    own = proposal.own
    parents = {parent for commit in own.commits for parent in commit.parents}
    return sorted({*own.fork_points, *parents.difference(commit.id for commit in own.commits)})


def _withdraw_earlier_requests(call: Call, proposal: Proposal) -> None:
    """A person is asked about one landing of a branch at a time."""
    asked = (proposal.workspace.id, proposal.branch, proposal.target.name)
    for held in landing_records.held(call.db, proposal.workspace.project_id):
        if (held.workspace_id, held.branch, held.target) == asked:
            approvals.lapse(call.db, held.request_id or "")


def _usual_strategy(proposal: Proposal) -> Strategy:
    usual = proposal.in_force.settings.land.strategy
    if usual == "rebase" and combining.holds_a_merge(proposal.own.commits):
        return "merge"
    return usual


def _note_on(call: Call, proposal: Proposal, args: LandArguments) -> str | None:
    """What a person might not expect of its success."""
    sentences = [proposal.note] if proposal.note else []
    left_out = proposal.left_out_note(call.host.secrets(proposal.workspace).mask)
    if left_out:
        sentences.append(left_out)
    target = proposal.target
    is_first = proposal.after is None  # The lowest landing of a stack catches the target up.
    if args.moves_target and is_first and target.local not in (None, target.tip):
        sentences.append(f"{target.name} was behind its remote branch, and has taken in those commits too.")
    default = target.branches.default
    if args.moves_target and default not in (None, target.name):
        sentences.append(f"It is not on {default} yet.")
    return " ".join(sentences) or None


def wait_for_the_end(call: Call, args: Any, result: Landed) -> Landed:
    return outcome(call, result.landing.id, args.wait_seconds)


def outcome(call: Call, landing_id: str, seconds: float) -> Landed:
    def has_ended() -> bool:
        starting.resume_if_approved(call, landing_id)
        return workers.observe(call.host, landing_records.get(call.db, landing_id).worker_id) != "alive"

    parent_ids = [parent.id for parent in stacks.parents_of(call.db, landing_id)]

    def is_held(parent_id: str) -> bool:
        starting.resume_if_approved(call, parent_id)
        return landing_records.observe(call.host, landing_records.get(call.db, parent_id)).state == "held"

    call.wait(lambda: has_ended() or any(map(is_held, parent_ids)), seconds, "Waiting for the landing")
    landing = landing_records.get(call.db, landing_id)
    if landing.state in landing_records.UNFINISHED and has_ended():
        publish.recover_unless_busy(call.host, landing)
    result = _as_it_is(call, landing_id)
    if result.landing.state == "failed":
        result.tail = registry.log(call.host, result.activity.id).tail(60, 6000).text
    return result
