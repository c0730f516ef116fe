-- A project is a repository's common git directory, or a plain folder. A planned one may have neither yet.
CREATE TABLE projects (
    id TEXT PRIMARY KEY,
    name TEXT NOT NULL,
    location TEXT,
    identity TEXT,
    primary_workspace_id TEXT,
    created_at TEXT NOT NULL,
    UNIQUE (location, identity)
);

CREATE TABLE workspaces (
    id TEXT PRIMARY KEY,
    project_id TEXT NOT NULL REFERENCES projects,
    environment_id TEXT NOT NULL,
    root TEXT NOT NULL,
    source TEXT NOT NULL,
    git_dir TEXT,
    common_dir TEXT,
    identity TEXT NOT NULL,
    mount TEXT NOT NULL,
    state TEXT NOT NULL,
    creator_session_id TEXT,
    created_at TEXT NOT NULL
);
CREATE INDEX workspaces_by_project ON workspaces (project_id, state);
CREATE INDEX workspaces_by_identity ON workspaces (identity);

CREATE TABLE sessions (
    id TEXT PRIMARY KEY,
    project_id TEXT NOT NULL REFERENCES projects,
    parent_session_id TEXT REFERENCES sessions,
    kind TEXT NOT NULL,
    title TEXT,
    shared INTEGER NOT NULL,
    task_id TEXT,
    workspace_id TEXT NOT NULL REFERENCES workspaces,
    revision INTEGER NOT NULL,
    acknowledged_revision INTEGER NOT NULL,
    run_id TEXT NOT NULL,
    created_at TEXT NOT NULL,
    closed_at TEXT
);
CREATE INDEX sessions_by_project ON sessions (project_id, shared);
CREATE INDEX sessions_by_parent ON sessions (parent_session_id);
CREATE INDEX sessions_by_workspace ON sessions (workspace_id);

CREATE TABLE session_keys (
    project_id TEXT NOT NULL REFERENCES projects,
    key TEXT NOT NULL,
    session_id TEXT NOT NULL REFERENCES sessions,
    PRIMARY KEY (project_id, key)
);

CREATE TABLE runs (
    id TEXT PRIMARY KEY,
    session_id TEXT NOT NULL REFERENCES sessions,
    workspace_id TEXT NOT NULL REFERENCES workspaces,
    workspace_identity TEXT NOT NULL,
    revision INTEGER NOT NULL,
    environment_id TEXT NOT NULL,
    cwd TEXT NOT NULL,
    model TEXT,
    permissions TEXT NOT NULL,
    reason TEXT NOT NULL,
    continuation_of_run_id TEXT REFERENCES runs,
    journal_id TEXT,
    created_at TEXT NOT NULL,
    closed_at TEXT,
    outcome TEXT
);
CREATE INDEX runs_by_session ON runs (session_id);
CREATE TRIGGER runs_are_immutable
BEFORE UPDATE OF id, session_id, workspace_id, workspace_identity, revision, environment_id, cwd, model,
    permissions, reason, continuation_of_run_id, journal_id, created_at ON runs
BEGIN
    SELECT RAISE(ABORT, 'a run is an immutable snapshot');
END;

-- The journal. `session_id` is empty for a person who acts outside any session, and `operation_id` is
-- null once a refusal has given the id back.
CREATE TABLE operations (
    id TEXT PRIMARY KEY,
    session_id TEXT NOT NULL,
    operation_id TEXT,
    name TEXT NOT NULL,
    caller TEXT NOT NULL,
    arguments_hash TEXT NOT NULL,
    arguments TEXT NOT NULL,
    run_id TEXT,
    state TEXT NOT NULL,
    stage TEXT NOT NULL,
    data TEXT NOT NULL,
    outcome TEXT,
    started_at TEXT NOT NULL,
    finished_at TEXT,
    UNIQUE (session_id, operation_id)
);
CREATE INDEX operations_unfinished ON operations (session_id) WHERE state = 'running';

CREATE TABLE approvals (
    id TEXT PRIMARY KEY,
    kind TEXT NOT NULL,
    session_id TEXT NOT NULL REFERENCES sessions,
    run_id TEXT NOT NULL REFERENCES runs,
    workspace_id TEXT NOT NULL,
    revision INTEGER NOT NULL,
    operation TEXT NOT NULL,
    arguments_hash TEXT NOT NULL,
    arguments TEXT NOT NULL,
    risk TEXT NOT NULL,
    summary TEXT NOT NULL,
    options TEXT NOT NULL,
    state TEXT NOT NULL,
    choice TEXT,
    used INTEGER NOT NULL DEFAULT 0,
    created_at TEXT NOT NULL,
    answered_at TEXT
);
CREATE INDEX approvals_by_session ON approvals (session_id, used);
CREATE INDEX approvals_pending ON approvals (created_at) WHERE state = 'pending';
