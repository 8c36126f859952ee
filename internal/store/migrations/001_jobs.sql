-- +goose Up
CREATE TABLE jobs (
    id           INTEGER PRIMARY KEY AUTOINCREMENT,
    name         TEXT    NOT NULL,
    spec         TEXT    NOT NULL, -- JSON
    state        TEXT    NOT NULL,
    failure      TEXT    NOT NULL,
    step         INTEGER NOT NULL,
    steps        INTEGER NOT NULL,
    saved_step   INTEGER NOT NULL,
    loss         REAL,
    live         TEXT    NOT NULL, -- JSON
    learned      TEXT    NOT NULL  -- JSON
) STRICT;

CREATE INDEX jobs_by_name ON jobs (name);

CREATE TABLE generations (
    job_id INTEGER NOT NULL REFERENCES jobs (id),
    number INTEGER NOT NULL,
    gpu    TEXT    NOT NULL,
    gpus   INTEGER NOT NULL,
    plan   TEXT    NOT NULL,
    reason TEXT    NOT NULL, -- JSON
    PRIMARY KEY (job_id, number)
) STRICT;
