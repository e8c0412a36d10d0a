"""The order in which waiting jobs are offered nodes."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from math import sqrt
from operator import attrgetter

from cobaltlike.config.settings import Policy, SchedulerSettings
from cobaltlike.model.jobs import JobSummary, Queue
from cobaltlike.parsing.formula import formula
from cobaltlike.planner.backfill import Rules, Tier
from cobaltlike.planner.prefilter import SortedJobs
from cobaltlike.planner.usage_history import UsageHistory

# How long an old job may be passed is measured in the site's own times, so that one set of
# numbers suits jobs of seconds and jobs of days.
_OF_LONGEST_RUN = 0.4
_OF_LONGEST_WAIT = 0.7
_MOST_RUNS = 4  # A wait that an outage caused must not set the scale.

#: A user who has had all the node time counts as having come this much later.
_PENALTY_S = 3600

#: An owner's expected run times by walltime and size, fair-share weight, and age penalty.
_Owner = tuple[Mapping[tuple[float, int], float], float, float]


class _Owners(dict[tuple[str, str | None, bool], _Owner]):
    """A cache of `Ranking._owner`, which is quicker than functools.cache."""

    def __init__(self, find: Callable[[str, str | None, bool], _Owner]) -> None:
        self._find = find

    def __missing__(self, key: tuple[str, str | None, bool]) -> _Owner:
        return self.setdefault(key, self._find(*key))


class Ranking:
    """Orders the waiting jobs by score, and within a score by the site's policy."""

    def __init__(self, settings: SchedulerSettings, usage_history: UsageHistory) -> None:
        self._settings = settings
        self._usage_history = usage_history
        protected = settings.protected_jobs
        self.rules = {
            Policy.FCFS: Rules(backfill=False),
            Policy.EASY: Rules(protected or 1),
            Policy.EASY_SJBF: Rules(protected or 1, shortest_first=True),
            Policy.DEFAULT: Rules(aged_jobs=protected or 4, ready_first=True),
        }[settings.policy]

    def tiers(
        self, now: float, jobs: Sequence[JobSummary], queues: Mapping[str, Queue]
    ) -> Iterator[Tier[JobSummary]]:
        """`jobs` are in the order of submission."""
        plain = {
            name: queue.priority for name, queue in queues.items() if queue.policy == "default"
        }
        scores = [
            job.score + plain[job.queue]
            if job.queue in plain
            else self.score(now, job, queues[job.queue])
            for job in jobs
        ]
        if len(set(scores)) == 1:
            yield self.tier(now, jobs)
            return
        by_score: dict[float, list[JobSummary]] = {}
        for job, score in zip(jobs, scores, strict=True):
            by_score.setdefault(score, []).append(job)
        for score in sorted(by_score, reverse=True):
            yield self.tier(now, by_score[score])

    def score(self, now: float, job: JobSummary, queue: Queue) -> float:
        score = job.score + queue.priority
        if queue.policy == "default":
            return score
        return score + formula(queue.policy).score(self._variables(now, job, queue))

    def tier(self, now: float, jobs: Sequence[JobSummary]) -> Tier[JobSummary]:
        """For jobs of one score. The cheapest goes first.

        A job costs its likely run time, weighted by its owner's share of the machine, over the
        square root of its wait. That stands in the loop, since a call for each job is slow.
        """
        if self._settings.policy is not Policy.DEFAULT or len(jobs) == 1:
            return Tier(_by_arrival(jobs))
        patience_s = self._patience_s(now)
        owners = _Owners(self._owner)
        least_s = patience_s / 100 + 1
        costs = []
        ages = []
        for job in jobs:
            run_times, weight, penalty_s = owners[job.user, job.project, job.preemptable]
            since = job.submitted + job.held_s if job.begin is None else job.waiting_since
            waited_s = now - since if since < now else 0.0
            costs.append(run_times[job.walltime_s, job.nodes] * weight / sqrt(waited_s + least_s))
            ages.append(since + penalty_s)
        by_rank = SortedJobs(jobs, costs)
        by_age = SortedJobs(jobs, ages)
        return Tier(by_rank, by_age, lambda job: job.waiting_since + patience_s)

    def _patience_s(self, now: float) -> float:
        run_s, wait_s = self._usage_history.longest_run_and_wait_s(now)
        return max(_OF_LONGEST_RUN * run_s, min(_OF_LONGEST_WAIT * wait_s, _MOST_RUNS * run_s))

    def _owner(self, user: str, project: str | None, preemptable: bool) -> _Owner:
        history = self._usage_history.of(preemptable)
        weighted_share = self._settings.fair_share * history.job_share(user, project)
        return history.run_times(user), 2**weighted_share, _PENALTY_S * weighted_share

    def _variables(self, now: float, job: JobSummary, queue: Queue) -> dict[str, float | str]:
        history = self._usage_history.of(job.preemptable)
        return {
            "queued_time": max(now - _arrival(job), 0),
            "hold_time": job.held_s,
            "total_etime": max(now - job.waiting_since, 0),
            "wall_time": job.walltime_s,
            "wall_time_p": history.run_time_s(job),
            "size": job.nodes,
            "queue_priority": queue.priority,
            "jobid": job.id,
            "score": job.score,
            "user_share": history.user_share(job.user),
            "project_share": history.project_share(job.user, job.project),
            "user_name": job.user,
            "project": job.project or "",
            "state": job.state.value,
        }


def _by_arrival(jobs: Sequence[JobSummary]) -> SortedJobs[JobSummary]:
    has_begin = any(map(attrgetter("begin"), jobs))
    return SortedJobs(jobs, list(map(_arrival, jobs)) if has_begin else None)


def _arrival(job: JobSummary) -> float:
    return max(job.submitted, job.begin or 0)
