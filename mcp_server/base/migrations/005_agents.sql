-- One for each hosted agent's session. `activity_id` is its latest worker; a controller's roles have none.
CREATE TABLE conversations (
    id TEXT PRIMARY KEY REFERENCES sessions,
    brief TEXT NOT NULL,
    activity_id TEXT,
    state TEXT NOT NULL,
    reason TEXT,
    wants_title INTEGER NOT NULL DEFAULT 0,
    extracted_through INTEGER NOT NULL DEFAULT 0
);

-- The transcript. Rows are only ever added. Images have a column to themselves, so that reading can leave them out.
CREATE TABLE conversation_messages (
    id INTEGER PRIMARY KEY,
    session_id TEXT NOT NULL REFERENCES conversations,
    input_tokens INTEGER NOT NULL,
    output_tokens INTEGER NOT NULL,
    cache_read_tokens INTEGER NOT NULL,
    cache_write_tokens INTEGER NOT NULL,
    body TEXT NOT NULL,
    images TEXT NOT NULL
);
CREATE INDEX conversation_messages_by_session ON conversation_messages (session_id);

-- Being blocked is not stored: it follows from comparing `revision` with the session's, so no switch can miss it.
CREATE TABLE conversation_queue (
    id TEXT PRIMARY KEY,
    session_id TEXT NOT NULL REFERENCES conversations,
    message TEXT NOT NULL,
    state TEXT NOT NULL,
    workspace_id TEXT NOT NULL,
    revision INTEGER NOT NULL,
    sender_session_id TEXT,
    created_at TEXT NOT NULL
);
CREATE INDEX conversation_queue_by_session ON conversation_queue (session_id, state);
