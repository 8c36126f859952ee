-- +goose Up
CREATE TABLE jobs (
    id      INTEGER PRIMARY KEY AUTOINCREMENT,
    name    TEXT NOT NULL,
    owner   TEXT NOT NULL,
    queue   TEXT NOT NULL,
    key     TEXT,          -- a retried submission repeats it
    state   TEXT NOT NULL,
    ended_s REAL,
    record  TEXT NOT NULL, -- JSON
    spec    TEXT NOT NULL  -- JSON
) STRICT;

CREATE INDEX jobs_by_name ON jobs (name);
CREATE INDEX jobs_by_end ON jobs (ended_s);
CREATE UNIQUE INDEX jobs_by_key ON jobs (owner, key) WHERE key IS NOT NULL;

CREATE TABLE generations (
    job_id     INTEGER NOT NULL REFERENCES jobs (id) ON DELETE CASCADE,
    number     INTEGER NOT NULL,
    ended      INTEGER NOT NULL,
    generation TEXT    NOT NULL, -- JSON
    PRIMARY KEY (job_id, number)
) STRICT, WITHOUT ROWID;

CREATE TABLE samples (
    job_id     INTEGER NOT NULL REFERENCES jobs (id) ON DELETE CASCADE,
    time_s     REAL    NOT NULL,
    generation INTEGER NOT NULL,
    step       INTEGER NOT NULL,
    step_s     REAL    NOT NULL,
    loss       REAL,
    PRIMARY KEY (job_id, time_s)
) STRICT, WITHOUT ROWID;

-- Nodes that are out of use.
CREATE TABLE nodes (
    name    TEXT PRIMARY KEY,
    note    TEXT NOT NULL,
    until_s REAL NOT NULL -- 0 for a drain
) STRICT;

CREATE TABLE tokens (
    hash      BLOB PRIMARY KEY, -- SHA-256
    user      TEXT    NOT NULL,
    admin     INTEGER NOT NULL,
    read_only INTEGER NOT NULL,
    created_s REAL    NOT NULL,
    expires_s REAL    NOT NULL  -- 0 for never
) STRICT;

-- The key that workers' tokens are signed with.
CREATE TABLE signing (key BLOB NOT NULL) STRICT;
