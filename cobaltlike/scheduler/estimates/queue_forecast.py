"""The whole queue's explanations at once. Jobs that are alike share one, so it stays cheap."""

from collections.abc import Hashable

from cobaltlike.model.job_timeline import StartEstimate
from cobaltlike.model.jobs import JobState, JobSummary
from cobaltlike.planner.timeline import Span
from cobaltlike.scheduler.estimates.reasons import Forecast

#: So many of the earliest jobs come with their nodes.
DRAWN = 200
#: So many kinds of job that have no place in the plan are explained, the oldest first.
KINDS = 1000


def start_estimates(forecast: Forecast) -> list[StartEstimate]:
    spans = forecast.spans
    drawn = {key: spans[key] for key in sorted(spans, key=lambda key: spans[key].start)[:DRAWN]}
    found: dict[Hashable, StartEstimate] = {}
    rest = StartEstimate([], "is too far back in the queue for a forecast")
    room = KINDS
    for job in forecast.snapshot.jobs.values():
        if job.state is not JobState.QUEUED:
            continue
        kind = forecast.kind(job)
        is_planned = str(job.id) in spans
        if kind not in found and (is_planned or room):
            found[kind] = _start_estimate(forecast, job, drawn.get(str(job.id)))
            if not is_planned:
                room -= 1
        found.get(kind, rest).jobs.append(job.id)
    return [*found.values(), rest] if rest.jobs else list(found.values())


def _start_estimate(forecast: Forecast, job: JobSummary, span: Span | None) -> StartEstimate:
    wait = forecast.explain(job)
    reason = f"{wait.reason}. {wait.aside}".rstrip(". ")
    if span is None:
        return StartEstimate([], reason, wait.start, at_limit=forecast.is_at_limit(job))
    nodes = tuple(forecast.snapshot.machine.names(span.nodes))
    return StartEstimate([], reason, span.start, forecast.setup_s(job, span), nodes)
