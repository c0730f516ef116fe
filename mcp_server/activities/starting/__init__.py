"""Starting an activity: what is asked, its record, its environment, and its keeper."""
