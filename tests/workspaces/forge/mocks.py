"""GitHub's and GitLab's APIs on loopback, over real bare repositories.

They are strict: a query must fit the schema, and an unknown field, address or host fails the test. Each is also the
programs' proxy, so that nothing they send leaves this machine.
"""

import json
import re
import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote, urlsplit

import graphql

from tests.support.repos import git

TOKEN = "dummy-Zt4Qv9Lk2Wm7Rb5Xc8"


class Refused(Exception):
    """Its arguments are the status and the body."""


@dataclass
class Pull:
    number: int
    repository: str
    head_repository: str
    branch: str
    base: str
    title: str
    body: str
    head: str = ""
    state: str = "open"
    checks: str | None = None
    review: str | None = None
    url: str = ""


class Handler(BaseHTTPRequestHandler):
    def read_body(self):
        if self.headers["Transfer-Encoding"] != "chunked":
            return self.rfile.read(int(self.headers.get("Content-Length", 0)))
        body = b""
        while size := int(self.rfile.readline(), 16):
            body += self.rfile.read(size)
            self.rfile.readline()
        self.rfile.readline()
        return body

    def answer(self):
        body = self.read_body()
        status, data = self.server.forge.answer(self.command, self.path, self.headers, body)
        text = json.dumps(data).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(text)))
        self.end_headers()
        self.wfile.write(text)

    do_GET = do_POST = do_PUT = do_PATCH = do_CONNECT = answer

    def log_message(self, *_):
        pass


class Forge:
    def __init__(self, folder):
        self.folder = folder
        self.parents = {}
        self.pulls = []
        self.calls = []
        self.unexpected = []
        self.before_answering = lambda method: None
        self.schema = graphql.build_schema(Path(__file__).with_name(self.schema_file).read_text())
        self.server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.server.forge = self
        self.address = f"127.0.0.1:{self.server.server_port}"
        threading.Thread(target=self.server.serve_forever, args=(0.01,), daemon=True).start()

    def close(self):
        self.server.shutdown()
        self.server.server_close()

    def bare(self, repository):
        return self.folder / f"{repository}.git"

    def create(self, repository, source, parent=None):
        """Returns its address."""
        git(source, "clone", "-q", "--bare", "--template=", source, self.bare(repository))
        self.parents[repository] = parent
        return f"http://{self.host}/{repository}.git"

    def tip(self, repository, branch):
        return git(self.bare(repository), "rev-parse", "-q", "--verify", f"refs/heads/{branch}", check=False)

    def open(self, repository, head_repository, branch, base, title="By hand", body=""):
        if not self.tip(repository, base) or not self.tip(head_repository, branch) or not title.strip():
            raise Refused(422, {"message": "Validation Failed"})
        for other in self.pulls:
            if (other.state, other.head_repository, other.branch) == ("open", head_repository, branch):
                raise Refused(self.duplicate_status, {"message": "A request already exists for this branch"})
        pull = Pull(len(self.pulls) + 1, repository, head_repository, branch, base, title, body)
        pull.url = f"http://{self.host}/{repository}/{self.web_path}/{pull.number}"
        self.pulls.append(pull)
        return self.noticing_pushes(pull)

    def noticing_pushes(self, pull):
        tip = self.tip(pull.head_repository, pull.branch)
        if pull.state == "open" and tip and tip != pull.head:
            pull.head = tip
            refspec = f"+refs/heads/{pull.branch}:refs/{self.ref_folder}/{pull.number}/head"
            git(self.bare(pull.repository), "fetch", "-q", self.bare(pull.head_repository), refspec)
        return pull

    def squash(self, pull, *, delete_branch=True):
        bare = self.bare(self.noticing_pushes(pull).repository)
        tree = git(bare, "merge-tree", "--write-tree", pull.base, pull.head)
        squashed = git(bare, "commit-tree", tree, "-p", pull.base, "-m", f"{pull.title} (#{pull.number})")
        git(bare, "update-ref", f"refs/heads/{pull.base}", squashed)
        pull.state = "merged"
        if delete_branch:
            git(self.bare(pull.head_repository), "branch", "-D", pull.branch)

    def shown_by(self, pull):
        """The subjects of the commits that it shows, oldest first."""
        span = f"{pull.base}..{self.noticing_pushes(pull).head}"
        return git(self.bare(pull.repository), "log", "--reverse", "--format=%s", span).splitlines()

    def of(self, repository, wanted):
        """Newest first."""
        matching = [pull for pull in reversed(self.pulls) if pull.repository == repository and wanted(pull)]
        return [self.noticing_pushes(pull) for pull in matching]

    def change(self, repository, number, fields, names):
        assert set(fields) <= set(names), fields
        (pull,) = self.of(repository, lambda pull: pull.number == int(number))
        for name, text in fields.items():
            if names[name] == "base" and not self.tip(repository, text):
                raise Refused(422, {"message": "Validation Failed"})
            setattr(pull, names[name], text)
        return pull

    def answer(self, method, address, headers, body):
        self.calls.append((method, address))
        try:
            assert headers["Host"] in (self.address, self.api_host), headers["Host"]
            if TOKEN not in (headers["Private-Token"], (headers["Authorization"] or " ").split(" ")[1]):
                raise Refused(401, {"message": "401 Unauthorized"})
            assert not body or headers["Content-Type"].startswith("application/json")
            self.before_answering(method)
            return self.route(f"{method} {urlsplit(address).path}", json.loads(body or "null"))
        except Refused as refusal:
            return refusal.args
        except Exception as problem:
            self.unexpected.append(f"{method} {address}: {problem!r}")
            return 500, {"message": "Unexpected"}

    def query(self, fields, root):
        result = graphql.graphql_sync(self.schema, fields["query"], root)
        assert all(isinstance(error.original_error, Refused) for error in result.errors or ()), result.errors
        answer = {"data": result.data}
        if result.errors:
            answer["errors"] = [{"type": "NOT_FOUND", "message": "Could not resolve"} for _ in result.errors]
        return 200, answer


