"""The formats of the queue-manager's database. Each entry leads from one to the next."""

from cobaltlike.component.store.migrations import split

_SUBMISSION = """
    user user_list queue name project nodes procs walltime_s image options attrs mode command args
    env path umask cwd outputdir inputfile outputpath errorpath logpath submithost notify submit_key
    immediate keepalive_s array array_index array_size array_limit after
"""
_STATUS = """
    id held_s user_hold admin_hold unmet score dep_frac state events runs run earlier requeues
    reruns unreaped overflowed deleted_by forced outcome ending exit_status
"""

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
    f"""
    CREATE TABLE scripts (key TEXT PRIMARY KEY, record TEXT NOT NULL);
    UPDATE jobs SET record = json_set(record, '$.deleted_by', json_extract(record, '$.user'))
    WHERE json_extract(record, '$.forced') AND json_extract(record, '$.deleted_by') IS NULL;
    {split("jobs", "submissions", _SUBMISSION, _STATUS)}
    """,
    """
    CREATE TABLE projects (key TEXT PRIMARY KEY, record TEXT NOT NULL);
    CREATE TABLE default_projects (key TEXT PRIMARY KEY, record TEXT NOT NULL);
    CREATE TABLE quotas (key TEXT PRIMARY KEY, record TEXT NOT NULL);
    CREATE TABLE charges (key TEXT PRIMARY KEY, record TEXT NOT NULL);
    CREATE TABLE user_reservations (key TEXT PRIMARY KEY, record TEXT NOT NULL);
    CREATE TABLE environments (key TEXT PRIMARY KEY, record TEXT NOT NULL);
    CREATE TABLE uses (key TEXT PRIMARY KEY, record TEXT NOT NULL) WITHOUT ROWID;
    CREATE TABLE run_nodes (key INTEGER PRIMARY KEY, record TEXT NOT NULL);
    CREATE TABLE hardware (key TEXT PRIMARY KEY, record TEXT NOT NULL);
    CREATE TABLE last_hardware (key TEXT PRIMARY KEY, record TEXT NOT NULL)
    """,
    "CREATE TABLE used_images (key TEXT PRIMARY KEY, record TEXT NOT NULL)",
)
