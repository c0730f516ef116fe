"""Eight servers on one state directory, killed at random. `make soak` runs it for ten minutes."""
