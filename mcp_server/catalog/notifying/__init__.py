"""Notifying the person of what `base/announcing.py` announces: what to say, how to send it, and when."""