class GitHub(Forge):
    program = "gh"
    host = "github.localhost"  # For this name, gh speaks plain HTTP.
    api_host = "api.github.localhost"
    schema_file = "github.graphql"
    web_path = ref_folder = "pull"
    duplicate_status = 422

    def log_in(self, user, token=TOKEN):
        (user / ".config/gh").mkdir(parents=True, exist_ok=True)
        (user / ".config/gh/config.yml").write_text('version: "1"\n')
        (user / ".config/gh/hosts.yml").write_text(f"{self.host}:\n  user: me\n  oauth_token: {token}\n")

    def route(self, call, fields):
        if call == "POST /graphql":
            return self.query(
                fields, {"repository": lambda _, owner, name: self.repository(f"{owner}/{name}")}
            )
        if named := re.fullmatch(r"PATCH /repos/(.+)/pulls/(\d+)", call):
            pull = self.change(*named.groups(), fields, {name: name for name in ("title", "body", "base")})
            return 200, {"number": pull.number}
        repository = re.fullmatch(r"POST /repos/(.+)/pulls", call)[1]
        assert set(fields) - {"head_repo"} == {"title", "body", "base", "head"}, fields
        owner, branch = fields["head"].split(":")
        (source,) = [name for name in self.parents if name.startswith(f"{owner}/")]
        assert fields.get("head_repo", source) == source
        pull = self.open(repository, source, branch, fields["base"], fields["title"], fields["body"])
        return 201, {"number": pull.number, "html_url": pull.url, "state": "open", "draft": False}

    def repository(self, name):
        if name not in self.parents:
            raise Refused

        def by_number(_, number):
            for pull in self.of(name, lambda pull: pull.number == number):
                return self.node(pull)
            raise Refused

        def by_branch(_, **asked):
            pulls = self.of(name, lambda pull: pull.branch == asked["headRefName"])
            return {"nodes": [self.node(pull) for pull in pulls[: asked["first"]]]}

        parent = self.parents[name] and {"nameWithOwner": self.parents[name]}
        return {"parent": parent, "pullRequest": by_number, "pullRequests": by_branch}

    def node(self, pull):
        rollup = pull.checks and {"state": {"passed": "SUCCESS", "failed": "FAILURE"}[pull.checks]}
        opinion = {"approved": "APPROVED", "changesRequested": "CHANGES_REQUESTED"}.get(pull.review)
        return {
            "number": pull.number,
            "url": pull.url,
            "state": pull.state.upper(),
            "isDraft": False,
            "title": pull.title,
            "body": pull.body,
            "baseRefName": pull.base,
            "headRefName": pull.branch,
            "headRefOid": pull.head,
            "headRepository": {"nameWithOwner": pull.head_repository},
            "isCrossRepository": pull.head_repository != pull.repository,
            "reviewDecision": "REVIEW_REQUIRED" if pull.review == "required" else None,
            "latestOpinionatedReviews": {"nodes": [{"state": opinion}] if opinion else []},
            "commits": {"nodes": [{"commit": {"statusCheckRollup": rollup}}]},
        }


