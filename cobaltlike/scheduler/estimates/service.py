"""Answers questions about the future. Callers share one forecast while it is fresh."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import msgspec
from twisted.internet.defer import DeferredLock

from cobaltlike.model.job_timeline import Outlook
from cobaltlike.model.jobs import JobState, JobSummary
from cobaltlike.parsing.queries import Spec
from cobaltlike.scheduler.estimates.queue_forecast import outlooks
from cobaltlike.scheduler.estimates.reasons import Forecast, sentence
from cobaltlike.scheduler.plan_thread import Thinker
from cobaltlike.scheduler.snapshot import Situation
from cobaltlike.scheduler.state import Books

T = TypeVar("T")

_FRESH_S = 2
#: Estimates that were slow to make are given out for so many times as long, whatever changes.
_REUSE = 50
_LONGEST_REUSE_S = 60
_SLOW_S = 0.02


class Oracle:
    def __init__(self, books: Books, thinker: Thinker) -> None:
        self._books = books
        self._thinker = thinker
        self._latest: tuple[int, Forecast] | None = None
        self._estimates: dict[str, float] = {}
        self._estimated_at = self._reuse_s = 0.0
        self._estimating = DeferredLock()

    async def estimates(self) -> dict[str, float]:
        clock = self._books.clock
        async with self._estimating:
            if not 0 <= clock.seconds() - self._estimated_at < self._reuse_s:
                forecast, began = await self._forecast(), clock.seconds()
                self._estimates = await self._consult(forecast, Forecast.starts)
                self._estimated_at, took_s = clock.seconds(), clock.seconds() - began
                self._reuse_s = min(_REUSE * took_s, _LONGEST_REUSE_S) * (took_s > _SLOW_S)
        return self._estimates

    async def outlooks(self) -> list[Outlook]:
        return await self._consult(await self._forecast(), outlooks)

    async def explain(self, jobid: int) -> dict[str, Any] | None:
        forecast = await self._forecast()
        if not (job := forecast.situation.jobs.get(jobid)) or job.state is not JobState.QUEUED:
            return None
        return await self._consult(forecast, partial(_answer, job, f"Job {jobid}"))

    async def try_out(self, spec: Spec) -> dict[str, Any]:
        summary = await self._books.queue_manager.call("check_job", spec)
        await self._books.catch_up()
        job = msgspec.convert(summary, JobSummary)
        forecast = Forecast(Situation(self._books, job))
        return await self._consult(forecast, partial(_answer, job, "Submitted now, this job"))

    async def _consult(self, forecast: Forecast, question: Callable[[Forecast], T]) -> T:
        return await self._thinker.run(forecast.situation, partial(question, forecast))

    async def _forecast(self) -> Forecast:
        books = self._books
        await books.catch_up()
        if self._latest:
            version, forecast = self._latest
            if (
                version == books.version
                and 0 <= books.clock.seconds() - forecast.situation.now < _FRESH_S
            ):
                return forecast
        self._latest = books.version, Forecast(Situation(books))
        return self._latest[1]


def _answer(job: JobSummary, subject: str, forecast: Forecast) -> dict[str, Any]:
    wait = forecast.explain(job)
    return {"reason": sentence(subject, wait, forecast.situation.now), "start": wait.start}
