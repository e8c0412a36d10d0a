"""What has happened to a node, as the system daemon keeps and reports it."""

from enum import StrEnum

from msgspec import Struct


class NodeEventKind(StrEnum):
    """What an event in a node's history is about."""

    ADDED = "added"
    REMOVED = "removed"
    DOWN = "down"
    UP = "up"
    QUARANTINED = "quarantined"
    UNAVAILABLE = "unavailable"  # An outage keeps it from jobs.
    RECOVERED = "recovered"  # It has left quarantine, or the outage is over for it.
    POWER = "power"  # An admin's power command, or its failure.


class NodeEvent(Struct, frozen=True, gc=False):
    """One change in a node's service."""

    time: float
    kind: NodeEventKind
    actor: str | None  # Who caused it, if a person did.
    reason: str


class NodeRun(Struct, frozen=True, gc=False):
    """The time that a node spent in one run of a job."""

    jobid: int | None  # None for a process group without a job.
    user: str | None
    image: str | None
    began: float
    ended: float | None = None
    failure: str | None = None  # How the node failed in it.


class NodeHistory(Struct, frozen=True, gc=False):
    """A node's latest runs and events, each with the oldest first."""

    runs: list[NodeRun]
    events: list[NodeEvent]
