"""A hosted agent's conversation: its record, transcript and queue, and what the model is sent."""
