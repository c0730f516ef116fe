-- The line that a review comment is about, by which the comment is placed after the file has changed.
CREATE TABLE commented_lines (
    id TEXT PRIMARY KEY REFERENCES review_comments ON DELETE CASCADE,
    code TEXT NOT NULL,
    is_removed INTEGER NOT NULL
);
