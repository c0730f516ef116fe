"""Reading and searching an activity's log."""
