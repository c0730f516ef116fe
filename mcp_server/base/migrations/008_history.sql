-- What is known of an activity beyond its row: the commit that it began at, and how its command itself ended.
CREATE TABLE activity_details (
    id TEXT PRIMARY KEY REFERENCES activities ON DELETE CASCADE,
    head TEXT,
    branch TEXT,
    dirty INTEGER,
    -- JSON, as `commandExit`. It is written when the activity ends.
    command_exit TEXT,
    -- Its name in config.toml. NULL is this machine.
    environment TEXT
);
CREATE INDEX activities_by_name ON activities (name);
CREATE INDEX activities_by_project ON activities (project_id);
CREATE INDEX activities_by_project_and_name ON activities (project_id, name);
CREATE INDEX activities_by_owner_and_name ON activities (owner_session_id, name);
CREATE INDEX activities_by_worker ON activities (worker_session_id) WHERE worker_session_id IS NOT NULL;
CREATE INDEX activities_by_start ON activities (started_at);

-- The sessions that a person has let read every run of their project.
CREATE TABLE project_readers (session_id TEXT PRIMARY KEY REFERENCES sessions ON DELETE CASCADE);

-- Worktrees made for one job. What they hold never blocks their cleanup.
CREATE TABLE ephemeral_worktrees (id TEXT PRIMARY KEY REFERENCES workspaces);
