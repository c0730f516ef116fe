"""What exists only in a worktree, and so would be lost with it."""
