-- Whether a denial was given as Send back, which returns a held landing with the person's comments.
ALTER TABLE approvals ADD COLUMN is_sent_back INTEGER NOT NULL DEFAULT 0;
