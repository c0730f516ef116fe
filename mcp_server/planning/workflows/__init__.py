"""Workflows: graphs of script, AI, approval and advance nodes, run as an activity."""
