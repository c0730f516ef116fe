"""Removing a worktree, saving it in a rescue, and restoring it."""
