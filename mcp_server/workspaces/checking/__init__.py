"""Running the project's check on a commit, in a checkout that holds nothing else."""
