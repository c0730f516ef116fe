"""A draft of a project's services, and of what keeps each worktree's copy of them apart.

A *program* runs on this machine, and a *container* through Compose. A *store* is a database or a cache.

service        one drafted service
ports          how each development server is given the worktree's port
scripts        the programs in a `package.json`
procfile       the programs in a Procfile
dev_servers    the programs of a project that has no Procfile
compose        the Compose project, as Compose reads it
containers     its services, and their teardown
databases      the variables that lead to a store, and which stores are shared
migrations     the jobs that migrate a worktree's own database
assembly       all of those together
"""
