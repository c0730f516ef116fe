"""GitLab, through `glab`. It calls a pull request a merge request, and a repository a project."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote

from mcp_server.base import clock
from mcp_server.workspaces.forge.program import Program, literal
from mcp_server.workspaces.forge.protocol import Request, Wording
from mcp_server.workspaces.pull_request_records import PullRequest

_NODES = (
    "{ nodes { iid webUrl state draft title description targetBranch sourceBranch diffHeadSha sourceProjectId "
    "targetProjectId sourceProject { fullPath } headPipeline { status } detailedMergeStatus "
    "approved approvedBy { nodes { id } } } }"
)
_STATES = {"opened": "open", "locked": "open", "merged": "merged", "closed": "closed"}
_UNDER_WAY = ("CREATED", "WAITING_FOR_RESOURCE", "PREPARING", "PENDING", "RUNNING", "MANUAL", "SCHEDULED")
_CHECKS = {
    "SUCCESS": "passed",
    "FAILED": "failed",
    "CANCELED": "failed",
    **dict.fromkeys(_UNDER_WAY, "pending"),
}
_REVIEWS = {"REQUESTED_CHANGES": "changesRequested", "NOT_APPROVED": "required"}
_FIELD_NAMES = {"base": "target_branch", "title": "title", "body": "description"}


@dataclass(frozen=True)
class GitLab:
    program: Program

    def parent_of(self, repository: str) -> str | None:
        with self.program.reading():
            parent = self.program.api("GET", _project(repository)).get("forked_from_project")
            return str(parent["path_with_namespace"]) if parent else None

    def find(self, numbers: Mapping[str, Sequence[int]], branches: Sequence[str]) -> list[Request]:
        selections = []
        for index, (repository, wanted) in enumerate(numbers.items()):
            lists = []
            if branches:
                lists.append(
                    f"b: mergeRequests(sourceBranches: {literal(branches)}, sort: CREATED_DESC) {_NODES}"
                )
            if wanted:
                lists.append(f"n: mergeRequests(iids: {literal(list(map(str, wanted)))}) {_NODES}")
            selections.append(f"r{index}: project(fullPath: {literal(repository)}) {{ {' '.join(lists)} }}")
        requests = []
        with self.program.reading():
            answer = self.program.graphql(" ".join(selections))
            if not any(answer.values()):
                raise self.program.cannot_see(next(iter(numbers)))
            for index, repository in enumerate(numbers):
                for found in (answer[f"r{index}"] or {}).values():
                    requests += [_request(repository, node) for node in found["nodes"]]
        return requests

    def open(self, repository: str, head_repository: str, branch: str, wording: Wording) -> PullRequest:
        fields = {name: getattr(wording, ours) for ours, name in _FIELD_NAMES.items()}
        fields["source_branch"] = branch
        with self.program.reading():
            # Always named: left out, a fork's request may go to its parent.
            fields["target_project_id"] = self.program.api("GET", _project(repository))["id"]
            made = self.program.api("POST", f"{_project(head_repository)}/merge_requests", fields)
            seen = {
                "url": made["web_url"],
                "number": made["iid"],
                "state": _state(made),
                "seenAt": clock.now(),
            }
            return PullRequest.model_validate(seen)

    def update(self, request: Request, changes: Mapping[str, str]) -> None:
        fields = {_FIELD_NAMES[name]: text for name, text in changes.items()}
        self.program.api(
            "PUT", f"{_project(request.repository)}/merge_requests/{request.seen.number}", fields
        )


def _project(repository: str) -> str:
    return f"projects/{quote(repository, safe='')}"


def _state(node: Any) -> str:
    state = _STATES[node["state"]]
    if state == "open" and node["draft"]:
        return "draft"
    return state


def _request(repository: str, node: Any) -> Request:
    review = _REVIEWS.get(node["detailedMergeStatus"])
    # Its own `approved` is also true where nobody need approve, and nobody has.
    if review is None and node["approved"] and node["approvedBy"] and node["approvedBy"]["nodes"]:
        review = "approved"
    seen = {
        "url": node["webUrl"],
        "number": int(node["iid"]),
        "state": _state(node),
        "checks": _CHECKS.get((node["headPipeline"] or {}).get("status", "")),
        "review": review,
        "seenAt": clock.now(),
    }
    return Request(
        seen=PullRequest.model_validate(seen),
        repository=repository,
        base=node["targetBranch"],
        head_repository=(node["sourceProject"] or {}).get("fullPath"),
        is_from_a_fork=node["sourceProjectId"] != node["targetProjectId"],
        branch=node["sourceBranch"],
        head=node["diffHeadSha"],
        title=node["title"],
        body=node["description"] or "",
    )
