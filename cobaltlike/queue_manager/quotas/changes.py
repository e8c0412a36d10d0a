"""Setting and showing the fields of a quota."""

from collections.abc import Callable
from typing import Any

from cobaltlike.faults import Code
from cobaltlike.model.quotas import MAX_PERIOD_S, Holder, Quota, quota_of
from cobaltlike.parsing import fields
from cobaltlike.parsing.queries import Spec
from cobaltlike.parsing.text import quoted
from cobaltlike.queue_manager.state import QueueManagerState

_DEFAULT = "default"


def _limit(reader: Callable[[Any], float]) -> fields.Reader:
    def read(value: Any) -> float | str | None:
        if value == _DEFAULT:
            return _DEFAULT
        if value is None or value == "none":
            return None
        if (most := reader(value)) < 0:
            raise ValueError(f"{quoted(value)} is less than 0")
        return most

    return read


def _period(value: Any) -> float | str:
    if value is None or value == _DEFAULT:
        return _DEFAULT
    if not 1 <= (period_s := fields.seconds(value)) <= MAX_PERIOD_S:
        raise ValueError(f"{quoted(value)} is not from a second to the limit of 366 days")
    return period_s


_READERS: fields.Readers = {
    "max_nodes": ("max_nodes", _limit(fields.integer)),
    "max_jobs": ("max_jobs", _limit(fields.integer)),
    "node_hours": ("node_hours", _limit(fields.number)),
    "period": ("period_s", _period),
    "max_preemptable_nodes": ("max_preemptable_nodes", _limit(fields.integer)),
}
QUOTA_KEYS = tuple(_READERS)


def set_quota(db: QueueManagerState, holder: Holder, spec: Spec) -> None:
    """A transaction. It takes the spec's QUOTA_KEYS, and ignores its other keys.

    Nil or "none" lifts a limit, and "default" forgets what was set.
    """
    old = db.quotas.get(holder.key, Quota())
    values = {field: getattr(old, field) for field in old.given}
    values |= fields.read(spec, _READERS, Code.GENERAL)
    forgotten = (_DEFAULT,) if holder.kind == "user" and holder.name != "*" else (_DEFAULT, None)
    if given := {field: value for field, value in values.items() if value not in forgotten}:
        db.quotas.put(holder.key, Quota(**given, given=tuple(sorted(given))))
    else:
        drop_quota(db, holder)


def drop_quota(db: QueueManagerState, holder: Holder) -> None:
    """A transaction. What the holder has used stays on record."""
    if holder.key in db.quotas:
        db.quotas.delete(holder.key)


def quota_fields(db: QueueManagerState, holder: Holder) -> Spec:
    """The quota in force, by QUOTA_KEYS. The period is in seconds."""
    quota = quota_of(db.quotas, holder)
    return {key: getattr(quota, field) for key, (field, _) in _READERS.items()}
