"""Seeing a worktree's work, keeping it current, and landing it on its target."""
