"""The hosted agent."""
