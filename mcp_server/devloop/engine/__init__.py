"""Carries out the plan: agents' steps, and the host's own worktrees, test runs and merges."""
