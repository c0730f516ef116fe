-- A stretch of a report's tests, sorted by id, each with its result. Reports share the stretches that are alike.
CREATE TABLE test_stretches (
    number INTEGER PRIMARY KEY,
    project_id TEXT NOT NULL REFERENCES projects,
    digest TEXT NOT NULL,
    first_test TEXT NOT NULL,
    last_test TEXT NOT NULL,
    -- How many reports have it. It is deleted with the last.
    uses INTEGER NOT NULL DEFAULT 0,
    -- Compressed JSON: each test's result, by its id.
    results BLOB NOT NULL,
    UNIQUE (project_id, digest)
);

-- What an activity's report said. It shares the activity's id.
CREATE TABLE test_reports (
    id TEXT PRIMARY KEY REFERENCES activities ON DELETE CASCADE,
    project_id TEXT NOT NULL REFERENCES projects,
    -- JSON: the counts and the first failures, as a caller is shown them.
    summary TEXT NOT NULL,
    -- JSON: the numbers of its stretches.
    stretches TEXT NOT NULL,
    -- Compressed JSON: the first failures' messages, and the entries that stand for files which could not be loaded.
    details BLOB NOT NULL
);
CREATE INDEX test_reports_by_project ON test_reports (project_id);

-- Why the files that an activity wrote were no report.
CREATE TABLE test_report_problems (
    id TEXT PRIMARY KEY REFERENCES activities ON DELETE CASCADE,
    problem TEXT NOT NULL
);

-- For finding a commit's other runs.
CREATE INDEX activity_details_by_clean_head ON activity_details (head) WHERE dirty = 0;
