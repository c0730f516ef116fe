-- The tokens that a conversation may use in all. Without a row, it is the default.
CREATE TABLE conversation_budgets (
    id TEXT PRIMARY KEY REFERENCES conversations ON DELETE CASCADE,
    tokens INTEGER NOT NULL
);

-- The kind of a conversation's latest failure. It holds only while `reason` is still the conversation's own,
-- since a worker of an older release changes that without looking here.
CREATE TABLE conversation_failures (
    id TEXT PRIMARY KEY REFERENCES conversations ON DELETE CASCADE,
    failure TEXT,
    reason TEXT
);

-- A person has allowed this agent `medium`, and its driver has yet to begin the run that has those rights.
CREATE TABLE conversation_allowances (
    id TEXT PRIMARY KEY REFERENCES conversations ON DELETE CASCADE
);
