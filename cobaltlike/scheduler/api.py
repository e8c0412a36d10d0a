"""The scheduler's API."""

from typing import Any

from cobaltlike.accounting.log import AccountingLog
from cobaltlike.component.auth.identity import Caller, Role
from cobaltlike.component.base import Component
from cobaltlike.component.log import log
from cobaltlike.component.private_images import PrivateImages
from cobaltlike.component.rpc.client import Peer
from cobaltlike.component.rpc.decorators import automatic, exposed
from cobaltlike.component.store.store import Store
from cobaltlike.config.settings import Settings
from cobaltlike.faults import Code
from cobaltlike.model.job_timeline import StartEstimate
from cobaltlike.parsing import fields
from cobaltlike.parsing.durations import as_minutes
from cobaltlike.parsing.queries import Spec
from cobaltlike.scheduler.cycle import SchedulingCycle
from cobaltlike.scheduler.delegation import Delegation
from cobaltlike.scheduler.estimates.service import Estimator
from cobaltlike.scheduler.extensions import extend
from cobaltlike.scheduler.plan_thread import PlanThread
from cobaltlike.scheduler.reservations.api import ReservationsApi
from cobaltlike.scheduler.state import SchedulerState
from cobaltlike.timing.waiting import Clock


class Scheduler(Component):
    """Owns the reservations, and decides which jobs start on which nodes."""

    name = "scheduler"
    implementation = "bgsched"

    def __init__(
        self, clock: Clock, store: Store, settings: Settings, system: Peer, queue_manager: Peer
    ) -> None:
        super().__init__(clock, store)
        db = self._db = SchedulerState(clock, store, settings, system, queue_manager)
        self._plan_thread = PlanThread(store.another_worker())
        self._cycle = SchedulingCycle(db, self._plan_thread)
        self._estimator = Estimator(db, PlanThread(store.another_worker()))
        self._accounting_log = AccountingLog(clock, store, settings, "reservation-")
        self._reservations = ReservationsApi(db, store, self._cycle.deciding, self._accounting_log)
        self.parts = (self._reservations, Delegation(db, self._cycle.deciding))
        if settings.system.agent:
            self.private_images = PrivateImages(clock, system, images_of=db.images_of)
        self.feed.publish(db.reservations)
        self.feed.publish(db.switches)

    def start(self) -> None:
        for mirror in self._db.mirrors:
            self.keep_running(mirror.follow())
        self.keep_running(self._accounting_log.keep_writing())
        super().start()

    def stop(self) -> None:
        self._cycle.reconciler.stop()
        self._reservations.stop()
        super().stop()

    # Scheduling

    @exposed(Role.ADMIN)
    async def enable(self, user: str | None = None) -> None:
        """Start jobs again."""
        await self.store.write(lambda: self._db.switches.put("enabled", True))
        log.info("enabled by {user}", user=user)

    @exposed(Role.ADMIN)
    async def disable(self, user: str | None = None) -> None:
        """Start no job after this returns, also across restarts, until `enable`."""
        await self.store.write(lambda: self._db.switches.put("enabled", False))
        log.info("disabled by {user}", user=user)
        await self._cycle.rest()

    @exposed(Role.USER)
    async def sched_status(self) -> bool:
        """Whether scheduling is enabled."""
        return self._db.switches.get("enabled", True)

    @exposed(Role.USER)
    async def get_estimates(self) -> dict[str, float]:
        """When each queued job should start, by its id. Those with no estimate are left out."""
        return await self._estimator.estimates()

    @exposed(Role.USER)
    async def explain_job(self, jobid: int) -> dict[str, Any] | None:
        """What a queued job waits for, as `reason`, and its estimated `start`. Else nil."""
        return await self._estimator.explain(jobid)

    @exposed(Role.USER, public=False)
    async def get_forecast(self) -> list[StartEstimate]:
        """What explain_job says of every queued job, and the nodes that the first ones may get."""
        return await self._estimator.start_estimates()

    @exposed(Role.USER)
    async def test_job(self, spec: Spec, *, caller: Caller) -> dict[str, Any]:
        """What explain_job would say of a job that was submitted now. Nothing is submitted."""
        user = caller.acting_as(str(spec.get("user") or ""))
        return await self._estimator.try_out(spec | {"user": user})

    @exposed(Role.USER)
    async def extend_job(self, jobid: int, walltime: float | str, *, caller: Caller) -> float:
        """Give a running job this walltime in all, unless that delays a protected job."""
        readers = {"walltime": ("seconds", fields.minutes)}
        walltime_s = fields.read({"walltime": walltime}, readers, Code.JOB, readers)["seconds"]
        await extend(self._db, self._cycle.deciding, self._plan_thread, jobid, walltime_s, caller)
        return as_minutes(walltime_s)

    @automatic(period=30)
    async def schedule_jobs(self) -> None:
        """Plan although nothing has changed, since scores move with time."""
        self._cycle.poke()
