-- What is known about a linked worktree beyond its workspace record, whose id it shares.
CREATE TABLE worktrees (
    id TEXT PRIMARY KEY REFERENCES workspaces,
    -- The full name of the branch that it was cut from.
    base_ref TEXT,
    -- Where its branch began, if it was made along with the worktree.
    base_commit TEXT,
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

-- Remote-tracking refs whose branch the last fetch found gone. They are no evidence of a push.
CREATE TABLE withdrawn_refs (
    project_id TEXT NOT NULL REFERENCES projects,
    remote TEXT NOT NULL,
    ref TEXT NOT NULL,
    oid TEXT NOT NULL,
    PRIMARY KEY (project_id, remote, ref)
);

-- The set-up command and cache names that a person has accepted for a project.
CREATE TABLE trusted_settings (
    project_id TEXT PRIMARY KEY REFERENCES projects,
    digest TEXT NOT NULL,
    trusted_at TEXT NOT NULL
);
