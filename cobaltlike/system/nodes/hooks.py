"""Tells the site's programs who has which nodes: in order, at least once, and delaying no job."""

from collections.abc import Sequence

from cobaltlike.component.log import log
from cobaltlike.component.reconciler import Reconciler
from cobaltlike.config.settings import HookSettings
from cobaltlike.parsing.hostlists import fold
from cobaltlike.system.nodes.site_scripts import SiteScripts
from cobaltlike.system.state import HookEvent, ProcessGroup, SystemState
from cobaltlike.timing.waiting import Clock

ATTEMPTS = 3
RETRY_S = 10

_OUTBOX = "outbox"


class Hooks:
    """An outbox of events for the `allocate` and `release` hooks."""

    def __init__(
        self, db: SystemState, scripts: SiteScripts, hooks: HookSettings, clock: Clock
    ) -> None:
        self._db = db
        self._scripts = scripts
        self._clock = clock
        self._programs = {"allocate": hooks.allocate, "release": hooks.release}
        self._failures = 0
        self._retry_at = 0.0
        self.reconciler: Reconciler[str] = Reconciler("hook", clock, self._step)
        db.hook_events.watch(lambda *change: self.poke())

    def poke(self) -> None:
        self.reconciler.poke(_OUTBOX)

    def post(self, kind: str, group: ProcessGroup, nodes: Sequence[str]) -> None:
        """Store an event for each image, in the transaction that makes it true."""
        by_image: dict[str, list[str]] = {}
        for name in nodes if self._programs[kind] else ():
            by_image.setdefault(group.for_node(name).image, []).append(name)
        for image, names in by_image.items():
            event = HookEvent(kind, tuple(names), group.user, group.jobid, image)
            self._db.hook_events.put(self._db.next_id("notice"), event)

    async def _step(self, key: str) -> float | None:
        if not self._db.hook_events:
            return None
        if (left_s := self._retry_at - self._clock.monotonic()) > 0:
            return self._clock.seconds() + left_s
        number = min(self._db.hook_events)
        event = self._db.hook_events[number]
        problem = await self._deliver(event)
        if problem:
            self._failures += 1
            what = f"the {event.event} hook failed for {fold(event.nodes)}: {problem}"
            if self._failures < ATTEMPTS:
                log.warn("{what}; will retry", what=what)
                self._retry_at = self._clock.monotonic() + RETRY_S
                return self._clock.seconds() + RETRY_S
            log.error("{what}; giving up", what=what)
        self._failures = 0
        await self._db.write(lambda: self._db.hook_events.delete(number))
        return None

    async def _deliver(self, event: HookEvent) -> str | None:
        if not (argv := self._programs[event.event]):
            return None
        facts = {"EVENT": event.event, "USER": event.user, "IMAGE": event.image}
        facts["JOBID"] = "" if event.jobid is None else str(event.jobid)
        return await self._scripts.run([*argv, *event.nodes], facts)
