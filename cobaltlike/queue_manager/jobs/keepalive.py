"""Deletes the jobs that nobody renews."""

from cobaltlike.component.reconciler import Reconciler
from cobaltlike.model.jobs import JobState
from cobaltlike.parsing.durations import as_words
from cobaltlike.queue_manager.jobs.job import Job
from cobaltlike.queue_manager.jobs.updates import JobUpdates
from cobaltlike.queue_manager.state import QueueManagerState
from cobaltlike.timing.waiting import Clock

_TICK_S = 1
_TICK = "tick"


class Keepalives:
    """Counts how long each job has gone without a renewal, leaving out time when we were down."""

    def __init__(self, db: QueueManagerState, jobs: JobUpdates, clock: Clock) -> None:
        self._db = db
        self._jobs = jobs
        self._clock = clock
        self._heard: dict[int, float] = {}  # When, in `_listened_s`.
        self._listened_s = 0.0
        self._last_tick = clock.seconds()
        self.reconciler: Reconciler[str] = Reconciler("keepalive", clock, self._tick)
        db.jobs.watch(self._job_changed)

    def poke(self) -> None:
        self.reconciler.poke(_TICK)

    def renew(self, jobs: list[Job]) -> None:
        now_s = self._listen()
        self._heard.update((job.id, now_s) for job in jobs if job.keepalive_s)

    def _job_changed(self, jobid: int, old: Job | None, new: Job | None) -> None:
        if new is None:
            self._heard.pop(jobid, None)
        elif old is None and new.keepalive_s:
            self.poke()

    def _listen(self) -> float:
        """A gap much longer than a tick means that we were stopped, or that the clock jumped."""
        now = self._clock.seconds()
        self._listened_s += min(max(now - self._last_tick, 0), 1.5 * _TICK_S)
        self._last_tick = now
        return self._listened_s

    def _lapsed(self) -> list[Job]:
        now_s = self._listen()
        return [
            job
            for job in self._db.kept_alive[True]
            if job.state not in (JobState.KILLING, JobState.EXITING)
            and now_s - self._heard.setdefault(job.id, now_s) > (job.keepalive_s or 0)
        ]

    async def _tick(self, key: str) -> float | None:
        if self._lapsed():
            await self._db.write(self._delete_lapsed)
        return self._clock.seconds() + _TICK_S if self._db.kept_alive.count(True) else None

    def _delete_lapsed(self) -> None:
        for job in self._lapsed():
            silence = as_words(job.keepalive_s or 0)
            why = f"its keepalive was not renewed for {silence}"
            self._jobs.delete([job], False, "queue-manager", why)
