"""Creating a worktree, and making it ready to use."""
