"""Model providers, and the choice between them."""
