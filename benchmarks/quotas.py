"""What quotas cost a scheduling pass over a long queue."""

import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from statistics import median

from benchmarks.figures import Row, seconds
from benchmarks.planning import NOW, USERS, busy_state, one_pass
from cobaltlike.model.quotas import EVERY_USER, Charge, Charges, Quota

#: Each of the 20 users has about 490 nodes, for a day.
_QUOTAS = {
    "far from their quotas": Quota(max_nodes=5000, node_hours=1e6),
    "near their nodes": Quota(max_nodes=500),
    "near their node hours": Quota(node_hours=12_500),
}


def quotas() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder:
        db = busy_state(Path(folder), 10_000, 100_000)
        charges = Charges(tuple(Charge(NOW - 3600 * hours, 5) for hours in range(128)))
        db.charges |= {f"user {user}": charges for user in USERS}

        def pass_ms(quota: Quota | None) -> float:
            db.quotas.clear()
            db.quotas |= {EVERY_USER.key: quota} if quota else {}
            assert one_pass(db), "a pass that starts nothing has too easy a time"
            return 1000 * seconds(partial(one_pass, db))

        for users, quota in _QUOTAS.items():
            times = zip(*((pass_ms(quota), pass_ms(None)) for _ in range(7)), strict=True)
            limited, plain = map(median, times)
            yield Row(f"A pass with users {users}, against none", "ms", limited, plain, at_most=2)
