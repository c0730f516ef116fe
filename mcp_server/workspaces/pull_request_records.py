"""Each branch's pull request, as it was last seen. None of its fields is free text."""

from typing import Annotated, Literal, NamedTuple

from pydantic import Field

from mcp_server.base.database import Database
from mcp_server.host.records.workspaces import Workspace
from mcp_server.host.wire import Model
from mcp_server.vcs import checkouts
from mcp_server.workspaces.repository import recordable

Address = Annotated[str, Field(pattern=r"^https?://[A-Za-z0-9.:-]+/[A-Za-z0-9._/-]+$", max_length=1000)]


class PullRequest(Model):
    url: Address
    number: int
    state: Literal["open", "draft", "merged", "closed"]
    checks: Literal["passed", "failed", "pending"] | None = None
    review: Literal["approved", "changesRequested", "required"] | None = None
    seen_at: str

    @property
    def is_open(self) -> bool:
        return self.state in ("open", "draft")

    @property
    def head_ref(self) -> str:
        """Where git can fetch its head, also after its branch has been deleted."""
        if self.url.endswith(f"/merge_requests/{self.number}"):
            return f"refs/merge-requests/{self.number}/head"
        return f"refs/pull/{self.number}/head"


class Recorded(NamedTuple):
    repository: str
    seen: PullRequest


def find(db: Database, workspace_id: str, branch: str | None) -> Recorded | None:
    row = db.one("SELECT * FROM pull_requests WHERE workspace_id = ? AND branch = ?", (workspace_id, branch))
    if row is None:
        return None
    return Recorded(row["repository"], PullRequest.model_validate_json(row["seen"]))


def last_seen(db: Database, workspace: Workspace) -> PullRequest | None:
    """That of the branch which it has checked out."""
    branch = recordable(checkouts.branch_in_use(workspace.git_dir))
    recorded = find(db, workspace.id, branch)
    return recorded.seen if recorded else None


def put(db: Database, workspace_id: str, branch: str, repository: str, seen: PullRequest) -> None:
    db.run(
        "INSERT OR REPLACE INTO pull_requests VALUES (?, ?, ?, ?)",
        (workspace_id, branch, repository, seen.model_dump_json(by_alias=True)),
    )
