"""GitHub, through `gh`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from mcp_server.base import clock
from mcp_server.workspaces.forge.program import Program, literal
from mcp_server.workspaces.forge.protocol import Request, Wording
from mcp_server.workspaces.pull_request_records import PullRequest

_FIELDS = (
    "number url state isDraft title body baseRefName headRefName headRefOid isCrossRepository reviewDecision "
    "headRepository { nameWithOwner } commits(last: 1) { nodes { commit { statusCheckRollup { state } } } } "
    "latestOpinionatedReviews(last: 10, writersOnly: true) { nodes { state } }"
)
_LATEST = "first: 30, orderBy: {field: CREATED_AT, direction: DESC}"
_STATES = {"OPEN": "open", "MERGED": "merged", "CLOSED": "closed"}
_CHECKS = {
    "SUCCESS": "passed",
    "FAILURE": "failed",
    "ERROR": "failed",
    "PENDING": "pending",
    "EXPECTED": "pending",
}
_REVIEWS = {"APPROVED": "approved", "CHANGES_REQUESTED": "changesRequested", "REVIEW_REQUIRED": "required"}


@dataclass(frozen=True)
class GitHub:
    program: Program

    def parent_of(self, repository: str) -> str | None:
        with self.program.reading():
            found = self.program.graphql(f"{_named(repository)} {{ parent {{ nameWithOwner }} }}")[
                "repository"
            ]
            if found is None:
                raise self.program.cannot_see(repository)
            return str(found["parent"]["nameWithOwner"]) if found["parent"] else None

    def find(self, numbers: Mapping[str, Sequence[int]], branches: Sequence[str]) -> list[Request]:
        by_branch = [
            f"b{index}: pullRequests(headRefName: {literal(branch)}, {_LATEST}) {{ nodes {{ {_FIELDS} }} }}"
            for index, branch in enumerate(branches)
        ]
        selections = []
        for index, (repository, wanted) in enumerate(numbers.items()):
            by_number = [f"n{number}: pullRequest(number: {number}) {{ {_FIELDS} }}" for number in wanted]
            selections.append(f"r{index}: {_named(repository)} {{ {' '.join([*by_branch, *by_number])} }}")
        requests = []
        with self.program.reading():
            answer = self.program.graphql(" ".join(selections))
            if not any(answer.values()):
                raise self.program.cannot_see(next(iter(numbers)))
            for index, repository in enumerate(numbers):
                for found in filter(None, (answer[f"r{index}"] or {}).values()):
                    requests += [_request(repository, node) for node in found.get("nodes", [found])]
        return requests

    def open(self, repository: str, head_repository: str, branch: str, wording: Wording) -> PullRequest:
        owner = head_repository.partition("/")[0]
        fields = {
            "title": wording.title,
            "body": wording.body,
            "base": wording.base,
            "head": f"{owner}:{branch}",
        }
        if head_repository != repository:
            fields["head_repo"] = head_repository  # The owner is not enough where one organization has both.
        with self.program.reading():
            made = self.program.api("POST", f"repos/{repository}/pulls", fields)
            state = "draft" if made["draft"] else made["state"]
            seen = {"url": made["html_url"], "number": made["number"], "state": state, "seenAt": clock.now()}
            return PullRequest.model_validate(seen)

    def update(self, request: Request, changes: Mapping[str, str]) -> None:
        self.program.api("PATCH", f"repos/{request.repository}/pulls/{request.seen.number}", changes)


def _named(repository: str) -> str:
    owner, _, name = repository.partition("/")
    return f"repository(owner: {literal(owner)}, name: {literal(name)})"


def _request(repository: str, node: Any) -> Request:
    state = _STATES[node["state"]]
    if state == "open" and node["isDraft"]:
        state = "draft"
    checks = None
    for last in node["commits"]["nodes"]:
        if rollup := last["commit"]["statusCheckRollup"]:
            checks = _CHECKS.get(rollup["state"])
    seen = {
        "url": node["url"],
        "number": node["number"],
        "state": state,
        "checks": checks,
        "review": _review(node),
        "seenAt": clock.now(),
    }
    return Request(
        seen=PullRequest.model_validate(seen),
        repository=repository,
        base=node["baseRefName"],
        head_repository=(node["headRepository"] or {}).get("nameWithOwner"),
        is_from_a_fork=node["isCrossRepository"],
        branch=node["headRefName"],
        head=node["headRefOid"],
        title=node["title"],
        body=node["body"],
    )


def _review(node: Any) -> str | None:
    """GitHub gives a decision only where a rule of the repository asks for reviews."""
    if node["reviewDecision"]:
        return _REVIEWS.get(node["reviewDecision"])
    opinions = {review["state"] for review in node["latestOpinionatedReviews"]["nodes"]}
    for opinion in ("CHANGES_REQUESTED", "APPROVED"):
        if opinion in opinions:
            return _REVIEWS[opinion]
    return None
