-- Where Claude Code or Codex keeps its own copy of a hosted agent's conversation, so that it can be erased.
CREATE TABLE runner_transcripts (
    session_id TEXT NOT NULL REFERENCES conversations ON DELETE CASCADE,
    folder TEXT NOT NULL,
    transcript_id TEXT NOT NULL,
    PRIMARY KEY (session_id, folder, transcript_id)
);
