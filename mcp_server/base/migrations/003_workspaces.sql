-- What is known about a linked worktree beyond its workspace record, whose id it shares.
CREATE TABLE worktrees (
    id TEXT PRIMARY KEY REFERENCES workspaces,
    -- The full name of the branch that it was cut from.
    base_ref TEXT,
    -- JSON: the ignored files that it started with, each with the digest of its content.
    copied TEXT NOT NULL DEFAULT '{}',
    -- The branch and commit that it was on when it was last cleaned up.
    branch TEXT,
    head TEXT,
    -- While a cleanup is under way: where the folder is moved to, and whether its removal was decided.
    aside TEXT,
    condemned INTEGER NOT NULL DEFAULT 0
);

-- The set-up command and cache names that a person has accepted for a project.
CREATE TABLE trusted_settings (
    project_id TEXT PRIMARY KEY REFERENCES projects,
    digest TEXT NOT NULL,
    trusted_at TEXT NOT NULL
);
