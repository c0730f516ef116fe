-- What is known about a linked worktree beyond its workspace record, whose id it shares.
CREATE TABLE worktrees (
    id TEXT PRIMARY KEY REFERENCES workspaces,
    -- The full name of the branch that it was cut from.
    base_ref TEXT,
    -- Where its branch began, if it was made along with the worktree.
    base_commit TEXT,
    -- JSON: the remote-tracking refs that the last fetch found gone from their remote, with their commits.
    withdrawn TEXT NOT NULL DEFAULT '{}',
    -- JSON: the ignored files that it started with, each with the digest of its content.
    copied TEXT NOT NULL DEFAULT '{}',
    -- The branch and commit that it was last known on, and the rescue of its last cleanup.
    branch TEXT,
    head TEXT,
    rescue_id TEXT,
    -- While a cleanup is under way: where the folder is moved to, and the fingerprint that passed the last check.
    aside TEXT,
    condemned TEXT
);

-- The set-up command and cache names that a person has accepted for a project.
CREATE TABLE trusted_settings (
    project_id TEXT PRIMARY KEY REFERENCES projects,
    digest TEXT NOT NULL,
    trusted_at TEXT NOT NULL
);
