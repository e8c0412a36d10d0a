"""A lease: hosts that an outside allocator holds for one of our jobs."""

from enum import StrEnum
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from cobaltlike.model.lifecycle import Event, Lifecycle, recorded

#: How long a user's call may take at an allocator, which may need half a minute to extend a lease.
ANSWER_TIMEOUT_S = 40
#: Each caller on the way outwaits the one that it calls, so that none hears "no" of what is done.
EXTENSION_TIMEOUT_S = ANSWER_TIMEOUT_S + 5


class LeaseState(StrEnum):
    """How far a lease has got."""

    REQUESTED = "requested"  # The intent is stored. The allocator may or may not have heard it.
    PENDING = "pending"  # The allocator has it in its queue.
    ACTIVE = "active"
    RELEASING = "releasing"  # Until the allocator says that nothing of it is left.
    RELEASED = "released"
    LOST = "lost"  # It ended, or never began, against our will.


LEASE_LIFECYCLE = Lifecycle(
    {
        LeaseState.REQUESTED: {LeaseState.PENDING, LeaseState.RELEASING, LeaseState.LOST},
        LeaseState.PENDING: {LeaseState.ACTIVE, LeaseState.RELEASING},
        LeaseState.ACTIVE: {LeaseState.RELEASING},
        LeaseState.RELEASING: {LeaseState.RELEASED, LeaseState.LOST},
        LeaseState.RELEASED: set(),
        LeaseState.LOST: set(),
    }
)


class Lease(Struct, frozen=True, gc=False, omit_defaults=True, kw_only=True):
    """One request to a provider, for one process group."""

    id: int
    tag: str  # What the allocator knows it by, even if its handle never reached us.
    provider: str
    group: int
    jobid: int | None
    user: str
    queue: str | None
    size: int
    attempt: int = 1
    state: LeaseState = LeaseState.REQUESTED
    since: float
    events: tuple[Event, ...]
    handle: str | None = None
    hosts: tuple[str, ...] = ()
    env: dict[str, str] = {}
    through: tuple[str, ...] = ()
    loss: str | None = None

    @property
    def is_over(self) -> bool:
        return self.state in (LeaseState.RELEASED, LeaseState.LOST)

    @property
    def reason(self) -> str:
        return self.events[-1].reason

    def moved(self, state: LeaseState, now: float, reason: str, **changes: Any) -> "Lease":
        """The lease with one more event. Its state may stay the same."""
        if state is not self.state:
            changes |= {"state": LEASE_LIFECYCLE.check(self.state, state), "since": now}
        events = recorded(self.events, Event(now, state.value, reason))
        return replace(self, events=events, **changes)

    def summary(self) -> "Lease":
        """What anyone may know of it. With the tag, a stranger's request could pass for ours."""
        return replace(self, tag="", env={}, through=(), events=self.events[-1:])
