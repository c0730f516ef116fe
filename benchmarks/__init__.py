"""Speed, as ratios to baselines taken in the same run. `make bench` runs them all."""
