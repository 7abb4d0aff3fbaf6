-- Only replicas use these.

-- One row, by which a replica can tell that it has the key of the others.
CREATE TABLE master_key (mark BYTEA NOT NULL);

-- Each replica's journal, in the runs of whole lines in which it was indexed.
CREATE TABLE audit_journal (
    segment TEXT NOT NULL,
    -- Its offset in the segment.
    start BIGINT NOT NULL,
    lines BYTEA NOT NULL,
    PRIMARY KEY (segment, start)
);

-- The times before which `keep` has deleted the log, so that no replica ships that again.
CREATE TABLE audit_horizon (forgotten BIGINT NOT NULL);
