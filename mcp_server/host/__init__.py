"""The gate, and the records that it checks: sessions, workspaces, bindings, runs, approvals, the journal."""
