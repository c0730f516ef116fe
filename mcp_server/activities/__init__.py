"""Long-running work, each under its own keeper."""
