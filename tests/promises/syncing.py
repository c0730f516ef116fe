"""One sync, with the resolving of its conflicts, and what must hold of it."""

from tests.promises import losses, plain_git, project
from tests.support.repos import git


class Sync:
    def __init__(self, scene, branch, strategy):
        self.scene = scene
        self.branch = branch
        self.strategy = strategy
        self.as_one_commit = strategy == "merge" or scene.holds_a_merge(branch)
        tips = scene.tips()
        self.head = tips[branch.name]
        self.tip = scene.tip_to_build_on(branch.target, tips)
        self.files = losses.files_in(branch.root)
        self.uncommitted_marks = self._uncommitted_marks()

    def plain(self):
        result = self._call(strategy=self.strategy)
        if result["state"] in ("synced", "current"):
            self._require_synced(result, resolving=False)
        else:
            self._require_unchanged(self.files)
            assert not self._plain_git_succeeds(), f"not synced, although plain git rebases it: {result}"
        return result["state"]

    def resolving(self, meanwhile, *, abort):
        """`meanwhile` is called while the first conflict waits."""
        is_clean = self._plain_git_succeeds()
        if "rerere" in self.scene.situations and not is_clean:
            self._rehearse()
        result = self._call(strategy=self.strategy, resolve=True)
        assert result["state"] in ("synced", "current") or not is_clean, (
            f"not synced, although plain git rebases it: {result}"
        )
        if result["state"] == "refused":
            self._require_unchanged(self.files)
            assert result["code"] == "UNRESOLVED_CHANGES", f"a conflict cannot be resolved: {result}"
            return "refused"
        if result["state"] != "conflict":
            self._require_synced(result, resolving=True)
            return result["state"]
        meanwhile()
        if abort:
            result = self._call(abort=True)
            assert result["state"] == "current", f"it cannot be aborted: {result}"
            self._require_unchanged(self.files)
            return "aborted"
        self._require_synced(self._resolve_to_the_end(), resolving=True)
        return "resolved"

    def _call(self, **options):
        tips = self.scene.tips()
        contents = self.scene.contents()
        result = self.scene.attempt("workspace.sync", workspaceId=self.branch.workspace_id, **options)
        self.scene.require_nothing_lost(contents)
        after = self.scene.tips()
        self.new_head = after[self.branch.name]
        assert after == {**tips, self.branch.name: self.new_head}, "a sync moved another branch"
        return result

    def _resolve_to_the_end(self):
        for _ in range(50):
            plain_git.resolve_conflicts(self.branch.root)
            result = self._call()
            if result["state"] != "conflict":
                break
        assert result["state"] == "synced", f"a resolved sync does not end: {result}"
        return result

    def _rehearse(self):
        """Resolve the conflict once with plain git, and go back, so that rerere remembers it."""
        root = self.branch.root
        if self.as_one_commit or self.uncommitted_marks or plain_git.uncommitted_paths(root):
            return
        if not plain_git.succeeds(
            root, "rebase", "--no-update-refs", "--onto", self.tip, self.branch.fork_point
        ):
            plain_git.finish_rebase(root)
        git(root, "reset", "-q", "--hard", self.head)

    def _uncommitted_marks(self):
        committed = git(self.branch.root, "grep", "-h", "mark-", "HEAD", check=False).encode()
        return project.marks_in(self.files) - project.marks_in({"HEAD": committed})

    def _plain_git_succeeds(self):
        scene = self.scene
        root = self.branch.root
        if "assume-unchanged" in scene.situations:
            local_files = {f"{commit}:{project.LOCAL_FILE}" for commit in (self.head, self.tip)}
            if len(set(git(root, "rev-parse", *local_files).split())) > 1:
                return False  # Git would not overwrite the hidden edit either.
        return plain_git.carries_uncommitted_work(
            scene.repo, root, self.tip, self.branch.fork_point, self.head, as_one_commit=self.as_one_commit
        )

    def _require_unchanged(self, files):
        assert self.new_head == self.head, "the branch moved, although it was not synced"
        differing = {path for path, _ in losses.files_in(self.branch.root).items() ^ files.items()}
        if differing:  # Git's own rebase takes away a committed file that lies outside a sparse checkout.
            differing -= losses.left_out_by_git(self.branch.root, files)
        assert not differing, f"the files changed, although it was not synced: {sorted(differing)}"

    def _require_synced(self, result, *, resolving):
        branch = self.branch
        repo = self.scene.repo
        assert result["target"] == branch.target, (
            f"synced with the wrong branch, not {branch.target}: {result}"
        )
        expected = plain_git.Rebased(
            repo,
            self.tip,
            branch.fork_point,
            self.head,
            as_one_commit=self.as_one_commit,
            resolving=resolving,
        )
        assert expected.tree, f"synced, although plain git conflicts: {result}"
        tree = plain_git.tree_of(repo, self.new_head)
        assert tree == expected.tree, f"synced to another tree than plain git's: {result}"
        has_target = plain_git.succeeds(repo, "merge-base", "--is-ancestor", self.tip, self.new_head)
        assert has_target, f"synced, but the branch lacks its target: {result}"
        missing = self.uncommitted_marks - project.marks_in(losses.files_in(branch.root))
        assert not missing, f"uncommitted work was not carried along: {missing}"
        branch.fork_point = self.tip
        self.scene.update_submodule(branch.root)
