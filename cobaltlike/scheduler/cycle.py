"""Plans whenever something changes, and starts what the plan says."""

from functools import partial

from twisted.internet.defer import DeferredLock

from cobaltlike.component.log import log
from cobaltlike.component.reconciler import Reconciler
from cobaltlike.faults import Fault
from cobaltlike.model.jobs import Placement
from cobaltlike.parsing.hostlists import fold
from cobaltlike.planner.promises import promised_starts
from cobaltlike.scheduler.estimates.reasons import Forecast
from cobaltlike.scheduler.leasing import plan_leases
from cobaltlike.scheduler.plan_thread import Thinker
from cobaltlike.scheduler.snapshot import Schedule, Situation
from cobaltlike.scheduler.state import Books
from cobaltlike.timing.waiting import sleep

#: A job that asked to run now may wait this long, as for nodes that are powering off.
NOW_S = 5

_PAUSE_AFTER_FAULT_S = 0.25
_ANNOUNCE_AGAIN_S = 20  # The system daemon forgets after a minute, and when it restarts.
_REST = 3  # Times as long as the plan took.
_LONGEST_REST_S = 2
_PASS = "pass"


class Passes:
    def __init__(self, books: Books, thinker: Thinker) -> None:
        self._books = books
        self._thinker = thinker
        self._rested_at = 0.0
        #: Held by whoever decides who gets nodes, so that no two decide on the same facts.
        self.deciding = DeferredLock()
        self.reconciler: Reconciler[str] = Reconciler("scheduling", books.clock, self._pass)
        self._announced: dict[str, float] = {}
        self._announced_at = 0.0
        books.watch(self.poke)

    def poke(self) -> None:
        self.reconciler.poke(_PASS)

    async def rest(self) -> None:
        await self.reconciler.rest(_PASS)

    async def _pass(self, key: str) -> float | None:
        books = self._books
        if books.clock.seconds() < self._rested_at < books.clock.seconds() + _LONGEST_REST_S:
            return self._rested_at
        async with self.deciding:
            if not (books.enabled and books.synced and books.backlog.kinds):
                await self._announce({})
                return None
            situation = Situation(books)
            schedule = await self._plan(situation)
            try:
                started = await self._start_jobs(situation, schedule)
                if any(queue.provider for queue in situation.queues.values()):
                    started |= await self._lease(Situation(books) if started else situation)
                if not started:
                    await self._decline(situation)
                    await self._announce(promised_starts(schedule.plan, situation.machine))
            except Fault:
                await sleep(books.clock, _PAUSE_AFTER_FAULT_S)  # Our holds would wake us at once.
                raise
        return situation.next_turn()

    async def _plan(self, situation: Situation) -> Schedule:
        """A rest follows one that starts nothing, so that a stream of changes costs little."""
        schedule = await self._thinker.run(
            situation, lambda: situation.plan(situation.ranking.rules)
        )
        if not schedule.plan.starts:
            now = self._books.clock.seconds()
            self._rested_at = now + min(_REST * (now - situation.now), _LONGEST_REST_S)
        return schedule

    async def _announce(self, starts: dict[str, float]) -> None:
        """Cobalt's nodelist asks the system daemon how long each idle node is free for."""
        now = self._books.clock.seconds()
        is_due = bool(starts) and now >= self._announced_at + _ANNOUNCE_AGAIN_S
        if (starts != self._announced or is_due) and self._books.synced:
            await self._books.system.call("set_promised_starts", starts)
            self._announced, self._announced_at = starts, now

    async def _start_jobs(self, situation: Situation, schedule: Schedule) -> bool:
        plan, _, within = schedule
        if stale := self._stale_holds(situation):
            await self._books.system.call("release_holds", stale)
            await self._books.catch_up()
            return True
        chosen = {key: nodes for key, nodes in situation.held.items() if situation.may_start(key)}
        chosen |= {key: situation.machine.names(span.nodes) for key, span in plan.starts.items()}
        placements = [
            Placement(
                situation.jobs[int(key)],
                tuple(nodes),
                within[key].res_id if key in within else None,
            )
            for key, nodes in chosen.items()
        ]
        if not placements:
            return False
        held = set(await self._books.system.call("hold_nodes", placements))
        await self._run([one for one in placements if one.job.id in held], situation)
        if refused := [key for key in chosen if int(key) not in held and key in situation.held]:
            await self._books.system.call("release_holds", refused)
        # The next pass must see what this one did, or it would plan the same again.
        await self._books.catch_up()
        return True

    def _stale_holds(self, situation: Situation) -> list[str]:
        """Those of a pass that was cut short. The job or the plan may have changed since."""
        claims = ((key, self._books.nodes.get(nodes[0])) for key, nodes in situation.held.items())
        ours = (key for key, node in claims if node and node.claim and node.claim.planned)
        return [key for key in ours if int(key) not in situation.backlog.active]

    async def _lease(self, situation: Situation) -> bool:
        for job in (chosen := plan_leases(situation).chosen):
            await self._books.queue_manager.call("lease_job", job, situation.queues[job.queue])
        if chosen:
            await self._books.catch_up()
        return bool(chosen)

    async def _run(self, placements: list[Placement], situation: Situation) -> None:
        queues = [situation.queues[name] for name in {one.job.queue for one in placements}]
        started = set(await self._books.queue_manager.call("start_jobs", placements, queues))
        for one in placements:
            if one.job.id in started:
                log.info("started job {id} on {nodes}", id=one.job.id, nodes=fold(one.nodes))
        if changed := [str(one.job.id) for one in placements if one.job.id not in started]:
            await self._books.system.call("release_holds", changed)

    async def _decline(self, situation: Situation) -> None:
        forecast = Forecast(situation)
        for job in (situation.jobs[jobid] for jobid in sorted(situation.backlog.impatient)):
            wait = await self._thinker.run(situation, partial(forecast.explain, job))
            if wait.start is None or wait.start > situation.now + NOW_S:
                await self._books.queue_manager.call("decline_job", job.id, f"it {wait.reason}")
