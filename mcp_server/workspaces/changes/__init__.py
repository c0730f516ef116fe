"""A worktree's changes: which commits are its own, seeing them, and keeping them current with its target."""
