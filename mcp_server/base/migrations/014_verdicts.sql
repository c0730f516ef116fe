-- What a landing's check showed, and whether it waits for a person. It shares the landing's id.
CREATE TABLE landing_verdicts (
    id TEXT PRIMARY KEY REFERENCES landings,
    -- The activity that works on it, and that one's session. After an approval it is not the first.
    worker_id TEXT NOT NULL,
    session_id TEXT NOT NULL,
    -- It is checked outside the queue, since it cannot land yet.
    is_aside INTEGER NOT NULL,
    -- Whoever asked may not land it without a person's approval, and none has been given.
    needs_person INTEGER NOT NULL,
    accepts_concerns INTEGER NOT NULL,
    -- JSON: its tests, cause and concerns.
    evidence TEXT,
    request_id TEXT,
    -- JSON: digests of what the latest request's concerns are about, and of what a person has approved.
    asked_facts TEXT,
    approved_facts TEXT
);
CREATE INDEX landing_verdicts_by_worker ON landing_verdicts (worker_id);

-- The commits that came of putting a branch's `head` on top of `onto`.
CREATE TABLE candidates (
    project_id TEXT NOT NULL REFERENCES projects,
    head TEXT NOT NULL,
    onto TEXT NOT NULL,
    -- A digest of all else that decides the commit: its tree, the strategy and the message.
    recipe TEXT NOT NULL,
    commit_id TEXT NOT NULL,
    made_at TEXT NOT NULL
);
CREATE INDEX candidates_by_head ON candidates (head);

-- Each time that a project's check judged a commit.
CREATE TABLE check_runs (
    project_id TEXT NOT NULL REFERENCES projects,
    commit_id TEXT NOT NULL,
    tree TEXT NOT NULL,
    -- Digests of what it ran under: the settings, the copied files and the inherited variables.
    settings TEXT NOT NULL,
    files TEXT NOT NULL,
    variables TEXT NOT NULL,
    -- What went wrong, and JSON of the paths that that is about. NULL if it passed.
    failure TEXT,
    paths TEXT,
    -- The activity whose report has its tests. Without one, perhaps why what was written is no report.
    report_id TEXT,
    why_no_report TEXT,
    -- 0 if another check may have swayed it, and so says nothing about the commit.
    counts INTEGER NOT NULL,
    ended_at TEXT NOT NULL
);
CREATE INDEX check_runs_by_tree ON check_runs (tree);
CREATE INDEX check_runs_by_commit ON check_runs (commit_id);

-- The tests that have both passed and failed on one commit.
CREATE TABLE flaky_tests (
    project_id TEXT NOT NULL REFERENCES projects,
    test TEXT NOT NULL,
    commit_id TEXT NOT NULL,
    PRIMARY KEY (project_id, test, commit_id)
);
