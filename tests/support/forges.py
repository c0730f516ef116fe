"""What a forge and the people on it do to a bare remote, done with plain git."""

from tests.support.repos import commit, git

WAYS_TO_MERGE = ("merge", "squash", "rebase")


class PlainForge:
    def __init__(self, folder, repo, remote="origin"):
        """Make a remote of `repo`, which its main then tracks."""
        self.bare = folder / f"{remote}.git"
        self.clone = folder / f"{remote}-clone"
        git(folder, "init", "-q", "--bare", "--template=", "-b", "main", self.bare)
        git(repo, "remote", "add", remote, self.bare)
        git(repo, "push", "-qu", remote, "refs/heads/main")
        git(folder, "clone", "-q", "--template=", self.bare, self.clone)

    def tip(self, branch):
        return git(self.bare, "rev-parse", "-q", "--verify", f"refs/heads/{branch}", check=False)

    def check_out(self, branch):
        git(self.clone, "fetch", "-q", "--prune")
        git(self.clone, "checkout", "-q", "--detach", f"refs/remotes/origin/{branch}")

    def push(self, branch, *options):
        git(self.clone, "push", "-q", *options, "origin", f"HEAD:refs/heads/{branch}")

    def commit(self, branch, files):
        """As a reviewer or a colleague."""
        self.check_out(branch)
        made = commit(self.clone, files, f"Pushed to {branch}")
        self.push(branch)
        return made

    def merge(self, branch, how, *, into="main", delete=False):
        self.check_out(into)
        head = f"refs/remotes/origin/{branch}"
        if how == "merge":
            git(self.clone, "merge", "-q", "--no-ff", "-m", f"Merge {branch}", head)
        elif how == "squash":
            git(self.clone, "merge", "-q", "--squash", head)
            git(self.clone, "commit", "-q", "-m", f"Squash {branch}")
        else:
            git(self.clone, "checkout", "-q", "--detach", head)
            self._rebase_on(into)
        self.push(into)
        if delete:
            self.delete(branch)

    def rebase(self, branch, onto="main"):
        """As a request's button that updates it does."""
        self.check_out(branch)
        self._rebase_on(onto)
        self.push(branch, "--force")

    def _rebase_on(self, branch):
        as_the_forge = ("-c", "user.name=Forge", "-c", "user.email=forge@example.invalid")
        git(self.clone, *as_the_forge, "rebase", "-q", "--force-rebase", f"refs/remotes/origin/{branch}")

    def delete(self, branch):
        git(self.bare, "update-ref", "-d", f"refs/heads/{branch}")

    def requests_diff(self, branch, base="main"):
        """The lines that a pull request would show as added and removed."""
        patch = git(self.bare, "diff", "-U0", f"refs/heads/{base}...refs/heads/{branch}")
        return [line for line in patch.splitlines() if line[0] in "+-" and line[:3] not in ("+++", "---")]
