"""Answers questions about the future. Callers share one forecast while it is fresh."""

from typing import Any

import msgspec

from cobaltlike.core.jobs import JobState, JobSummary
from cobaltlike.core.specs import Spec
from cobaltlike.core.stories import Outlook
from cobaltlike.scheduler.books import Books
from cobaltlike.scheduler.explanations import Forecast, sentence
from cobaltlike.scheduler.outlooks import outlooks
from cobaltlike.scheduler.situation import Situation

_FRESH_S = 2


class Oracle:
    def __init__(self, books: Books) -> None:
        self._books = books
        self._latest: tuple[int, Forecast] | None = None

    async def estimates(self) -> dict[str, float]:
        return (await self._forecast()).starts()

    async def outlooks(self) -> list[Outlook]:
        return outlooks(await self._forecast())

    async def explain(self, jobid: int) -> dict[str, Any] | None:
        forecast = await self._forecast()
        job = forecast.situation.jobs.get(jobid)
        return (
            _answer(forecast, job, f"Job {jobid}") if job and job.state is JobState.QUEUED else None
        )

    async def try_out(self, spec: Spec) -> dict[str, Any]:
        summary = await self._books.queue_manager.call("check_job", spec)
        await self._books.catch_up()
        job = msgspec.convert(summary, JobSummary)
        return _answer(Forecast(Situation(self._books, job)), job, "Submitted now, this job")

    async def _forecast(self) -> Forecast:
        books = self._books
        await books.catch_up()
        if self._latest:
            version, forecast = self._latest
            if (
                version == books.version
                and books.clock.seconds() < forecast.situation.now + _FRESH_S
            ):
                return forecast
        self._latest = books.version, Forecast(Situation(books))
        return self._latest[1]


def _answer(forecast: Forecast, job: JobSummary, subject: str) -> dict[str, Any]:
    wait = forecast.explain(job)
    return {"reason": sentence(subject, wait, forecast.situation.now), "start": wait.start}
