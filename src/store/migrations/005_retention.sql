-- The order in which segments were first indexed, which no machine's clock affects.
ALTER TABLE audit_segments ADD COLUMN arrival BIGINT NOT NULL DEFAULT 0;
CREATE INDEX audit_segments_by_arrival ON audit_segments (arrival);

-- The segments that `keep` has deleted, so that none is indexed or shipped again. They are named,
-- because a date would also refuse new records from a machine whose clock is behind. The dates in
-- audit_horizon still hold for the segments that were written before this step.
CREATE TABLE audit_expired (name TEXT PRIMARY KEY, number BIGINT NOT NULL);

-- One row: the last revision that was given to calls. It outlasts them, so that it never falls.
CREATE TABLE audit_revision (revision BIGINT NOT NULL);
INSERT INTO audit_revision SELECT COALESCE(MAX(revision), 0) FROM audit_calls;

-- When the user was added, which tells apart users of the same name. It is NULL for older records.
ALTER TABLE audit_calls ADD COLUMN user_added BIGINT;

-- The folder that the host was started in. It is NULL over HTTP, and for older records.
ALTER TABLE audit_calls ADD COLUMN project TEXT;

-- Like the other indexes of calls, these hold what every other filter and the statistics need.
CREATE INDEX audit_calls_by_client
    ON audit_calls (client, began, serial, tool, server, user_name, outcome, duration, project);
CREATE INDEX audit_calls_by_project
    ON audit_calls (project, began, serial, tool, server, user_name, outcome, duration, client)
    WHERE project IS NOT NULL;

-- At most one row: the time from which audit_usage has the totals by client and by project. The
-- calls that were indexed before this step are counted one by one, until the index is rebuilt.
CREATE TABLE audit_usage_start (began BIGINT NOT NULL);
INSERT INTO audit_usage_start SELECT began + 1 FROM audit_calls ORDER BY began DESC LIMIT 1;
