"""Connecting clients: their config files, the Claude Code plugin's hooks, and the doctor's checks."""
