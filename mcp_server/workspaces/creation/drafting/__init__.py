"""What `moorage init` reads from a project, to draft its `.moorage.toml`."""
