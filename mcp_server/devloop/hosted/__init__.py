"""The hosted driver: a controller that has hosted agents take the steps."""
