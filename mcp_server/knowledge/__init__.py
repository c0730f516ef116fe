"""A shared memory: agents propose, a person reviews, and only what is published is found."""
