-- The revision of its session's binding that each named conversation (a client's chat) has acknowledged.
CREATE TABLE acknowledged_revisions (
    session_id TEXT NOT NULL REFERENCES sessions ON DELETE CASCADE,
    conversation TEXT NOT NULL,
    revision INTEGER NOT NULL,
    PRIMARY KEY (session_id, conversation)
);

-- What a named activity was started with, as a JSON object of salted hashes, to compare with a later start.
CREATE TABLE activity_options (
    activity_id TEXT PRIMARY KEY REFERENCES activities ON DELETE CASCADE,
    hashes TEXT NOT NULL
);
