"""Landings that wait for a person, under kills: only what was approved lands, and it lands once."""

from contextlib import suppress
from dataclasses import dataclass

from mcp_server.base.errors import MoorageError
from tests.soak.landings import at_its_end
from tests.soak.spare_worktrees import add_commit, commit_only, spare_worktree
from tests.support.repos import git

EXPECTED = ("held and landed", "held and denied", "held and lapsed")


@dataclass
class Asked:
    """An agent's landing of one commit."""

    landing_id: str
    name: str
    """The file that the commit adds."""
    answer: str = "none"
    """Or "approved", "denied", or "lapsed" when the branch changed before the answer."""

    @property
    def unseen(self):
        """A file that may be committed on top, after the person was asked."""
        return f"{self.name}-unseen"


def land_held(me):
    """Ask for a landing, or answer the one that this player has asked for."""
    if me.server.allow == "low":  # There the approval of the call is that of the landing too.
        return
    workspace_id = spare_worktree(me, "held worktree")
    if not me.mine["held"]:
        _ask(me, workspace_id)
    asked = me.mine["held"][0]
    landing = me.read("workspace.landing", landingId=asked.landing_id, waitSeconds=2)["landing"]
    if landing["state"] in ("queued", "checking"):
        return
    if landing["state"] == "held":
        me.expect(asked.answer == "none", f"{asked} is held again: {landing}")
        _answer(me, workspace_id, asked, landing["requestId"])
    else:
        me.mine["held"].clear()


def _ask(me, workspace_id):
    name = f"held{me.token()}"
    commit_only(me.root(workspace_id), name)
    strategy = me.random.choice(["rebase", "squash", "merge"])
    landing = me.change("workspace.land", workspaceId=workspace_id, strategy=strategy, waitSeconds=0)[
        "landing"
    ]
    asked = Asked(landing["id"], name)
    me.ledger.held.append(asked)
    me.mine["held"].append(asked)


def _answer(me, workspace_id, asked, request_id):
    root = me.root(workspace_id)
    asked.answer = me.random.choice(["approved", "approved", "denied", "lapsed"])
    if asked.answer == "lapsed":
        add_commit(root, asked.unseen)
    else:
        me.person.call("approval.answer", requestId=request_id, approve=asked.answer == "approved")
    if asked.answer == "approved":
        add_commit(root, asked.unseen)
    with suppress(MoorageError):  # An answer stands, and so does a lapse.
        me.person.call("approval.answer", requestId=request_id, approve=True)
        me.ledger.faults.append(f"{asked} could be approved afterwards")


def only_the_approved_land(person, ledger, home):
    """It goes before any check that approves whatever waits."""
    endings = [at_its_end(person, asked.landing_id) for asked in ledger.held]
    primary = person.call("session.status")["binding"]["root"]
    for asked, landing in zip(ledger.held, endings, strict=True):
        has_landed = landing["state"] == "landed"
        if has_landed and asked.answer != "approved":
            yield f"{asked} has landed with no approval"
        was_killed = landing["state"] == "failed" and "Land it again" in landing["reason"]
        if asked.answer == "approved" and not has_landed and not was_killed:
            yield f"{asked} has not landed: {landing}"
        if asked.answer in ("denied", "lapsed") and landing["state"] != "blocked":
            yield f"{asked} is not blocked: {landing}"
        for name, expected in ((asked.name, int(has_landed)), (asked.unseen, 0)):
            count = len(git(primary, "rev-list", "--full-history", "--no-merges", "main", "--", name).split())
            if count != expected:
                yield f"{name} is on main {count} times, after {asked}: {landing}"
        if has_landed:
            ledger.outcomes["held and landed"] += 1
        elif asked.answer in ("denied", "lapsed"):
            ledger.outcomes[f"held and {asked.answer}"] += 1
