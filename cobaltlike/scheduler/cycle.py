"""Plans whenever something changes, and starts what the plan says."""

from collections.abc import Sequence
from functools import partial

from twisted.internet.defer import DeferredLock

from cobaltlike.component.log import log
from cobaltlike.component.reconciler import Reconciler
from cobaltlike.faults import Fault
from cobaltlike.model.demand import QueueDemand
from cobaltlike.model.jobs import Placement
from cobaltlike.model.preemption import Preemption
from cobaltlike.parsing.hostlists import fold
from cobaltlike.planner.backfill import Plan, protected_starts
from cobaltlike.planner.preemption import Ending
from cobaltlike.planner.roles import in_role_order
from cobaltlike.scheduler.announcement import Announcement
from cobaltlike.scheduler.demand import queue_demand
from cobaltlike.scheduler.estimates.reasons import Forecast
from cobaltlike.scheduler.leasing import plan_leases
from cobaltlike.scheduler.plan_thread import PlanThread
from cobaltlike.scheduler.snapshot import Schedule, Snapshot
from cobaltlike.scheduler.state import SchedulerState
from cobaltlike.timing.waiting import sleep

#: A job that asked to run now may wait this long, as for nodes that are powering off.
NOW_S = 5

_PAUSE_AFTER_FAULT_S = 0.25
_REST = 3  # Times as long as the plan took.
_LONGEST_REST_S = 2
_PASS = "pass"


