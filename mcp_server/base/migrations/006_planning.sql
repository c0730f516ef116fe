-- What planning knows of a project, keyed by the host's id for it. `home_id` is the host project whose
-- folder it uses: usually itself, another if it was bound to a folder that the host knew already, or none.
-- `folder` is its place inside that one: empty, unless it is a package of a monorepo.
CREATE TABLE plans (
    id TEXT PRIMARY KEY REFERENCES projects,
    home_id TEXT REFERENCES projects,
    folder TEXT NOT NULL DEFAULT '',
    origin_id TEXT,
    description TEXT NOT NULL DEFAULT '',
    described_by TEXT,
    stack TEXT NOT NULL DEFAULT '[]',
    stage TEXT NOT NULL DEFAULT 'planning',
    lifecycle TEXT NOT NULL DEFAULT 'active',
    UNIQUE (home_id, folder)
);

-- The host keeps a purged project's history, so this keeps it from showing up again as a new one.
CREATE TABLE purged_projects (id TEXT PRIMARY KEY, purged_at TEXT NOT NULL);

CREATE TABLE tasks (
    id TEXT PRIMARY KEY,
    project_id TEXT NOT NULL REFERENCES projects,
    title TEXT NOT NULL,
    description TEXT NOT NULL DEFAULT '',
    acceptance TEXT NOT NULL DEFAULT '',
    priority INTEGER NOT NULL DEFAULT 2,
    status TEXT NOT NULL DEFAULT 'todo',
    blocked_from TEXT,
    version INTEGER NOT NULL DEFAULT 1,
    review_rounds INTEGER NOT NULL DEFAULT 0,
    session_id TEXT REFERENCES sessions,
    archived INTEGER NOT NULL DEFAULT 0,
    deleted INTEGER NOT NULL DEFAULT 0,
    created_at TEXT NOT NULL,
    updated_at TEXT NOT NULL
);
CREATE INDEX tasks_by_project ON tasks (project_id, priority);

CREATE TABLE task_moves (
    task_id TEXT NOT NULL REFERENCES tasks ON DELETE CASCADE,
    version INTEGER NOT NULL,
    from_status TEXT NOT NULL,
    to_status TEXT NOT NULL,
    actor TEXT NOT NULL,
    note TEXT,
    at TEXT NOT NULL,
    PRIMARY KEY (task_id, version)
);

-- Every project, planned or merely met by a session.
CREATE VIEW project_plans AS
SELECT plans.*, name, created_at, 1 AS planned, 0 AS purged FROM plans JOIN projects USING (id)
UNION ALL
SELECT id, id, '', NULL, '', NULL, '[]', 'planning', 'active', name, created_at, 0,
    EXISTS (
        SELECT 1 FROM purged_projects AS gone WHERE gone.id = projects.id
        AND NOT EXISTS (SELECT 1 FROM tasks WHERE project_id = gone.id)
        AND NOT EXISTS (
            SELECT 1 FROM sessions WHERE project_id = gone.id AND kind = 'client' AND created_at > purged_at
        )
    )
FROM projects
WHERE location IS NOT NULL
    AND NOT EXISTS (SELECT 1 FROM plans WHERE plans.id = projects.id)
    AND NOT EXISTS (SELECT 1 FROM plans WHERE home_id = projects.id AND folder = '');

-- `project_id` is where the idea was noted; none for a person's own.
CREATE TABLE ideas (
    id TEXT PRIMARY KEY,
    project_id TEXT,
    title TEXT NOT NULL,
    description TEXT NOT NULL DEFAULT '',
    tags TEXT NOT NULL DEFAULT '[]',
    priority INTEGER NOT NULL DEFAULT 2,
    dismissed INTEGER NOT NULL DEFAULT 0,
    assessment TEXT,
    promoted_to TEXT,
    created_at TEXT NOT NULL
);
CREATE INDEX ideas_by_project ON ideas (project_id);

-- `session_id` and `activity_id` are those of the latest worker. `definition` is the whole graph, with
-- its secrets masked, and `masked_nodes` lists the scripts that lost one.
CREATE TABLE executions (
    id TEXT PRIMARY KEY,
    project_id TEXT NOT NULL REFERENCES projects,
    task_id TEXT REFERENCES tasks,
    task_version INTEGER,
    name TEXT NOT NULL,
    template TEXT,
    definition TEXT NOT NULL,
    masked_nodes TEXT NOT NULL,
    state TEXT NOT NULL,
    workspace_id TEXT NOT NULL REFERENCES workspaces,
    session_id TEXT NOT NULL REFERENCES sessions,
    activity_id TEXT NOT NULL,
    error TEXT,
    task_outcome TEXT,
    started_at TEXT NOT NULL,
    finished_at TEXT
);
CREATE INDEX executions_by_project ON executions (project_id);
CREATE INDEX executions_by_task ON executions (task_id);

-- One row for each attempt at a node. A node with no row has not begun.
CREATE TABLE node_runs (
    execution_id TEXT NOT NULL REFERENCES executions ON DELETE CASCADE,
    id TEXT NOT NULL,
    attempt INTEGER NOT NULL,
    record TEXT NOT NULL,
    PRIMARY KEY (execution_id, id, attempt)
);
