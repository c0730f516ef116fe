"""Person-only reads that span features, for the console."""
