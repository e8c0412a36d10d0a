"""The scheduler's API."""

from collections.abc import Callable
from typing import Any

from cobaltlike.accounting.log import AccountingLog
from cobaltlike.component.auth.identity import Caller, Role
from cobaltlike.component.base import Component
from cobaltlike.component.log import log
from cobaltlike.component.rpc.client import Peer
from cobaltlike.component.rpc.decorators import automatic, exposed
from cobaltlike.component.store.store import Store
from cobaltlike.config.settings import Settings
from cobaltlike.faults import Code, Fault
from cobaltlike.model.job_timeline import StartEstimate
from cobaltlike.model.reservations import Reservation
from cobaltlike.parsing import fields
from cobaltlike.parsing.durations import as_minutes
from cobaltlike.parsing.queries import ANY, Spec, keys_of
from cobaltlike.parsing.text import quoted, suggestion
from cobaltlike.scheduler.cycle import SchedulingCycle
from cobaltlike.scheduler.estimates.service import Estimator
from cobaltlike.scheduler.extensions import extend
from cobaltlike.scheduler.plan_thread import PlanThread
from cobaltlike.scheduler.reservations.accounting import keep_accounts
from cobaltlike.scheduler.reservations.changes import Reservations
from cobaltlike.scheduler.reservations.sync import ReservationSync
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
        self._reservations = Reservations(db)
        self._sync = ReservationSync(db, self._reservations)
        self._plan_thread = PlanThread(store.another_worker())
        self._cycle = SchedulingCycle(db, self._plan_thread)
        self._estimator = Estimator(db, PlanThread(store.another_worker()))
        self._accounting_log = AccountingLog(clock, store, settings, "reservation-")
        keep_accounts(db, self._accounting_log, clock)
        self.feed.publish(db.reservations)
        self.feed.publish(db.switches)

    def start(self) -> None:
        for mirror in self._db.mirrors:
            self.keep_running(mirror.follow())
        self.keep_running(self._accounting_log.keep_writing())
        super().start()

    def stop(self) -> None:
        self._cycle.reconciler.stop()
        self._sync.reconciler.stop()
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
        return self._db.enabled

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
        self._sync.poke()
        self._cycle.poke()

    # Reservations

    @exposed(Role.ADMIN)
    async def add_reservations(self, specs: list[Spec], user: str | None = None) -> list[Spec]:
        """Reserve `partitions`, or a `nodecount` with `attrs`. One that overlaps is refused."""
        keys = keys_of([*specs, dict.fromkeys(["res_id", "resource_list"])])
        await self._require_images(specs)
        added = await self._change("made", user, lambda: self._reservations.add(specs))
        return self._report(added, keys)

    @exposed(Role.USER)
    async def get_reservations(self, specs: list[Spec]) -> list[Spec]:
        """The matching reservations. A recurring one has its present or next `start`."""
        return self._report(self._reservations.select(specs), keys_of(specs))

    @exposed(Role.USER)
    async def set_reservations(
        self, specs: list[Spec], updates: Spec, user: str | None = None, *, caller: Caller
    ) -> list[Spec]:
        """Change the matching reservations. With `defer`, which their users may, skip a window."""
        await self._require_images([updates])
        keys = keys_of(specs)
        update = self._reservations.update
        changed = await self._change("changed", user, lambda: update(specs, updates, caller))
        return self._report(changed, keys)

    @exposed(Role.USER)
    async def del_reservations(
        self, specs: list[Spec], user: str | None = None, *, caller: Caller
    ) -> list[Spec]:
        """End the matching reservations. Their users may, unless they recur."""
        keys = keys_of(specs)
        release = self._reservations.release
        released = await self._change("released", user, lambda: release(specs, caller))
        return self._report(released, keys)

    @exposed(Role.ADMIN)
    async def release_reservations(
        self, specs: list[Spec], user: str | None = None, *, caller: Caller
    ) -> list[Spec]:
        """End the matching reservations. Their running jobs go on."""
        return await self.del_reservations(specs, user, caller=caller)

    @exposed(Role.USER)
    async def check_reservations(self) -> str:
        """A line for each thing that may keep a reservation from having its nodes."""
        await self._db.catch_up()
        return "".join(f"Warning: {warning}\n" for warning in self._reservations.warnings())

    @exposed(Role.USER)
    async def get_next_res_id(self) -> int:
        """The id that the next reservation, or the next window of one, will get."""
        return self._db.counters.get("res_id", 0) + 1

    @exposed(Role.USER)
    async def get_next_cycle_id(self) -> int:
        """The id that the next recurring reservation will get."""
        return self._db.counters.get("cycle_id", 0) + 1

    @exposed(Role.ADMIN)
    async def set_res_id(self, id_num: int) -> None:
        """Raise the next reservation id."""
        await self.store.write(lambda: self._db.skip_to("res_id", id_num))

    @exposed(Role.ADMIN)
    async def set_cycle_id(self, id_num: int) -> None:
        """Raise the next cycle id."""
        await self.store.write(lambda: self._db.skip_to("cycle_id", id_num))

    @exposed(Role.ADMIN)
    async def force_res_id(self, id_num: int) -> None:
        """Set the next reservation id, even to one that has been used."""
        await self.store.write(lambda: self._db.skip_to("res_id", id_num, force=True))

    @exposed(Role.ADMIN)
    async def force_cycle_id(self, id_num: int) -> None:
        """Set the next cycle id, even to one that has been used."""
        await self.store.write(lambda: self._db.skip_to("cycle_id", id_num, force=True))

    async def _change(
        self, verb: str, user: str | None, transaction: Callable[[], list[Reservation]]
    ) -> list[Reservation]:
        async with self._cycle.deciding:
            await self._db.catch_up()
            changed = await self.store.write(self._accounting_log.on_behalf_of(user, transaction))
        for one in changed:
            log.info("reservation {name} {verb} by {user}", name=one.name, verb=verb, user=user)
        await self._sync.settle()
        return changed

    async def _require_images(self, specs: list[Spec]) -> None:
        for image in {
            str(spec["kernel"]) for spec in specs if spec.get("kernel") not in (None, "", ANY)
        }:
            known = await self._db.system.call("list_images")
            if image not in known:
                raise Fault(
                    f"there is no image {quoted(image)}{suggestion(image, known)}", Code.RESERVATION
                )

    def _report(self, reservations: list[Reservation], keys: list[str]) -> list[Spec]:
        return self._reservations.view.report(reservations, keys, lambda user: True)
