"""Jobs as callers see them, with the facts that are worked out rather than stored."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from operator import attrgetter
from typing import Any

from msgspec.structs import replace

from cobaltlike.component.rpc.chunked import ChunkedRows
from cobaltlike.component.rpc.client import Peer
from cobaltlike.config.settings import SchedulerSettings
from cobaltlike.faults import Fault
from cobaltlike.model.jobs import JobState
from cobaltlike.parsing.queries import ANY, Spec, keys_of
from cobaltlike.parsing.text import printable
from cobaltlike.planner.priority import Ranking
from cobaltlike.planner.usage_history import UsageHistory
from cobaltlike.queue_manager.cobalt_views import JOBS
from cobaltlike.queue_manager.jobs.job import Job, Submission
from cobaltlike.queue_manager.state import QueueManagerState
from cobaltlike.timing.waiting import Clock, in_slices

_ESTIMATE_TIMEOUT_S = 2
_BY_LIMIT = ("state", "short_state", "is_runnable")


class Listing:
    """Selects jobs by Cobalt's specs, and adds their limits, scores and estimates."""

    def __init__(
        self, db: QueueManagerState, scheduler: Peer, clock: Clock, settings: SchedulerSettings
    ) -> None:
        self._settings = settings
        self._clock = clock
        self._db = db
        self._scheduler = scheduler

    def select(self, specs: list[Spec], may_see: Callable[[str], bool]) -> list[Job]:
        """The stored jobs that match as they are shown."""
        return self._select(self._db.jobs, specs, may_see)

    def shown(self, job: Job) -> Job:
        return replace(job, at_limit=True) if self._is_at_limit(job) else job

    async def report(
        self, specs: list[Spec], may_see: Callable[[str], bool], for_qstat: bool = False
    ) -> list[Job]:
        """qstat gets each job's whole score. Others get the admin's part, which they can set."""
        keys, jobs = keys_of(specs), await self._search(specs, may_see)
        starts: dict[int, float] = {}
        if "est_start_time" in keys and any(job.state is JobState.QUEUED for job in jobs):
            starts = await self._estimates()

        shows_limits = any(key in keys for key in _BY_LIMIT)
        limited = {name for name, q in self._db.queues.items() if q.maxrunning or q.maxtotaljobs}
        is_cobalts_qstat = "timeremaining" in keys  # Nothing else asks for this key.
        scored = self._scorer() if "score" in keys and (for_qstat or is_cobalts_qstat) else None

        def completed(some: Sequence[Job]) -> Iterable[Job]:
            if scored:
                some = list(map(scored, some))
            if shows_limits and _may_be_limited(some, limited):
                some = list(map(self.shown, some))
            if starts and not starts.keys().isdisjoint(map(attrgetter("id"), some)):
                some = [
                    _with_start(job, starts[job.id]) if job.id in starts else job for job in some
                ]
            # One accent in any job would crash Cobalt's qstat.
            return map(_in_ascii, some) if is_cobalts_qstat else some

        return await in_slices(self._clock, jobs, completed)

    async def columns(self, specs: list[Spec], may_see: Callable[[str], bool]) -> Any:
        """As `report`, as a list of blocks of jobs. A block has a list of values for each key."""
        keys, jobs = keys_of(specs), await self.report(specs, may_see, for_qstat=True)

        def block(some: Sequence[Job]) -> list[dict[str, list[Any]]]:
            return [dict(zip(keys, JOBS.columns(some, keys, may_see), strict=True))]

        return ChunkedRows(self._clock, jobs, block) if jobs else []

    async def _search(self, specs: list[Spec], may_see: Callable[[str], bool]) -> list[Job]:
        """As `select`, of the jobs of this moment, but with pauses for other callers."""
        if not specs or any(spec.get("jobid", ANY) != ANY for spec in specs):
            return self.select(specs, may_see)
        JOBS.select({}, specs)  # Refuses a query that is too wide, even of an empty queue.
        jobs = self._db.jobs.copy()
        if any(all(value == ANY for value in spec.values()) for spec in specs):
            return list(map(jobs.__getitem__, sorted(jobs)))

        def matches(jobids: Sequence[int]) -> list[Job]:
            return self._select({jobid: jobs[jobid] for jobid in jobids}, specs, may_see)

        return await in_slices(self._clock, sorted(jobs), matches)

    def _select(
        self, jobs: Mapping[int, Job], specs: list[Spec], may_see: Callable[[str], bool]
    ) -> list[Job]:
        specs = [spec | {"est_start_time": ANY} for spec in specs]  # It is too fleeting to match.
        if any(spec.get(key, ANY) != ANY for spec in specs for key in _BY_LIMIT):
            loose = [spec | dict.fromkeys(_BY_LIMIT, ANY) for spec in specs]
            shown = {job.id: self.shown(job) for job in JOBS.select(jobs, loose, may_see)}
            found = [jobs[job.id] for job in JOBS.select(shown, specs, may_see)]
        else:
            found = JOBS.select(jobs, specs, may_see)
        return sorted(found, key=attrgetter("id"))

    def _scorer(self) -> Callable[[Job], Job] | None:
        """What gives a job the score that the scheduler goes by. None if no queue adds to it."""
        db, now = self._db, self._clock.seconds()
        queues = {name: q for name, q in db.queues.items() if q.priority or q.policy != "default"}
        if not queues:
            return None
        history = UsageHistory(db.usage, self._settings.half_life_s, db.projects.copy())
        ranking = Ranking(self._settings, history)

        def scored(job: Job) -> Job:
            if (queue := queues.get(job.queue)) is None:
                return job
            until = job.run.placed if job.run else now  # A job that has nodes waits no longer.
            return replace(job, score=ranking.score(until, job.summary(), queue))

        return scored

    def _is_at_limit(self, job: Job) -> bool:
        if job.state is not JobState.QUEUED:
            return False
        queue, active = self._db.queues.get(job.queue), self._db.active_in.count
        if job.array_limit and active(job.array) >= job.array_limit:
            return True
        sort = job.queue, job.is_preemptable and not (queue and queue.only_leases)
        if queue and queue.maxrunning and active((sort, job.user)) >= queue.maxrunning:
            return True
        return bool(queue and queue.maxtotaljobs and active(sort) >= queue.maxtotaljobs)

    async def has_estimate(self, jobid: int) -> bool:
        """Whether the scheduler answers, and has a start for this job."""
        with suppress(Fault):
            wait = await self._scheduler.call("explain_job", jobid, timeout_s=_ESTIMATE_TIMEOUT_S)
            return bool(wait and wait["start"])
        return False

    async def _estimates(self) -> dict[int, float]:
        """A listing does not depend on the scheduler."""
        with suppress(Fault):
            starts = await self._scheduler.call("get_estimates", timeout_s=_ESTIMATE_TIMEOUT_S)
            return {int(jobid): start for jobid, start in starts.items()}
        return {}


def _may_be_limited(jobs: Sequence[Job], limited_queues: set[str]) -> bool:
    if limited_queues and not limited_queues.isdisjoint(map(attrgetter("queue"), jobs)):
        return True
    return any(map(attrgetter("array_limit"), jobs))


def _with_start(job: Job, start: float) -> Job:
    return replace(job, estimated_start=start) if start and job.state is JobState.QUEUED else job


def _in_ascii(job: Job) -> Job:
    fields = Submission.__struct_fields__
    return replace(job, **{field: _spelt_out(getattr(job, field)) for field in fields})


def _spelt_out(value: Any) -> Any:
    if isinstance(value, dict):
        return {_spelt_out(key): _spelt_out(item) for key, item in value.items()}
    if isinstance(value, tuple):
        return tuple(map(_spelt_out, value))
    if isinstance(value, str):
        return printable(value).encode("ascii", "backslashreplace").decode()
    return value
