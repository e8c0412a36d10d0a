"""Tells the site's programs who has which nodes: in order, at least once, and delaying no job."""

from collections.abc import Sequence

from cobaltlike.component.log import log
from cobaltlike.component.reconciler import Reconciler
from cobaltlike.parsing.hostlists import fold
from cobaltlike.system.nodes.bench import Bench
from cobaltlike.system.state import HookEvent, ProcessGroup

ATTEMPTS = 3
RETRY_S = 10

_OUTBOX = "outbox"


class Hooks:
    def __init__(self, bench: Bench) -> None:
        self._db = bench.db
        self._scripts = bench.drivers.scripts
        self._clock = bench.clock
        hooks = bench.settings.hooks
        self._programs = {"allocate": hooks.allocate, "release": hooks.release}
        self._failures = 0
        self._retry_at = 0.0
        self.reconciler: Reconciler[str] = Reconciler("hook", bench.clock, self._step)
        bench.db.notices.watch(lambda *change: self.poke())

    def poke(self) -> None:
        self.reconciler.poke(_OUTBOX)

    def tell(self, event: str, group: ProcessGroup, nodes: Sequence[str]) -> None:
        """In the transaction that makes it true."""
        if self._programs[event] and nodes:
            notice = HookEvent(event, tuple(nodes), group.user, group.jobid, group.image)
            self._db.notices.put(self._db.next_id("notice"), notice)

    async def _step(self, key: str) -> float | None:
        if not self._db.notices:
            return None
        if (left_s := self._retry_at - self._clock.monotonic()) > 0:
            return self._clock.seconds() + left_s
        notice = self._db.notices[number := min(self._db.notices)]
        if problem := await self._deliver(notice):
            self._failures += 1
            what = f"the {notice.event} hook failed for {fold(notice.nodes)}: {problem}"
            if self._failures < ATTEMPTS:
                log.warn("{what}; will retry", what=what)
                self._retry_at = self._clock.monotonic() + RETRY_S
                return self._clock.seconds() + RETRY_S
            log.error("{what}; giving up", what=what)
        self._failures = 0
        await self._db.write(lambda: self._db.notices.delete(number))
        return None

    async def _deliver(self, notice: HookEvent) -> str | None:
        if not (argv := self._programs[notice.event]):
            return None
        facts = {"EVENT": notice.event, "USER": notice.user, "IMAGE": notice.image}
        facts["JOBID"] = "" if notice.jobid is None else str(notice.jobid)
        return await self._scripts.run([*argv, *notice.nodes], facts)
