-- A task's way to its target under `do`. It shares the task's id.
CREATE TABLE task_runs (
    id TEXT PRIMARY KEY REFERENCES tasks ON DELETE CASCADE,
    -- The project whose worktrees it uses.
    home_id TEXT NOT NULL REFERENCES projects,
    -- The session whose rights it has.
    session_id TEXT NOT NULL REFERENCES sessions,
    -- The activity of the worker that has it, or last had it. No other may write this row.
    worker_id TEXT NOT NULL,
    -- That worker has left it, since all its tasks wait for a person. News starts another.
    is_parked INTEGER NOT NULL DEFAULT 0,
    -- The task's version as the run last left it. Another one means that somebody else has moved the task.
    task_version INTEGER NOT NULL,
    stage TEXT NOT NULL,
    -- JSON, both: see planning/tasks/run_records.py.
    options TEXT NOT NULL,
    progress TEXT NOT NULL
);
CREATE INDEX task_runs_by_worker ON task_runs (worker_id);
CREATE INDEX task_runs_by_stage ON task_runs (home_id, stage);
