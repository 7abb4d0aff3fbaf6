CREATE TABLE vault (
    owner TEXT NOT NULL,
    kind TEXT NOT NULL,
    name TEXT NOT NULL,
    -- A nonce, then JSON under AES-256-GCM, bound to the three columns above.
    sealed BYTEA NOT NULL,
    -- Seconds since 1970.
    changed BIGINT NOT NULL,
    PRIMARY KEY (owner, kind, name)
);
