"""`do`: taking tasks to their target. A small worker over tasks, agents and landing."""
