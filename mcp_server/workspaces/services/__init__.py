"""A workspace's services: the servers that `.moorage.toml` declares."""
