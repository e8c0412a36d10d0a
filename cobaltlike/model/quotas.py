"""Quotas of users and projects, which hold over all queues."""

from typing import Literal, NamedTuple

from msgspec import Struct


class Holder(NamedTuple):
    """The user or project that a quota is for."""

    kind: Literal["user", "project"]
    name: str

    @property
    def key(self) -> str:
        return f"{self.kind} {self.name}"


class Quota(Struct, frozen=True, gc=False, omit_defaults=True):
    """The most that one user or project may have. None is no limit."""

    max_nodes: int | None = None
    max_jobs: int | None = None
    node_hours: float | None = None
    period_s: float = 30 * 86400
