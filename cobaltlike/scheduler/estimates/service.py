"""Start estimates and reasons for waiting. Callers share one forecast while it is fresh."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import msgspec
from twisted.internet.defer import DeferredLock

from cobaltlike.model.job_timeline import StartEstimate
from cobaltlike.model.jobs import JobState, JobSummary
from cobaltlike.parsing.queries import Spec
from cobaltlike.scheduler.estimates.queue_forecast import start_estimates
from cobaltlike.scheduler.estimates.reasons import Forecast, sentence
from cobaltlike.scheduler.plan_thread import PlanThread
from cobaltlike.scheduler.snapshot import Snapshot
from cobaltlike.scheduler.state import SchedulerState

T = TypeVar("T")

_FRESH_S = 2
#: Estimates that were slow to make are given out for so many times as long, whatever changes.
_REUSE = 50
_LONGEST_REUSE_S = 60
_SLOW_S = 0.02


class Estimator:
    """Answers when jobs should start and why they wait, from a cached Forecast."""

    def __init__(self, db: SchedulerState, plan_thread: PlanThread) -> None:
        self._db = db
        self._plan_thread = plan_thread
        self._latest: tuple[int, Forecast] | None = None
        self._estimates: dict[str, float] = {}
        self._estimated_at = self._reuse_s = 0.0
        self._estimating = DeferredLock()

    async def estimates(self) -> dict[str, float]:
        clock = self._db.clock
        async with self._estimating:
            if not 0 <= clock.seconds() - self._estimated_at < self._reuse_s:
                forecast = await self._forecast()
                began = clock.seconds()
                self._estimates = await self._ask_forecast(forecast, Forecast.starts)
                self._estimated_at = clock.seconds()
                took_s = clock.seconds() - began
                self._reuse_s = min(_REUSE * took_s, _LONGEST_REUSE_S) * (took_s > _SLOW_S)
        return self._estimates

    async def start_estimates(self) -> list[StartEstimate]:
        return await self._ask_forecast(await self._forecast(), start_estimates)

    async def explain(self, jobid: int) -> dict[str, Any] | None:
        forecast = await self._forecast()
        job = forecast.snapshot.jobs.get(jobid)
        if not job or job.state is not JobState.QUEUED:
            return None
        return await self._ask_forecast(forecast, partial(_answer, job, f"Job {jobid}"))

    async def try_out(self, spec: Spec) -> dict[str, Any]:
        summary = await self._db.queue_manager.call("check_job", spec)
        await self._db.catch_up()
        job = msgspec.convert(summary, JobSummary)
        forecast = Forecast(Snapshot(self._db, job))
        return await self._ask_forecast(forecast, partial(_answer, job, "Submitted now, this job"))

    async def _ask_forecast(self, forecast: Forecast, question: Callable[[Forecast], T]) -> T:
        return await self._plan_thread.run(forecast.snapshot, partial(question, forecast))

    async def _forecast(self) -> Forecast:
        db = self._db
        await db.catch_up()
        if self._latest:
            version, forecast = self._latest
            if version == db.version and 0 <= db.clock.seconds() - forecast.snapshot.now < _FRESH_S:
                return forecast
        self._latest = db.version, Forecast(Snapshot(db))
        return self._latest[1]


def _answer(job: JobSummary, subject: str, forecast: Forecast) -> dict[str, Any]:
    wait = forecast.explain(job)
    return {"reason": sentence(subject, wait, forecast.snapshot.now), "start": wait.start}
