-- Times are seconds since 1970. A position is an entry's id as one number.

CREATE TABLE identity (id TEXT NOT NULL);
INSERT INTO identity VALUES (lower(hex(randomblob(16))));

CREATE TABLE documents (key TEXT PRIMARY KEY, version TEXT NOT NULL, expires REAL NOT NULL, body BLOB NOT NULL);

CREATE TABLE marks (key TEXT PRIMARY KEY, expires REAL NOT NULL) WITHOUT ROWID;
CREATE INDEX marks_by_expiry ON marks (expires);

CREATE TABLE commits (key TEXT PRIMARY KEY, expires REAL NOT NULL) WITHOUT ROWID;
CREATE INDEX commits_by_expiry ON commits (expires);

CREATE TABLE histories (key TEXT PRIMARY KEY, appended INTEGER NOT NULL, expires REAL NOT NULL) WITHOUT ROWID;
CREATE TABLE records (history TEXT NOT NULL, number INTEGER NOT NULL, body BLOB NOT NULL, PRIMARY KEY (history, number));
CREATE TRIGGER records_go_with_their_history AFTER DELETE ON histories
BEGIN
    DELETE FROM records WHERE history = old.key;
END;

CREATE TABLE timers (timer TEXT NOT NULL, key TEXT NOT NULL, due REAL NOT NULL, PRIMARY KEY (timer, key)) WITHOUT ROWID;
CREATE INDEX timers_by_due ON timers (timer, due);

CREATE TABLE leases (key TEXT PRIMARY KEY, holder TEXT NOT NULL, expires REAL NOT NULL) WITHOUT ROWID;

CREATE TABLE streams (stream TEXT PRIMARY KEY, position INTEGER NOT NULL) WITHOUT ROWID;
CREATE TABLE entries (stream TEXT NOT NULL, position INTEGER NOT NULL, fields BLOB NOT NULL, PRIMARY KEY (stream, position));
CREATE TABLE cursors (stream TEXT NOT NULL, group_name TEXT NOT NULL, position INTEGER NOT NULL, PRIMARY KEY (stream, group_name)) WITHOUT ROWID;
CREATE TABLE pending (
    stream TEXT NOT NULL,
    group_name TEXT NOT NULL,
    position INTEGER NOT NULL,
    touched REAL NOT NULL,
    PRIMARY KEY (stream, group_name, position)
) WITHOUT ROWID;
