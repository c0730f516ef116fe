"""The worktree lifecycle: create, switch, clean up, rescue, restore."""
