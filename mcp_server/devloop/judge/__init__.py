"""What an agent may change, and what a test run proves."""
