"""A hosted agent's conversation, as it is stored and logged: its record, transcript and queue."""
