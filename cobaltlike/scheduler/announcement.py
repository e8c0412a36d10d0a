"""Keeps the system daemon told of something that it forgets."""

from typing import Generic, TypeVar

from cobaltlike.scheduler.state import SchedulerState

T = TypeVar("T")

# The system daemon forgets after a minute, and when it restarts.
_AGAIN_FROM_S = 20
_AGAIN_BY_S = 40


class Announcement(Generic[T]):
    """Calls a method with a value when that changes, and again while it is not `nothing`."""

    def __init__(self, db: SchedulerState, method: str, nothing: T) -> None:
        self._db = db
        self._method = method
        self._nothing = self._told = nothing
        self._told_at = 0.0

    @property
    def due(self) -> float | None:
        """When it must be told again, even if nothing changes."""
        return None if self._told == self._nothing else self._told_at + _AGAIN_BY_S

    async def tell(self, value: T) -> None:
        now = self._db.clock.seconds()
        is_old = value != self._nothing and not 0 <= now - self._told_at < _AGAIN_FROM_S
        if (value != self._told or is_old) and self._db.synced:
            await self._db.system.call(self._method, value)
            self._told = value
            self._told_at = now
