"""A loop's files: whole after any crash, and safe under concurrent writers."""
