"""The two promises: programs written for a release keep working, and what a release stored still opens."""
