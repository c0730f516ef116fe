"""What Moorage asks of a forge."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Protocol

from pydantic import BaseModel, Field

from mcp_server.workspaces.pull_request_records import PullRequest


class Request(BaseModel):
    """A pull request as a forge gives it. Its title and body are another person's text, and are never shown."""

    seen: PullRequest
    repository: str
    """The one that it asks to merge into, as it was named in the question."""
    base: str
    head_repository: str | None
    """None once that has been deleted."""
    is_from_a_fork: bool
    branch: str
    head: Annotated[str, Field(pattern=r"^[0-9a-f]{40,64}$")] | None
    title: str
    body: str

    def is_of(self, repository: str, branch: str) -> bool:
        return self.branch == branch and self.comes_from(repository)

    def comes_from(self, repository: str) -> bool:
        if not self.is_from_a_fork:  # Then it also holds if the repository has been renamed.
            return self.repository.lower() == repository.lower()
        return (self.head_repository or "").lower() == repository.lower()


@dataclass(frozen=True)
class Wording:
    base: str
    title: str
    body: str


class Forge(Protocol):
    def parent_of(self, repository: str) -> str | None:
        """The repository that this one is a fork of. Raises if it cannot be seen."""

    def find(self, numbers: Mapping[str, Sequence[int]], branches: Sequence[str]) -> list[Request]:
        """In one call: each repository's requests with those numbers, and its latest ones from these branches."""

    def open(self, repository: str, head_repository: str, branch: str, wording: Wording) -> PullRequest: ...

    def update(self, request: Request, changes: Mapping[str, str]) -> None:
        """`changes` has some of the fields of `Wording`."""