class SchedulingCycle:
    """Runs one scheduling pass after another: plan, allocate the nodes, start the jobs."""

    def __init__(self, db: SchedulerState, plan_thread: PlanThread) -> None:
        self._db = db
        self._plan_thread = plan_thread
        self._rested_at = 0.0
        #: Held by whoever decides who gets nodes, so that no two decide on the same facts.
        self.deciding = DeferredLock()
        self.reconciler: Reconciler[str] = Reconciler("scheduling", db.clock, self._pass)
        # Cobalt's nodelist asks the system daemon how long each idle node is free for.
        self._protected = Announcement[dict[str, float]](db, "set_protected_starts", {})
        self._demand = Announcement(db, "set_queue_demand", QueueDemand())
        db.watch(self.poke)

    def poke(self) -> None:
        self.reconciler.poke(_PASS)

    async def rest(self) -> None:
        await self.reconciler.rest(_PASS)

    async def _pass(self, key: str) -> float | None:
        db = self._db
        if db.clock.seconds() < self._rested_at < db.clock.seconds() + _LONGEST_REST_S:
            return self._rested_at
        async with self.deciding:
            if not (db.enabled and db.synced and (db.backlog.kinds or db.backlog.managed)):
                return await self._pass_without_jobs()
            snapshot = Snapshot(db)
            schedule = await self._plan(snapshot)
            db.backlog.claims = schedule.plan.claims
            try:
                next_ending = await self._preempt(snapshot, schedule.endings)
                started = await self._start_jobs(snapshot, schedule)
                if any(queue.provider for queue in snapshot.queues.values()):
                    is_outdated = started or db.backlog.claims or snapshot.backlog.claims
                    started |= await self._lease(Snapshot(db) if is_outdated else snapshot)
                if not started:
                    await self._decline(snapshot)
                    await self._announce(snapshot, schedule.plan)
            except Fault:
                await sleep(
                    db.clock, _PAUSE_AFTER_FAULT_S
                )  # Our allocations would wake us at once.
                raise
        claims = (claim.start for claim in schedule.plan.claims.values())
        wakeups = snapshot.next_wakeup(), self._demand.due, next_ending, *claims
        return min((time for time in wakeups if time and time > snapshot.now), default=None)

    async def _pass_without_jobs(self) -> float | None:
        """Reservations get their nodes even while scheduling is disabled."""
        db = self._db
        await self._protected.tell({})
        await self._demand.tell(QueueDemand())
        if not db.synced:
            return None
        db.backlog.claims = {}
        if not db.backlog.preemptable:
            return None
        snapshot = Snapshot(db)
        endings = await self._plan_thread.run(snapshot, partial(snapshot.endings, Plan()))
        return await self._preempt(snapshot, endings)

    async def _preempt(self, snapshot: Snapshot, endings: Sequence[Ending]) -> float | None:
        """End the pre-emptable jobs whose time has come. Returns the time of the next."""
        db = self._db
        if not snapshot.backlog.preemptable:
            return None
        db.backlog.preemptable -= snapshot.preemptable.gone - db.backlog.active
        due = (ending for ending in endings if ending.time <= snapshot.now)
        if orders := [Preemption(snapshot.jobs[int(one.id)], one.reason) for one in due]:
            ended = set(await db.queue_manager.call("preempt_runs", orders))
            for order in (order for order in orders if order.job.id in ended):
                log.info("pre-empted job {id} for {reason}", id=order.job.id, reason=order.reason)
            await db.catch_up()
        return min((one.time for one in endings if one.time > snapshot.now), default=None)

    async def _plan(self, snapshot: Snapshot) -> Schedule:
        """A rest follows one that starts nothing, so that a stream of changes costs little."""
        schedule = await self._plan_thread.run(
            snapshot, lambda: snapshot.plan(snapshot.ranking.rules)
        )
        if not schedule.plan.starts:
            now = self._db.clock.seconds()
            self._rested_at = now + min(_REST * (now - snapshot.now), _LONGEST_REST_S)
        return schedule

    async def _announce(self, snapshot: Snapshot, plan: Plan) -> None:
        await self._protected.tell(protected_starts(plan, snapshot.machine))
        demand = QueueDemand()
        if snapshot.backlog.managed:
            demand = await self._plan_thread.run(snapshot, partial(queue_demand, snapshot, plan))
        await self._demand.tell(demand)

    async def _start_jobs(self, snapshot: Snapshot, schedule: Schedule) -> bool:
        plan, within = schedule.plan, schedule.within
        if stale := self._stale_allocations(snapshot):
            await self._db.system.call("release_allocations", stale)
            await self._db.catch_up()
            return True
        machine = snapshot.machine
        chosen = {
            key: in_role_order(machine, snapshot.jobs[int(key)], nodes)
            for key, nodes in snapshot.allocated.items()
            if snapshot.may_start(key)
        }
        for key in plan.starts:
            chosen[key] = [name for nodes in plan.assignment(key) for name in machine.names(nodes)]
        placements = [
            Placement(
                snapshot.jobs[int(key)],
                tuple(nodes),
                within[key].res_id if key in within else None,
            )
            for key, nodes in chosen.items()
        ]
        if not placements:
            return False
        allocated = set(await self._db.system.call("allocate_nodes", placements))
        await self._run([one for one in placements if one.job.id in allocated], snapshot)
        if refused := [
            key for key in chosen if int(key) not in allocated and key in snapshot.allocated
        ]:
            await self._db.system.call("release_allocations", refused)
        # The next pass must see what this one did, or it would plan the same again.
        await self._db.catch_up()
        return True

    def _stale_allocations(self, snapshot: Snapshot) -> list[str]:
        """Those of a pass that was cut short. The job or the plan may have changed since."""
        claims = ((key, self._db.nodes.get(nodes[0])) for key, nodes in snapshot.allocated.items())
        ours = (key for key, node in claims if node and node.allocation and node.allocation.planned)
        return [key for key in ours if int(key) not in snapshot.backlog.active]

    async def _lease(self, snapshot: Snapshot) -> bool:
        for job in (chosen := plan_leases(snapshot).chosen):
            await self._db.queue_manager.call("lease_job", job, snapshot.queues[job.queue])
        if chosen:
            await self._db.catch_up()
        return bool(chosen)

    async def _run(self, placements: list[Placement], snapshot: Snapshot) -> None:
        queues = [snapshot.queues[name] for name in {one.job.queue for one in placements}]
        started = set(await self._db.queue_manager.call("start_jobs", placements, queues))
        for one in placements:
            if one.job.id in started:
                log.info("started job {id} on {nodes}", id=one.job.id, nodes=fold(one.nodes))
        if changed := [str(one.job.id) for one in placements if one.job.id not in started]:
            await self._db.system.call("release_allocations", changed)

    async def _decline(self, snapshot: Snapshot) -> None:
        forecast = Forecast(snapshot)
        claiming = set(map(int, self._db.backlog.claims))
        for job in (snapshot.jobs[i] for i in sorted(snapshot.backlog.immediate - claiming)):
            wait = await self._plan_thread.run(snapshot, partial(forecast.explain, job))
            if wait.start is None or wait.start > snapshot.now + NOW_S:
                await self._db.queue_manager.call("decline_job", job.id, f"it {wait.reason}")
