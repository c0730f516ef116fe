"""Projects: their fields, folders, stacks, discovery and trash."""
