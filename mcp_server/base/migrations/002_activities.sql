-- While `state` is null the keeper's own record is the truth. It is copied here once the activity has ended.
CREATE TABLE activities (
    id TEXT PRIMARY KEY,
    kind TEXT NOT NULL,
    name TEXT NOT NULL,
    named INTEGER NOT NULL,
    command TEXT NOT NULL,
    command_hash TEXT NOT NULL,
    stop_command TEXT,
    project_id TEXT NOT NULL,
    owner_session_id TEXT NOT NULL REFERENCES sessions,
    worker_session_id TEXT REFERENCES sessions,
    task_id TEXT,
    workspace_id TEXT NOT NULL REFERENCES workspaces,
    cwd TEXT NOT NULL,
    run_id TEXT NOT NULL REFERENCES runs,
    binding_revision INTEGER NOT NULL,
    parent_activity_id TEXT,
    is_setup INTEGER NOT NULL,
    has_probe INTEGER NOT NULL,
    port INTEGER,
    probed_port INTEGER,
    boot TEXT NOT NULL,
    started_at TEXT NOT NULL,
    state TEXT,
    readiness TEXT,
    coverage TEXT,
    exit_code INTEGER,
    exit_signal TEXT,
    exit_reason TEXT,
    ended_at TEXT,
    log_end INTEGER NOT NULL DEFAULT 0,
    log_bytes INTEGER NOT NULL DEFAULT 0
);
CREATE INDEX activities_unfinished ON activities (project_id) WHERE state IS NULL;
CREATE INDEX activities_by_owner ON activities (owner_session_id);
CREATE INDEX activities_by_workspace ON activities (workspace_id, coverage);
CREATE INDEX activities_by_parent ON activities (parent_activity_id) WHERE parent_activity_id IS NOT NULL;
CREATE INDEX activities_with_logs ON activities (ended_at, log_bytes) WHERE log_bytes > 0;

CREATE TABLE activity_shares (
    session_id TEXT NOT NULL REFERENCES sessions,
    activity_id TEXT NOT NULL REFERENCES activities,
    PRIMARY KEY (session_id, activity_id)
);

CREATE TABLE ports (
    port INTEGER PRIMARY KEY,
    workspace_id TEXT NOT NULL REFERENCES workspaces,
    name TEXT NOT NULL,
    UNIQUE (workspace_id, name)
);
