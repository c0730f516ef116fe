"""Toolsets, opening a Host, and answers that span features."""
