"""The commands that act on worktrees."""
