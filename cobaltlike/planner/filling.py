"""Starts pre-emptable jobs on the nodes that a plan leaves idle."""

from collections.abc import Callable, Iterable, Sequence

from cobaltlike.model.jobs import JobSummary
from cobaltlike.planner.backfill import Plan, Rules, RunLimits, Tier, plan
from cobaltlike.planner.placement import Layout, Request
from cobaltlike.planner.preemption import MARGIN_S, Claim
from cobaltlike.planner.timeline import Span, Timeline
from cobaltlike.planner.vlans import VlanTimeline

_RULES = Rules(protected=0, ready_first=True)


def fill(
    timeline: Timeline,
    claims: Iterable[Claim],
    jobs: Sequence[JobSummary],
    rank: Callable[[Sequence[JobSummary]], Iterable[Tier[JobSummary]]],
    asks: Iterable[Callable[[JobSummary], Request]],
    layout: Layout,
    limits: RunLimits | None = None,
    vlans: VlanTimeline | None = None,
) -> Plan:
    """Add to the timeline of a plan for the ordinary jobs. No pre-emptable job gets a promise.

    `asks` give a job's request for its whole walltime, and then for its shortest stay. So the jobs
    that can finish go first.
    """
    for claim in claims:
        timeline.take(Span(timeline.now, claim.start, claim.nodes))
    whole = Plan()
    for ask in asks:
        if timeline.free:
            rest = [job for job in jobs if str(job.id) not in whole.starts]
            part = plan(timeline, rank(rest), ask, _RULES, layout, limits, vlans)
            whole.starts |= part.starts
            whole.roles |= part.roles
    return whole


def shortest_stay_s(setup_s: float, grace_s: float) -> float:
    """A pre-emptable job starts only if its script can run so long, or to its end.

    That is the grace, and before it as much work as its start or its end costs.
    """
    return max(setup_s, grace_s, MARGIN_S) + MARGIN_S + grace_s
