"""What the jobs that have ended say about those that wait."""

from collections.abc import Mapping
from functools import cached_property, lru_cache
from statistics import fmean
from types import MappingProxyType
from typing import NamedTuple

from msgspec.structs import replace

from cobaltlike.model.jobs import JobSummary, PastRun, Usage
from cobaltlike.model.projects import Project
from cobaltlike.model.quotas import Holder

KEPT_RUNS = 12

#: The keys of the pre-emptable jobs' records begin with this.
_PREEMPTABLE = "preemptable "
#: The longest run and the longest wait fade this slowly, so that a quiet week does not erase them.
_LONGEST_HALF_LIFE_S = 45 * 86400
_FADING = 0.75  # The weight of a run, against the one after it.
_LIKENESS = 4  # The weight of a run with the same walltime, and again of one with the same size.
_SHORTEST_S = 10
_KNOWN_USERS = 256


class Standing(NamedTuple):
    """Where a user or a project stands in fair share."""

    node_hours: float  # Its recent usage, which fades with the half-life.
    used: float  # That, as a fraction of everyone's.
    entitled: float | None  # A project's share, as a fraction of all projects' shares.
    load: float  # From 0 to 1. The higher it is, the later its jobs go.


class UsageHistory:
    """Predicts run times and computes fair shares from the jobs that have ended.

    Pre-emptable jobs have records of their own, which `of` gives. `usage` may change while this
    is in use, but `projects` may not.
    """

    def __init__(
        self,
        usage: Mapping[str, Usage],
        half_life_s: float,
        projects: Mapping[str, Project] = MappingProxyType({}),
        preemptable: bool = False,
    ) -> None:
        self._usage = usage
        self._half_life_s = half_life_s
        self._projects = projects
        self._prefix = _PREEMPTABLE if preemptable else ""
        self._everyone = f"{self._prefix}all"
        self._weighted_total: tuple[Usage | None, float] = None, 0

    def of(self, preemptable: bool) -> "UsageHistory":
        """The history of the pre-emptable jobs, or of the others."""
        return self if preemptable == bool(self._prefix) else self._other

    def learn(self, job: JobSummary, waited_s: float, ran_s: float, now: float) -> dict[str, Usage]:
        """The records that change because this job has ended."""
        own = self.of(job.preemptable)
        records = own.charge(job, ran_s, now)
        user = own._key("user", job.user)
        runs = *records[user].runs, PastRun(ran_s, job.walltime_s, job.nodes)
        records[user] = replace(records[user], runs=runs[-KEPT_RUNS:])
        everyone = records[own._everyone]
        records[own._everyone] = replace(
            everyone,
            longest_run_s=max(everyone.longest_run_s, ran_s),
            longest_wait_s=max(everyone.longest_wait_s, waited_s),
        )
        return records

    def charge(self, job: JobSummary, ran_s: float, now: float) -> dict[str, Usage]:
        """As `learn`, for a run that was cut short, and so says nothing about run times."""
        own = self.of(job.preemptable)

        def used(key: str) -> float:
            return own._used(key, now) + ran_s * job.nodes

        user = own._key("user", job.user)
        records = {
            user: Usage(now, used(user), self._usage.get(user, Usage()).runs),
            own._everyone: Usage(now, used(own._everyone), (), *own.longest_run_and_wait_s(now)),
        }
        if job.project:
            project = own._key("project", job.project)
            records[project] = Usage(now, used(project))
        return records

    def run_time_s(self, job: JobSummary) -> float:
        """The expected run time: a mean of the user's similar jobs, biased towards short ones."""
        return self.of(job.preemptable).run_times(job.user)[job.walltime_s, job.nodes]

    def run_times(self, user: str) -> Mapping[tuple[float, int], float]:
        """The run time of any job of this user's, by its walltime and size."""
        usage = self._usage.get(self._key("user", user))
        return _run_times_from(usage.runs if usage else ())

    def user_share(self, user: str) -> float:
        """The user's share of all the node time that was used lately."""
        return self._fraction(self._key("user", user))

    def project_share(self, user: str, project: str | None) -> float:
        """The project's load. A user whose job has no project, or only a label, stands alone."""
        if project is None or project not in self._projects:
            return self.user_share(user)
        return self._load(self._key("project", project), project)

    def job_share(self, user: str, project: str | None) -> float:
        """From 0 to 1: how much the user and the project have had, for the project's share."""
        if project is None or project not in self._projects:
            return self.user_share(user)
        own = self._load(self._key("user", user), project)
        return (own + self.project_share(user, project)) / 2

    def standing(self, holder: Holder, now: float) -> Standing:
        key = self._key(*holder)
        hours = self._used(key, now) / 3600
        used = self._fraction(key)
        if holder.kind == "user" or holder.name not in self._projects:
            return Standing(hours, used, None, used)
        entitled = self._weights[holder.name] / len(self._weights)
        return Standing(hours, used, entitled, self._load(key, holder.name))

    def longest_run_and_wait_s(self, now: float) -> tuple[float, float]:
        """The longest run and the longest wait, lately."""
        everyone = self._usage.get(self._everyone, Usage())
        fading = _left(now - everyone.at, _LONGEST_HALF_LIFE_S)
        return everyone.longest_run_s * fading, everyone.longest_wait_s * fading

    @cached_property
    def _other(self) -> "UsageHistory":
        return UsageHistory(self._usage, self._half_life_s, self._projects, not self._prefix)

    @cached_property
    def _weights(self) -> dict[str, float]:
        """Each project's share over the mean share."""
        mean = fmean(project.share for project in self._projects.values())
        return {name: project.share / mean for name, project in self._projects.items()}

    def _load(self, key: str, project: str) -> float:
        """As `_fraction`, when each project's usage is first divided by its weight.

        Projects that have used the machine in the ratio of their shares have the same load.
        """
        everyone = self._usage.get(self._everyone)
        if everyone is not self._weighted_total[0]:
            parts = (
                self._fraction(self._key("project", name)) * (1 / weight - 1)
                for name, weight in self._weights.items()
            )
            self._weighted_total = everyone, 1 + sum(parts)
        fraction = self._fraction(key)
        return fraction and min(fraction / self._weights[project] / self._weighted_total[1], 1)

    def _fraction(self, key: str) -> float:
        everyone = self._usage.get(self._everyone)
        return self._used(key, everyone.at) / everyone.node_s if everyone and everyone.node_s else 0

    def _used(self, key: str, now: float) -> float:
        usage = self._usage.get(key)
        return usage.node_s * _left(now - usage.at, self._half_life_s) if usage else 0

    def _key(self, kind: str, name: str) -> str:
        return f"{self._prefix}{kind} {name}"


