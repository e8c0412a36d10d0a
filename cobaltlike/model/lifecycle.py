"""Tables of states, and the timelines that record changes of state."""

from collections.abc import Collection, Mapping
from enum import StrEnum
from typing import Generic, TypeVar

from msgspec import Struct

S = TypeVar("S", bound=StrEnum)

MAX_EVENTS = 200


class EventKind(StrEnum):
    """What an event is about. Code goes by this, and never by an event's sentence."""

    PROGRESS = "progress"
    HELD = "held"
    RELEASED = "released"
    BLOCKED = "blocked"  # Something other than a person keeps a job from starting.
    ALTERED = "altered"
    EVICTED = "evicted"  # The job was pre-empted, or an admin asked that it be requeued.
    REQUEUED = "requeued"
    DELETED = "deleted"


class Event(Struct, frozen=True, gc=False, omit_defaults=True):
    """One line of a timeline."""

    time: float
    state: str
    reason: str
    kind: EventKind = EventKind.PROGRESS
    actor: str | None = None  # Who caused it, if a person did.

    def shown(self) -> dict[str, float | str]:
        """As replies have it."""
        return {"time": self.time, "state": self.state, "reason": self.reason}


class Lifecycle(Generic[S]):
    """The states that may follow each state."""

    def __init__(self, successors: Mapping[S, Collection[S]]) -> None:
        self.successors = successors

    def check(self, old: S, new: S) -> S:
        """Return the new state. A step that the table lacks is a bug, so it is no Fault."""
        if new not in self.successors[old]:
            raise RuntimeError(f"{type(old).__name__} cannot go from {old} to {new}")
        return new


def recorded(events: tuple[Event, ...], *new: Event) -> tuple[Event, ...]:
    """A timeline with more events. One that is full keeps its first event and its latest ones."""
    events = (*events, *new)
    return events if len(events) <= MAX_EVENTS else (events[0], *events[1 - MAX_EVENTS :])
