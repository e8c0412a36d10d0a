"""The formats of the system daemon's database. Each entry leads from one to the next."""

from cobaltlike.component.store.migrations import renamed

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
            renamed("nodes", "order.must_fall", "order.awaiting_reboot"),
            renamed("nodes", "order.obstacle", "order.failure_kind"),
            renamed("nodes", "order.errand", "order.user_action"),
            renamed("nodes", "order", "deploy"),
            renamed("nodes", "claim", "allocation"),
            renamed("nodes", "turn", "revision"),
            renamed("nodes", "strikes", "failure_count"),
            renamed("nodes", "pristine", "unused"),
            renamed("nodes", "unbuilt", "stale"),
            """
            UPDATE nodes SET record = json_set(
                json_remove(record, '$.quarantine.of_power'), '$.quarantine.kind', 'power'
            ) WHERE json_extract(record, '$.quarantine.of_power')
            """,
            "UPDATE leases SET record = replace(record, 'pilot.through', 'pilot.exec_wrapper')",
        ]
    ),
)
