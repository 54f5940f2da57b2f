-- Times are microseconds from 1970. For PostgreSQL, the types are translated.

CREATE TABLE jobs (
  id TEXT PRIMARY KEY,
  name TEXT NOT NULL,
  policy TEXT,
  status TEXT NOT NULL,
  started_at INTEGER NOT NULL,
  attempts INTEGER NOT NULL,
  -- Both are JSON. While the job runs, they are its state so far.
  progress TEXT,
  report TEXT NOT NULL,
  ended_at INTEGER,
  archived INTEGER NOT NULL,
  deleted INTEGER NOT NULL
) STRICT;
CREATE INDEX jobs_by_time ON jobs (started_at, id, archived, deleted);
CREATE INDEX jobs_by_end ON jobs (ended_at);
CREATE INDEX jobs_by_name ON jobs (name);
CREATE INDEX jobs_by_policy ON jobs (policy, started_at, id);
CREATE INDEX jobs_by_status ON jobs (status, started_at, id, archived, deleted);

CREATE TABLE audit (
  entry INTEGER PRIMARY KEY,
  at INTEGER NOT NULL,
  -- delete, or what became of the delete that it is `about`: committed, rolled_back or blanked.
  kind TEXT NOT NULL,
  about INTEGER,
  user_name TEXT,
  job TEXT,
  action TEXT,
  policy TEXT,
  source TEXT,
  table_name TEXT,
  root_count INTEGER,
  row_count INTEGER,
  -- These three can be blanked. The chain covers only their hash.
  salt BLOB,
  rule TEXT,
  root_keys BLOB,
  contents_hash BLOB,
  hash BLOB NOT NULL
) STRICT;
CREATE INDEX audit_by_subject ON audit (about) WHERE about IS NOT NULL;
CREATE INDEX audit_by_policy ON audit (policy) WHERE policy IS NOT NULL;

-- Where the chain ends, so that entries can't be cut off it unnoticed.
CREATE TABLE audit_head (entry INTEGER NOT NULL, hash BLOB NOT NULL) STRICT;
INSERT INTO audit_head VALUES (0, zeroblob(32));

-- The policy file, as JSON.
CREATE TABLE config (config TEXT NOT NULL) STRICT;
INSERT INTO config VALUES ('{}');

-- One for each enabled policy.
CREATE TABLE turns (policy TEXT PRIMARY KEY, schedule TEXT NOT NULL, since INTEGER NOT NULL, last_run INTEGER) STRICT;

-- What a job leaves for a later one, such as the files that have yet to be removed.
CREATE TABLE notes (number INTEGER PRIMARY KEY AUTOINCREMENT, topic TEXT NOT NULL, note BLOB NOT NULL) STRICT;
CREATE INDEX notes_by_topic ON notes (topic);

CREATE TABLE users (name TEXT PRIMARY KEY, role TEXT NOT NULL, password_hash TEXT) STRICT;

-- Sessions, tokens and sign-in links, each known only by its hash.
CREATE TABLE credentials (hash BLOB PRIMARY KEY, kind TEXT NOT NULL, user_name TEXT NOT NULL, expires_at INTEGER NOT NULL) STRICT;
