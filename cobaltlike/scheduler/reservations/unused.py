"""Gives back the users' reservations that lie unused."""

from functools import partial

from cobaltlike.component.reconciler import Reconciler
from cobaltlike.model.jobs import JobState, JobSummary
from cobaltlike.model.reservations import Reservation
from cobaltlike.parsing.durations import as_words
from cobaltlike.scheduler.reservations.notices import Notices
from cobaltlike.scheduler.state import SchedulerState

_ALL = "reservations"
#: While one is in use, it is looked at so often at least, since a waiting job may cease to fit.
_RECHECK_S = 60


class UnusedReservations:
    """Counts how long each active reservation of a user's has had no job.

    The count is kept in memory by the monotonic clock, so time in which the scheduler was down or
    blind, or that the clock skipped, costs nobody a reservation.
    """

    def __init__(self, db: SchedulerState, notices: Notices) -> None:
        self._db = db
        self._notices = notices
        self._grace_s = db.settings.scheduler.user_reservations.max_unused_s
        self._owned = db.reservations.index(lambda one: [True] if one.owner else [])
        self._unused_since: dict[int, float] = {}  # By its id.
        self.reconciler: Reconciler[str] = Reconciler("watching", db.clock, self._step)
        db.watch(self._changed)

    def _changed(self) -> None:
        if self._grace_s and self._owned.count(True):
            self.reconciler.poke(_ALL)

    async def _step(self, key: str) -> float | None:
        db = self._db
        now = db.clock.seconds()
        owned = self._owned[True]
        unused = self._unused([one for one in owned if one.start <= now]) if db.synced else []
        moment = db.clock.monotonic()
        since = {one.res_id: self._unused_since.get(one.res_id, moment) for one in unused}
        self._unused_since = since
        times = [one.start if now < one.start else now + _RECHECK_S for one in owned]
        for one in unused:
            left_s = since[one.res_id] + self._grace_s - moment
            if left_s > 0:
                times.append(now + left_s)
            else:
                await db.catch_up()
                await db.write(partial(self._give_back, one))
        return min(times, default=None)

    def _unused(self, active: list[Reservation]) -> list[Reservation]:
        """One with nodes under maintenance is spared, since its users cannot have them."""
        if not active:
            return []
        db = self._db
        now = db.clock.seconds()
        by_queue = {one.queue: one for one in active}
        for jobid in db.backlog.active:
            by_queue.pop(db.jobs[jobid].queue, None)
        # This runs after each change, so it goes through the queued jobs only if it must.
        if any(kind.queue in by_queue for kind in db.backlog.kinds.distinct()):
            for job in db.jobs.values():
                if job.queue in by_queue and _could_start(job, by_queue[job.queue], now):
                    del by_queue[job.queue]
        maintenance = (o for o in db.reservations.values() if o.is_maintenance and o.start <= now)
        taken = {name for one in maintenance for name in one.nodes}
        return [one for one in by_queue.values() if taken.isdisjoint(one.nodes)]

    def _give_back(self, one: Reservation) -> None:
        if self._db.reservations.get(one.name) == one and self._unused([one]):
            self._db.reservations.delete(one.name)
            news = f"was given back, because it had no job for {as_words(self._grace_s)}"
            self._notices.tell(one, news)


def _could_start(job: JobSummary, reservation: Reservation, now: float) -> bool:
    """Whether it waits for no fault of its user's, and could still end in time."""
    is_due = job.state is JobState.QUEUED and (job.begin or 0) <= now
    return is_due and job.nodes <= len(reservation.nodes) and now + job.walltime_s < reservation.end
