"""File tools, confined to a workspace."""
