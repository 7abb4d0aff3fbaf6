-- Each version of a pinned server's tools that a gateway has seen.
CREATE TABLE pins (
    server TEXT NOT NULL,
    digest TEXT NOT NULL,
    -- JSON, with its keys in order.
    definition TEXT NOT NULL,
    -- Microseconds since 1970.
    seen BIGINT NOT NULL,
    approved BIGINT,
    PRIMARY KEY (server, digest)
);
