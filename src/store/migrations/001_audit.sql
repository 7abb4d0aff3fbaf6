-- The index of the audit journal. Times are in microseconds since 1970.

-- How far each segment has been read.
CREATE TABLE audit_segments (
    name TEXT PRIMARY KEY,
    bytes BIGINT NOT NULL,
    -- 1 once its writer has ended.
    closed BIGINT NOT NULL
);

-- The long columns come last, so that a scan of the others does not read them.
CREATE TABLE audit_calls (
    began BIGINT NOT NULL,
    serial BIGINT NOT NULL,
    -- When its latest round began.
    resumed BIGINT NOT NULL,
    -- The gateway that ran that round.
    writer BIGINT NOT NULL,
    -- When it got its outcome.
    settled BIGINT NOT NULL,
    outcome TEXT NOT NULL,
    duration BIGINT,
    user_name TEXT NOT NULL,
    server TEXT,
    -- NULL while only its end has been read.
    tool TEXT,
    client TEXT NOT NULL,
    profile TEXT,
    method TEXT NOT NULL,
    trace_id TEXT,
    bytes_in BIGINT NOT NULL,
    bytes_out BIGINT,
    -- The pass of the indexer that last changed the row, for those who follow the log.
    revision BIGINT NOT NULL,
    arguments TEXT,
    error TEXT,
    result TEXT,
    PRIMARY KEY (began, serial)
);

-- The calls that one of these finds lie all over. So each holds what other filters and statistics
-- need too, and neither reads a row.
CREATE INDEX audit_calls_by_outcome
    ON audit_calls (outcome, began, serial, tool, server, user_name, duration)
    WHERE outcome <> 'ok';
CREATE INDEX audit_calls_by_tool
    ON audit_calls (tool, began, serial, server, user_name, outcome, duration);
CREATE INDEX audit_calls_by_server
    ON audit_calls (server, began, serial, tool, user_name, outcome, duration);
CREATE INDEX audit_calls_by_user
    ON audit_calls (user_name, began, serial, tool, server, outcome, duration);

CREATE INDEX audit_calls_by_revision ON audit_calls (revision);

-- Every name in audit_calls.tool, to match patterns against.
CREATE TABLE audit_tools (name TEXT PRIMARY KEY);

-- Which runs of bytes the text of a block of records may have, and when their calls began.
CREATE TABLE audit_long_runs (
    number BIGINT PRIMARY KEY,
    since BIGINT NOT NULL,
    until BIGINT NOT NULL,
    records BIGINT NOT NULL,
    bloom BYTEA NOT NULL
);

CREATE TABLE audit_short_runs (
    number BIGINT PRIMARY KEY,
    since BIGINT NOT NULL,
    until BIGINT NOT NULL,
    records BIGINT NOT NULL,
    bloom BYTEA NOT NULL
);

-- The calls of each tool, server and user, summed up by day and by hour.
CREATE TABLE audit_usage (
    dimension TEXT NOT NULL,
    span BIGINT NOT NULL,
    began BIGINT NOT NULL,
    name TEXT NOT NULL,
    tally BYTEA NOT NULL,
    PRIMARY KEY (dimension, span, began, name)
);

CREATE TABLE audit_events (
    happened BIGINT NOT NULL,
    kind TEXT NOT NULL,
    user_name TEXT,
    detail TEXT NOT NULL
);

CREATE INDEX audit_events_by_time ON audit_events (happened);
