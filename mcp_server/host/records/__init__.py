"""The records that the gate checks. Each module is the only writer of its tables."""
