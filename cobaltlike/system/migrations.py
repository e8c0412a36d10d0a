"""The formats of the system daemon's database. Each entry leads from one to the next."""

from cobaltlike.component.store.migrations import renamed, split

_GROUP_REQUEST = """
    key jobid user provider nodecount name image options executable args env cwd stdin stdout stderr
    log umask size walltime_s mode queue project attrs resid runid
"""
_GROUP_STATUS = """
    id task location grace_s phase events event_count replaced cleared doubted complaint signals
    starttime exit_status cause
"""
_NODE_FIELDS = {
    "order.ahead": "order.predeploy",
    "order.must_fall": "order.awaiting_reboot",
    "order.obstacle": "order.failure_kind",
    "order.errand": "order.user_action",
    "order": "deploy",
    "claim": "allocation",
    "turn": "revision",
    "strikes": "failure_count",
    "pristine": "unused",
    "unbuilt": "stale",
}
_BOOT_ENTRIES = """
    UPDATE nodes SET record = json_set(json_remove(record, '$.action'), '$.entry', json((
        SELECT CASE
            WHEN name GLOB 'build-?*' THEN json_object('image', substr(name, 7), 'stage', 'build')
            WHEN name GLOB 'boot-?*' THEN json_object('image', substr(name, 6), 'stage', 'boot')
            ELSE json_object('image', name)
        END FROM (SELECT json_extract(record, '$.action') AS name)
    ))) WHERE json_extract(record, '$.action') IS NOT NULL
"""
# A deploy that is under way gets the steps that it has left.
_DEPLOY_STEPS = """
    UPDATE nodes SET record = json_set(record, '$.deploy.steps', json(
        '[' || CASE json_extract(record, '$.phase')
            WHEN 'checking' THEN '"check",'
            WHEN 'cycling' THEN '"power-off","power-on",'
            WHEN 'powering' THEN '"power-on",'
            ELSE ''
        END
        || CASE WHEN json_extract(record, '$.entry.stage') = 'build' THEN '"build",' ELSE '' END
        || CASE WHEN json_extract(record, '$.phase') IN ('checking', 'preparing') THEN ''
            ELSE '"boot",' END
        || '"prologue"]'
    ))
    WHERE json_extract(record, '$.phase')
        IN ('checking', 'cycling', 'powering', 'building', 'booting', 'preparing')
"""
_POWER_QUARANTINES = """
    UPDATE nodes SET record = json_set(
        json_remove(record, '$.quarantine.of_power'), '$.quarantine.kind', 'power'
    ) WHERE json_extract(record, '$.quarantine.of_power')
"""

MIGRATIONS = (
    """
    CREATE TABLE counters (key TEXT PRIMARY KEY, record TEXT NOT NULL);
    CREATE TABLE ledger (key INTEGER PRIMARY KEY, record TEXT NOT NULL);
    CREATE TABLE nodes (key TEXT PRIMARY KEY, record TEXT NOT NULL);
    CREATE TABLE groups (key INTEGER PRIMARY KEY, record TEXT NOT NULL);
    CREATE TABLE reaped (key TEXT PRIMARY KEY, record TEXT NOT NULL);
    CREATE TABLE leases (key INTEGER PRIMARY KEY, record TEXT NOT NULL);
    CREATE TABLE images (key TEXT PRIMARY KEY, record TEXT NOT NULL);
    CREATE TABLE notices (key INTEGER PRIMARY KEY, record TEXT NOT NULL)
    """,
    ";".join(
        [
            "CREATE TABLE fingerprints (key TEXT PRIMARY KEY, record TEXT NOT NULL)",
            "CREATE TABLE inspections (key TEXT PRIMARY KEY, record TEXT NOT NULL)",
            "CREATE TABLE user_keys (key TEXT PRIMARY KEY, record TEXT NOT NULL)",
            split("groups", "group_requests", _GROUP_REQUEST, _GROUP_STATUS),
            *(renamed("nodes", old, new) for old, new in _NODE_FIELDS.items()),
            _BOOT_ENTRIES,
            _DEPLOY_STEPS,
            _POWER_QUARANTINES,
            "UPDATE leases SET record = replace(record, 'pilot.through', 'pilot.exec_wrapper')",
        ]
    ),
    "CREATE TABLE demand (key TEXT PRIMARY KEY, record TEXT NOT NULL)",
    "CREATE TABLE old_macs (key TEXT PRIMARY KEY, record TEXT NOT NULL)",
    """
    CREATE TABLE node_runs (key TEXT PRIMARY KEY, record TEXT NOT NULL);
    CREATE TABLE node_events (key TEXT PRIMARY KEY, record TEXT NOT NULL)
    """,
)
