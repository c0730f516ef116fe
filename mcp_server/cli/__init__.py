"""Commands for people, and the entry point of detached workers."""
