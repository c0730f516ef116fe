"""Checkpoints: saved states of a checkout's files, and undoing to one."""
