"""Git. No other package spells a git command, and each function here gives a typed answer."""
