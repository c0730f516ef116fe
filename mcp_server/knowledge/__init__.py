"""A shared memory that a person reviews."""
