-- The Docker Compose project of each worktree. One that is older than this table may have containers and volumes
-- under a name that Compose chose, and has NULL until it has been settled whether it keeps that name.
CREATE TABLE compose_projects (
    id TEXT PRIMARY KEY REFERENCES workspaces ON DELETE CASCADE,
    is_older INTEGER NOT NULL,
    name TEXT
);
INSERT INTO compose_projects (id, is_older)
SELECT id, 1 FROM workspaces WHERE source = 'git-worktree' AND id NOT IN (SELECT id FROM ephemeral_worktrees);

CREATE INDEX activities_failed_or_timed_out ON activities (ended_at) WHERE state = 'failed' OR exit_reason = 'timeout';
