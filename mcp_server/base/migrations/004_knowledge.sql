-- `fingerprint` follows edits, and is equal for texts that differ only in form. `intake_digest` is of the entry
-- as it arrived, and `origin` is the file or section that it came from, so that a second import knows it.
CREATE TABLE knowledge (
    seq INTEGER PRIMARY KEY AUTOINCREMENT,
    id TEXT NOT NULL UNIQUE,
    status TEXT NOT NULL,
    kind TEXT NOT NULL,
    confidence TEXT NOT NULL,
    verified INTEGER NOT NULL DEFAULT 0,
    reuse_count INTEGER NOT NULL DEFAULT 0,
    created_at TEXT NOT NULL,
    updated_at TEXT NOT NULL,
    published_at TEXT,
    last_used_at TEXT,
    duplicate_of TEXT,
    replaces TEXT,
    fingerprint TEXT NOT NULL,
    intake_digest TEXT NOT NULL,
    origin TEXT,
    source_project TEXT,
    source_project_name TEXT,
    source_session_id TEXT,
    title TEXT NOT NULL,
    tags TEXT NOT NULL,
    source_ref TEXT,
    reasoning TEXT,
    content TEXT NOT NULL
);
CREATE INDEX knowledge_by_status ON knowledge (status);
CREATE INDEX knowledge_by_fingerprint ON knowledge (fingerprint);
CREATE INDEX knowledge_by_digest ON knowledge (intake_digest);
CREATE INDEX knowledge_by_origin ON knowledge (origin) WHERE origin IS NOT NULL;
CREATE INDEX knowledge_used ON knowledge (seq) WHERE reuse_count > 0;
CREATE INDEX knowledge_pitfalls ON knowledge (seq) WHERE status = 'published' AND kind = 'pitfall';

CREATE TABLE knowledge_events (
    seq INTEGER PRIMARY KEY,
    entry_id TEXT NOT NULL REFERENCES knowledge (id) ON DELETE CASCADE,
    type TEXT NOT NULL,
    at TEXT NOT NULL,
    actor TEXT NOT NULL,
    session_id TEXT,
    activity_id TEXT,
    detail TEXT
);
CREATE INDEX knowledge_events_by_entry ON knowledge_events (entry_id, type);
CREATE UNIQUE INDEX knowledge_events_by_activity ON knowledge_events (activity_id, entry_id)
WHERE activity_id IS NOT NULL;
CREATE TRIGGER knowledge_events_are_not_edited BEFORE UPDATE ON knowledge_events
BEGIN
    SELECT RAISE(ABORT, 'the timeline is append-only');
END;
CREATE TRIGGER knowledge_events_outlast_all_but_erasure BEFORE DELETE ON knowledge_events
WHEN EXISTS (SELECT 1 FROM knowledge WHERE id = OLD.entry_id)
BEGIN
    SELECT RAISE(ABORT, 'the timeline is append-only');
END;

-- Both hold terms that knowledge/terms.py has already made, under the entry's `seq`. Drafts have an index of
-- their own, for finding duplicates, so that they have no effect on a search.
CREATE VIRTUAL TABLE knowledge_published USING fts5(head, body, facets, tokenize = "ascii tokenchars '._+#'");
CREATE VIRTUAL TABLE knowledge_drafts USING fts5(head, body, facets, tokenize = "ascii tokenchars '._+#'");

CREATE TABLE knowledge_totals (id TEXT PRIMARY KEY, entries INTEGER NOT NULL, length INTEGER NOT NULL);
INSERT INTO knowledge_totals VALUES ('knowledge_published', 0, 0), ('knowledge_drafts', 0, 0);

-- Unit vectors of published entries, as little-endian float32. `serial` never repeats, so that a process can
-- tell whether they have changed since it loaded them.
CREATE TABLE knowledge_vectors (
    serial INTEGER PRIMARY KEY AUTOINCREMENT,
    seq INTEGER NOT NULL UNIQUE REFERENCES knowledge ON DELETE CASCADE,
    model TEXT NOT NULL,
    vector BLOB NOT NULL
);
CREATE INDEX knowledge_vectors_by_model ON knowledge_vectors (model);
