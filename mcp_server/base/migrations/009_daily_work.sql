-- A landing shares its id with the activity that works on it. While `state` is queued or checking, it is true
-- only if that activity lives.
CREATE TABLE landings (
    id TEXT PRIMARY KEY,
    project_id TEXT NOT NULL REFERENCES projects,
    workspace_id TEXT NOT NULL REFERENCES workspaces,
    -- What was asked: the commit to land, and the local branch to land it on.
    branch TEXT NOT NULL,
    head TEXT NOT NULL,
    tree TEXT NOT NULL,
    target TEXT NOT NULL,
    strategy TEXT NOT NULL,
    message TEXT,
    check_only INTEGER NOT NULL,
    push INTEGER NOT NULL,
    -- For a push that a person approved: where the target was when its outgoing commits were listed.
    approved_tip TEXT,
    state TEXT NOT NULL,
    -- JSON: the title and id of each activity that ran for it, such as the check.
    steps TEXT NOT NULL DEFAULT '[]',
    -- The commit that it was put on top of, and the commit that that gave.
    onto TEXT,
    commit_id TEXT,
    -- JSON, while the target is being moved: from which commit, to which, and in which checkout.
    publishing TEXT,
    paths TEXT NOT NULL DEFAULT '[]',
    reason TEXT,
    -- passed or failed, once the project's check has run on it.
    verdict TEXT,
    pushed INTEGER,
    created_at TEXT NOT NULL
);
CREATE INDEX landings_by_workspace ON landings (workspace_id);
CREATE INDEX landings_by_project ON landings (project_id, state);

CREATE TABLE workspace_notes (
    id TEXT PRIMARY KEY REFERENCES workspaces,
    text TEXT NOT NULL,
    at TEXT NOT NULL,
    author TEXT NOT NULL
);

-- What a person wrote on a line of a diff. No operation of an agent writes here.
CREATE TABLE review_comments (
    id TEXT PRIMARY KEY,
    workspace_id TEXT NOT NULL REFERENCES workspaces,
    path TEXT NOT NULL,
    line INTEGER NOT NULL,
    text TEXT NOT NULL,
    at TEXT NOT NULL,
    -- The session that was given it.
    delivered_to TEXT
);
CREATE INDEX review_comments_by_workspace ON review_comments (workspace_id);

-- The rows of `ports` that belong to a workspace's services.
CREATE TABLE service_ports (
    port INTEGER PRIMARY KEY REFERENCES ports ON DELETE CASCADE
);

CREATE TABLE task_dependencies (
    task_id TEXT NOT NULL REFERENCES tasks ON DELETE CASCADE,
    depends_on TEXT NOT NULL REFERENCES tasks ON DELETE CASCADE,
    PRIMARY KEY (task_id, depends_on)
);

CREATE INDEX knowledge_conventions ON knowledge (source_project) WHERE status = 'published' AND kind = 'convention';

-- What came with a queued message besides its text, as JSON: images, a model, a skill's instructions.
CREATE TABLE queued_message_extras (
    id TEXT PRIMARY KEY REFERENCES conversation_queue ON DELETE CASCADE,
    extras TEXT NOT NULL
);

CREATE INDEX activities_failed ON activities (ended_at) WHERE state = 'failed';
CREATE INDEX approvals_by_call ON approvals (arguments_hash);
CREATE INDEX knowledge_revisions ON knowledge (replaces) WHERE replaces IS NOT NULL;
