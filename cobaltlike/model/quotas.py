"""Quotas of users and projects, which hold over all queues."""

from collections.abc import Mapping
from typing import Literal, NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from cobaltlike.parsing.durations import as_words
from cobaltlike.parsing.text import counted

MAX_PERIOD_S = 366 * 86400


class Holder(NamedTuple):
    """The user or project that a quota is for."""

    kind: Literal["user", "project"]
    name: str

    @property
    def key(self) -> str:
        return f"{self.kind} {self.name}"


#: The holder of the default quota, which each user has separately.
EVERY_USER = Holder("user", "*")


class Quota(Struct, frozen=True, gc=False, omit_defaults=True):
    """The most that one user or project may have. None is no limit."""

    max_nodes: int | None = None
    max_jobs: int | None = None
    node_hours: float | None = None
    period_s: float = 30 * 86400
    max_preemptable_nodes: int | None = None
    given: tuple[str, ...] = ()  # The fields that an admin has set. The others follow the default.


class QuotaLimit(NamedTuple):
    """One limit of one holder's quota."""

    holder: Holder
    name: str  # The field of Quota.
    most: float
    period_s: float

    def __str__(self) -> str:
        what = {
            "max_nodes": f"{counted(int(self.most), 'node')} at once",
            "max_jobs": f"{counted(int(self.most), 'job')} in the queue",
            "node_hours": f"{as_node_hours(self.most)} in {as_words(self.period_s)}",
            "max_preemptable_nodes": f"{counted(int(self.most), 'node')} for pre-emptable jobs",
        }[self.name]
        return f"the quota of {self.holder.key} is {what}"


class Charge(Struct, frozen=True, gc=False, array_like=True):
    """The node hours of runs and reservations that have ended, the last of them at `time`."""

    time: float
    hours: float


class Charges(Struct, frozen=True, gc=False, omit_defaults=True):
    """All that a holder has been charged lately, the oldest first."""

    ordinary: tuple[Charge, ...] = ()
    preemptable: tuple[Charge, ...] = ()


def holders_of(user: str, project: str | None) -> list[Holder]:
    """Those whose quotas a job or a reservation counts against."""
    own = Holder("user", user)
    return [own, Holder("project", project)] if project else [own]


def quota_of(quotas: Mapping[str, Quota], holder: Holder) -> Quota:
    """The quota that is in force, given the stored ones by their holders' keys."""
    own = quotas.get(holder.key, _UNLIMITED)
    if holder.kind == "project" or EVERY_USER.key not in quotas:
        return own
    return replace(quotas[EVERY_USER.key], **{field: getattr(own, field) for field in own.given})


def limit_of(quota: Quota, holder: Holder, name: str) -> QuotaLimit | None:
    most = getattr(quota, name)
    return None if most is None else QuotaLimit(holder, name, most, quota.period_s)


def as_node_hours(hours: float) -> str:
    number = as_number(hours)
    return f"{number} node hour{'' if number == '1' else 's'}"


def as_number(amount: float) -> str:
    """With two decimals at most, or four for a small amount."""
    return f"{amount:,.{4 if amount < 0.1 else 2}f}".rstrip("0").rstrip(".")


_UNLIMITED = Quota()
