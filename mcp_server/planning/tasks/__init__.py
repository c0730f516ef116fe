"""Tasks, their seven statuses and their main session."""
