"""One repository with Moorage on it, and the model: the target and fork point of each branch, kept apart."""

import itertools
import shutil
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

from mcp_server import open_host
from mcp_server.base.errors import MoorageError
from tests.promises import losses, project
from tests.promises.plain_git import succeeds
from tests.promises.situations import SUBMODULE
from tests.support.leftovers import end_leftovers
from tests.support.repos import git

WAIT_SECONDS = 300


@dataclass
class Branch:
    name: str
    workspace_id: str
    root: Path
    target: str
    fork_point: str
    """Its own commits are those after this one."""
    earlier_fork_points: dict[str, str] = field(default_factory=dict)
    """By the heads that an undo may take it back to."""


class Scene:
    def __init__(self, folder, templates, situations):
        self.situations = situations
        self.folder = Path(tempfile.mkdtemp(dir=folder))
        self.repo = self.folder / "repo"
        self.home = self.folder / "state"
        templates.copy(situations, self.repo)
        self.trusted_settings = (self.repo / project.SETTINGS).read_bytes()
        self.check = project.CHECK
        if "generated code" in situations:
            self.check = f"{project.GENERATE} && {{ {project.CHECK}; }}"
        self.branches = []
        """Those that have a worktree."""
        self.only_moorage_has = {}
        """The paths of what Moorage displaced and git did not hold, by blob id."""
        self._marks = itertools.count(1)
        self.host = open_host(self.home)
        self._person = self.host.person(self.repo)
        self.call("workspace.trust")

    def close(self):
        end_leftovers(self.home)
        self.host.close()
        shutil.rmtree(self.folder)

    def call(self, operation, **arguments):
        result = self.host.call(self._person, operation, arguments)
        if "setupActivityId" in result:
            self.call("activity.wait", activityId=result["setupActivityId"], waitSeconds=WAIT_SECONDS)
        return result

    def attempt(self, operation, **arguments):
        """As `call`, but a refusal is a result too. A failure of Moorage or of its git commands is no refusal."""
        try:
            return self.call(operation, **arguments)
        except MoorageError as error:
            if error.code in ("INTERNAL", "GIT_FAILED"):
                raise
            return {"state": "refused", "code": error.code, "reason": error.message}

    def new_mark(self):
        return f"mark-{next(self._marks)}"

    def change(self, root, change):
        project.CHANGES[change](root, self.new_mark())

    def commit(self, root, subject, *options):
        """Commit whatever has changed there, if anything has."""
        git(root, "add", "-A", "--sparse", "--", ".", f":!{SUBMODULE}")
        succeeds(root, "commit", "-q", "-m", f"{subject} {self.new_mark()}", *options)

    def update_submodule(self, root):
        if (root / SUBMODULE / ".git").exists():
            git(root, "submodule", "-q", "update")

    def tips(self):
        """The commit of each local branch, and of origin/main."""
        listing = ("for-each-ref", "--format=%(refname:lstrip=2) %(objectname)", "refs/heads", "refs/remotes")
        return dict(line.split() for line in git(self.repo, *listing).splitlines())

    def tip_to_build_on(self, target, tips):
        """A target that is only behind its remote counts as being where that is."""
        remote = tips.get(f"origin/{target}")
        if remote and succeeds(self.repo, "merge-base", "--is-ancestor", tips[target], remote):
            return remote
        return tips[target]

    def holds_a_merge(self, branch):
        return bool(git(branch.root, "rev-list", "--merges", f"{branch.fork_point}..HEAD"))

    def checkout_of(self, name):
        if (self.repo / ".git/HEAD").read_text() == f"ref: refs/heads/{name}\n":
            return self.repo
        return next((branch.root for branch in self.branches if branch.name == name), None)

    def contents(self):
        """What the files of every checkout hold."""
        roots = [self.repo, *(branch.root for branch in self.branches)]
        files = {root / path: content for root in roots for path, content in losses.files_in(root).items()}
        return {path: content for path, content in files.items() if path.parent.name != SUBMODULE}

    def staged_contents(self, branch):
        """The blob ids of what is staged there, by path."""
        entries = (line.split() for line in git(branch.root, "ls-files", "--stage").splitlines())
        return {blob: f"{path}, as staged" for _, blob, _, path in entries if path != SUBMODULE}

    def require_nothing_lost(self, before, staged=()):
        """`before` is `contents()` from before Moorage acted, and `staged` is `staged_contents()`."""
        after = self.contents()
        displaced = dict(staged)
        for path, content in before.items():
            if after.get(path) != content:
                displaced[losses.blob_id(content)] = str(path.relative_to(self.folder))
        if not displaced:
            return
        in_git = losses.in_git(self.repo)
        if unheld := {blob: path for blob, path in displaced.items() if blob not in in_git}:
            self.only_moorage_has |= unheld
            self.require_saved_work_is_still_there()

    def require_saved_work_is_still_there(self):
        if not self.only_moorage_has:
            return
        available = losses.saved_by_moorage(self.repo, self.home) | losses.in_git(self.repo)
        lost = [path for blob, path in self.only_moorage_has.items() if blob not in available]
        assert not lost, f"lost: no commit, checkpoint or rescue has what was in {lost}"
