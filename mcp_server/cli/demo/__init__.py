"""`moorage demo`: the tour, the project that it works on, and the script that stands in for a model."""
