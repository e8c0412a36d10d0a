"""The formats of the queue-manager's database. Each entry leads from one to the next."""

MIGRATIONS = (
    """
    CREATE TABLE counters (key TEXT PRIMARY KEY, record TEXT NOT NULL);
    CREATE TABLE ledger (key INTEGER PRIMARY KEY, record TEXT NOT NULL);
    CREATE TABLE mail (key INTEGER PRIMARY KEY, record TEXT NOT NULL);
    CREATE TABLE queues (key TEXT PRIMARY KEY, record TEXT NOT NULL);
    CREATE TABLE usage (key TEXT PRIMARY KEY, record TEXT NOT NULL);
    CREATE TABLE arrays (key TEXT PRIMARY KEY, record TEXT NOT NULL) WITHOUT ROWID;
    CREATE TABLE jobs (key INTEGER PRIMARY KEY, record TEXT NOT NULL);
    CREATE TABLE submit_keys (key TEXT PRIMARY KEY, record TEXT NOT NULL) WITHOUT ROWID;
    CREATE TABLE history (key INTEGER PRIMARY KEY, record TEXT NOT NULL);
    CREATE INDEX history_by_end ON history (json_extract(record, '$.ending.time'));
    CREATE INDEX history_by_queue ON history (
        coalesce(json_extract(record, '$.queue'), 'default'), json_extract(record, '$.ending.time')
    );
    CREATE INDEX history_by_user ON history (json_extract(record, '$.user'))
    """,
    """
    CREATE TABLE scripts (key TEXT PRIMARY KEY, record TEXT NOT NULL);
    UPDATE jobs SET record = json_set(record, '$.deleted_by', json_extract(record, '$.user'))
    WHERE json_extract(record, '$.forced') AND json_extract(record, '$.deleted_by') IS NULL
    """,
)
