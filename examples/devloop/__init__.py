"""DevLoop from end to end, with scripted agents and everything else real. See docs/devloop.md."""
