"""Projects, tasks, ideas and workflows."""