def _left(age_s: float, half_life_s: float) -> float:
    return float(0.5 ** (max(age_s, 0) / half_life_s))


class _RunTimes(dict[tuple[float, int], float]):
    """How long a user's jobs should run, by their walltime and size."""

    def __init__(self, runs: tuple[PastRun, ...]) -> None:
        self._runs = runs
        self._sizes = {run.nodes for run in runs}

    def __missing__(self, shape: tuple[float, int]) -> float:
        walltime_s, size = shape
        if not self._runs:
            return walltime_s
        is_new = size and size not in self._sizes  # One such size is as unlike as another.
        self[shape] = self[walltime_s, 0] if is_new else _predict(self._runs, *shape)
        return self[shape]


#: By the runs themselves, so that what was worked out lasts until the user's next job ends.
_run_times_from = lru_cache(maxsize=_KNOWN_USERS)(_RunTimes)


def _predict(runs: tuple[PastRun, ...], walltime_s: float, size: int) -> float:
    total = weights = 0.0
    for age, run in enumerate(reversed(runs)):
        likeness = (run.walltime_s == walltime_s) + (run.nodes == size)
        weight = _FADING**age * _LIKENESS**likeness
        total += weight * max(min(run.ran_s, walltime_s), _SHORTEST_S) ** -0.5
        weights += weight
    return min((weights / total) ** 2, walltime_s)
