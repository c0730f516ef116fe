"""Ideas: scored, argued over, and promoted to projects."""
