"""Reads the state that a restore replaces, for what admins have decided since the backup."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from cobaltlike.admin import databases
from cobaltlike.admin.account import Account
from cobaltlike.component.store import integrity
from cobaltlike.faults import Fault
from cobaltlike.locator.state import Token
from cobaltlike.model.jobs import Queue
from cobaltlike.model.nodes import Node
from cobaltlike.model.projects import Project
from cobaltlike.model.quotas import Charges, Quota
from cobaltlike.model.reservations import Reservation

#: The counter that holds a backup's time, in a database that was restored from that backup alone.
REWOUND_TO = "rewound_to_ms"

#: The queue-manager's tables that say who may use how much, and what they have used of that.
SHARING_TABLES: dict[str, type[Any]] = {
    "projects": Project,
    "default_projects": str,
    "quotas": Quota,
    "charges": Charges,
    "user_reservations": Reservation,
}


@dataclass(frozen=True)
class SchedulerTables:
    """The scheduler's tables."""

    reservations: dict[str, Reservation]
    own_queues: dict[str, bool]
    switches: dict[str, bool]
    counters: dict[str, int]


@dataclass(frozen=True)
class Sharing:
    """The SHARING_TABLES, by name, and their database's REWOUND_TO."""

    tables: dict[str, dict[str, Any]]
    rewound_to: int


@dataclass
class ReplacedState:
    """What could be read of the state that a restore replaces.

    A field is None if it is not known. For the nodes and the schedule, `gaps` then says why.
    """

    nodes: dict[str, Node] | None = None
    schedule: SchedulerTables | None = None
    sharing: Sharing | None = None
    queues: dict[str, Queue] = field(default_factory=dict)
    tokens: dict[str, Token] = field(default_factory=dict)
    counters: dict[str, int] = field(default_factory=dict)  # Of jobs, groups and the like.
    gaps: list[str] = field(default_factory=list)


def read(state: Path, account: Account, backup: Path, taken: float) -> ReplacedState:
    """`backup` is the folder with the databases of the backup, which was made at `taken`."""
    found = ReplacedState()
    system = state / "system.db"
    scheduler = state / "scheduler.db"
    manager = state / "queue-manager.db"
    then = {path: _counters(backup / path.name) for path in (system, scheduler, manager)}
    with account.acting():
        for path in (manager, system):
            with suppress(Fault):
                found.counters |= _counters(path)
        with suppress(Fault):
            found.queues = databases.records(manager, "queues", Queue)
        with suppress(Fault):
            _require_successor(manager, then[manager], "job", taken)
            found.sharing = _sharing(manager) if found.queues else None
        with suppress(Fault):
            tokens = state / databases.TOKENS
            require_sound(tokens)
            found.tokens = databases.records(tokens, "tokens", Token)
        with _noting(found.gaps):
            _require_successor(system, then[system], "group", taken)
            found.nodes = _nodes(system)
        with _noting(found.gaps):
            _require_successor(scheduler, then[scheduler], "res_id", taken)
            found.schedule = _schedule(scheduler)
    return found


def require_sound(path: Path) -> None:
    """SQLite can read a damaged file without complaint, and leave out its latest changes."""
    if not path.exists():
        raise Fault(f"there is no {path}")
    try:
        integrity.examine(path)
    except integrity.Damaged:
        raise Fault(f"{path} is damaged") from None
    databases.verify(path)


def _require_successor(path: Path, then: dict[str, int], last_id: str, taken: float) -> None:
    """Refuse a database that was begun anew, or that comes from an earlier backup."""
    require_sound(path)
    now = _counters(path)
    rewound_to = now.get(REWOUND_TO, 0)
    is_from_earlier = rewound_to != then.get(REWOUND_TO, 0) and rewound_to < in_ms(taken)
    if is_from_earlier or now.get(last_id, 0) < then.get(last_id, 0):
        raise Fault(f"{path} does not continue this backup")


def in_ms(time: float) -> int:
    return int(1000 * time)


def _nodes(path: Path) -> dict[str, Node]:
    if not (nodes := databases.records(path, "nodes", Node)):
        raise Fault(f"{path} has no nodes")
    return nodes


def _schedule(path: Path) -> SchedulerTables:
    return SchedulerTables(
        databases.records(path, "reservations", Reservation),
        databases.records(path, "own_queues", bool),
        databases.records(path, "switches", bool),
        _counters(path),
    )


def _sharing(path: Path) -> Sharing:
    tables = {name: databases.records(path, name, kind) for name, kind in SHARING_TABLES.items()}
    return Sharing(tables, _counters(path).get(REWOUND_TO, 0))


def _counters(path: Path) -> dict[str, int]:
    return databases.records(path, "counters", int)


@contextmanager
def _noting(gaps: list[str]) -> Iterator[None]:
    try:
        yield
    except Fault as fault:
        gaps.append(str(fault))
