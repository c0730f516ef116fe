"""Plumbing that every floor uses: errors, ids, time, configuration, SQLite, files, locks, masking, git."""
