"""Random sequences of a worktree's daily work, judged by plain git. `machine.py` has the steps and the promises."""
