-- The text of the `.moorage.toml` that a person trusted. It counts only while `digest` is the one in
-- `trusted_settings`, which an older server may still change.
CREATE TABLE trusted_texts (
    project_id TEXT PRIMARY KEY REFERENCES projects,
    digest TEXT NOT NULL,
    -- The text itself is in a file: see workspaces/settings_texts.py.
    text_name TEXT NOT NULL
);

-- The commits that a worktree's branch was cut from, or took in by a sync. They are not its own work.
CREATE TABLE fork_points (
    workspace_id TEXT NOT NULL REFERENCES workspaces,
    -- The local name of the branch that had the commit. Empty if it was named by its id or by a tag,
    -- and `:delivered` once that branch has been landed or merged.
    source TEXT NOT NULL,
    commit_id TEXT NOT NULL,
    PRIMARY KEY (workspace_id, source, commit_id)
);

-- What a landing was asked under, as JSON. It shares the landing's id.
CREATE TABLE landing_terms (
    id TEXT PRIMARY KEY REFERENCES landings,
    terms TEXT NOT NULL,
    -- What its success will not have done, such as land a parent's commits.
    note TEXT,
    -- JSON: the commits under which it took nothing, as it was last put on top of its target.
    fork_points TEXT NOT NULL DEFAULT '[]'
);

CREATE INDEX landings_by_head ON landings (head);
CREATE INDEX landings_by_branch ON landings (project_id, branch);
CREATE INDEX worktrees_by_branch ON worktrees (branch);
