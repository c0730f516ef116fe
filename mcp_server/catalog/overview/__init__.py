"""Person-only reads that span features, for the console. They are polled, so only `overview.work` runs git."""
