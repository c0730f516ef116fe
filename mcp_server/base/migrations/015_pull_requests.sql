-- The pull request of a worktree's branch, as it was last seen on its forge.
CREATE TABLE pull_requests (
    workspace_id TEXT NOT NULL REFERENCES workspaces,
    branch TEXT NOT NULL,
    -- The path of the repository that it asks to merge into, such as `owner/name`.
    repository TEXT NOT NULL,
    -- JSON: its address, number, state, checks and review, and when those were seen.
    seen TEXT NOT NULL,
    PRIMARY KEY (workspace_id, branch)
);

-- A landing that ends in a pull request. It shares the landing's id. That landing is `check_only`, so that a worker
-- of an older release never moves a target for it.
CREATE TABLE landing_pull_requests (
    id TEXT PRIMARY KEY REFERENCES landings,
    -- JSON: where it pushes, and against what.
    route TEXT NOT NULL,
    -- JSON: the request, once it is open.
    pull_request TEXT
);

-- A pull request from somebody else's fork, at one commit.
CREATE TABLE strangers (
    id INTEGER PRIMARY KEY,
    project_id TEXT NOT NULL REFERENCES projects,
    number INTEGER NOT NULL,
    head TEXT NOT NULL,
    -- JSON: each commit's id, and a digest of its author and date, which a rebase keeps.
    marks TEXT NOT NULL,
    -- JSON: the refs and commits whose history is the project's own.
    accepted TEXT NOT NULL,
    agreed_at TEXT,
    UNIQUE (project_id, number, head)
);

-- The worktrees in which a stranger's code has been seen.
CREATE TABLE strangers_workspaces (
    stranger_id INTEGER NOT NULL REFERENCES strangers,
    workspace_id TEXT NOT NULL REFERENCES workspaces,
    PRIMARY KEY (stranger_id, workspace_id)
);
