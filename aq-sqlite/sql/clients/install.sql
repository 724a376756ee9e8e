CREATE TABLE IF NOT EXISTS aq_client (
    id         INTEGER PRIMARY KEY,
    lapses_at  INTEGER NOT NULL,
    renewed_at INTEGER NOT NULL,
    roster     TEXT
)