class GitLab(Forge):
    program = "glab"
    host = api_host = "gitlab.localhost"
    schema_file = "gitlab.graphql"
    web_path = "-/merge_requests"
    ref_folder = "merge-requests"
    duplicate_status = 409

    def log_in(self, user, token=TOKEN):
        path = user / ".config/glab-cli/config.yml"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(
            f"check_update: false\ntelemetry: false\nhost: {self.host}\n"
            f"hosts:\n  {self.host}:\n    token: {token}\n    api_protocol: http\n    api_host: {self.address}\n"
        )
        path.chmod(0o600)

    def id_of(self, repository):
        return list(self.parents).index(repository) + 1

    def route(self, call, fields):
        if call.rstrip("/") == "POST /api/graphql":
            return self.query(fields, {"project": lambda _, **asked: self.project(asked["fullPath"])})
        method, encoded, rest = re.fullmatch(r"(\w+) /api/v4/projects/([^/]+)(.*)", call).groups()
        repository = unquote(encoded)
        if (method, rest) == ("GET", ""):
            project = {"id": self.id_of(repository)}
            if self.parents[repository]:
                project["forked_from_project"] = {"path_with_namespace": self.parents[repository]}
            return 200, project
        names = {"title": "title", "description": "body", "target_branch": "base"}
        if method == "PUT":
            pull = self.change(repository, rest.removeprefix("/merge_requests/"), fields, names)
            return 200, {"iid": pull.number}
        assert (method, rest) == ("POST", "/merge_requests")
        assert set(fields) == {*names, "source_branch", "target_project_id"}, fields
        target = list(self.parents)[fields["target_project_id"] - 1]
        wording = {ours: fields[name] for name, ours in names.items()}
        pull = self.open(target, repository, fields["source_branch"], **wording)
        return 201, {"iid": pull.number, "web_url": pull.url, "state": "opened", "draft": False}

    def project(self, name):
        def matching(_, **asked):
            if "iids" in asked:
                pulls = self.of(name, lambda pull: str(pull.number) in asked["iids"])
            else:
                pulls = self.of(name, lambda pull: pull.branch in asked["sourceBranches"])
            return {"nodes": [self.node(pull) for pull in pulls[:100]]}

        return {"mergeRequests": matching} if name in self.parents else None

    def node(self, pull):
        statuses = {"required": "NOT_APPROVED", "changesRequested": "REQUESTED_CHANGES"}
        return {
            "iid": str(pull.number),
            "webUrl": pull.url,
            "state": "opened" if pull.state == "open" else pull.state,
            "draft": False,
            "title": pull.title,
            "description": pull.body or None,
            "targetBranch": pull.base,
            "sourceBranch": pull.branch,
            "diffHeadSha": pull.head,
            "sourceProjectId": self.id_of(pull.head_repository),
            "targetProjectId": self.id_of(pull.repository),
            "sourceProject": {"fullPath": pull.head_repository},
            "headPipeline": pull.checks
            and {"status": {"passed": "SUCCESS", "failed": "FAILED"}[pull.checks]},
            "detailedMergeStatus": statuses.get(pull.review, "MERGEABLE"),
            "approved": pull.review != "required",
            "approvedBy": {"nodes": [{"id": "gid://gitlab/User/2"}] if pull.review == "approved" else []},
        }
