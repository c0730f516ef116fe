"""Landing a worktree's commits on its target."""
