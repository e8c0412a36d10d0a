"""Leaves the starting of jobs to another scheduler, for as long as that keeps asking."""

from twisted.internet.defer import DeferredLock

from cobaltlike.component.auth.identity import Role
from cobaltlike.component.log import log
from cobaltlike.component.rpc.decorators import automatic, exposed
from cobaltlike.faults import Fault
from cobaltlike.scheduler.state import SchedulerState

LAPSE_S = 60


class Delegation:
    """The methods that `cobaltlike delegate` calls.

    Only the switch is stored. After a restart, the other scheduler has LAPSE_S to renew it.
    """

    def __init__(self, db: SchedulerState, deciding: DeferredLock) -> None:
        self._db = db
        self._deciding = deciding
        self._holder: str | None = None
        self._renewed = db.clock.monotonic()

    @exposed(Role.ADMIN, public=False)
    async def delegate_scheduling(self, holder: str) -> bool:
        """Start no job for a minute, in favour of this holder. Says whether that one may."""
        async with self._deciding:
            if self._holder not in (None, holder):
                advice = f"end that one first; if it was killed, wait {LAPSE_S} s"
                raise Fault(f"scheduling is already delegated to another program; {advice}")
            await self._switch(True)
            self._holder = holder
            self._renewed = self._db.clock.monotonic()
        return self._db.switches.get("enabled", True)

    @exposed(Role.ADMIN, public=False)
    async def end_delegation(self, holder: str) -> None:
        """Start jobs again, unless another holder has taken over."""
        async with self._deciding:
            if self._holder in (None, holder):
                await self._switch(False)

    @automatic(period=10)
    async def expire_delegation(self) -> None:
        """Start jobs again when the other scheduler has not been heard from."""
        if self._has_lapsed():
            async with self._deciding:
                if self._has_lapsed():
                    await self._switch(False)

    def _has_lapsed(self) -> bool:
        silent_s = self._db.clock.monotonic() - self._renewed
        return self._db.switches.get("delegated", False) and silent_s >= LAPSE_S

    async def _switch(self, is_delegated: bool) -> None:
        if self._db.switches.get("delegated", False) != is_delegated:
            await self._db.write(lambda: self._db.switches.put("delegated", is_delegated))
            log.info("scheduling is {how}", how="delegated" if is_delegated else "taken back")
            self._holder = None
