"""What the jobs that have ended say about those that wait."""

from collections.abc import Mapping
from functools import lru_cache

from cobaltlike.model.jobs import JobSummary, PastRun, Usage

KEPT_RUNS = 12

_EVERYONE = "all"
#: The longest run and the longest wait fade this slowly, so that a quiet week does not erase them.
_LONGEST_HALF_LIFE_S = 45 * 86400
_FADING = 0.75  # The weight of a run, against the one after it.
_LIKENESS = 4  # The weight of a run with the same walltime, and again of one with the same size.
_SHORTEST_S = 10
_KNOWN_USERS = 256


class UsageHistory:
    """Predicts run times and computes fair shares from the jobs that have ended."""

    def __init__(self, usage: Mapping[str, Usage], half_life_s: float) -> None:
        self._usage = usage
        self._half_life_s = half_life_s

    def learn(self, job: JobSummary, waited_s: float, ran_s: float, now: float) -> dict[str, Usage]:
        """The records that change because this job has ended."""
        node_s = ran_s * job.nodes
        run = PastRun(ran_s, job.walltime_s, job.nodes)
        user = f"user {job.user}"
        everyone = self._usage.get(_EVERYONE, Usage())
        fading = _left(now - everyone.at, _LONGEST_HALF_LIFE_S)
        runs = (*self._usage.get(user, Usage()).runs, run)[-KEPT_RUNS:]
        records = {
            user: Usage(now, self._used(user, now) + node_s, runs),
            _EVERYONE: Usage(
                now,
                self._used(_EVERYONE, now) + node_s,
                longest_run_s=max(everyone.longest_run_s * fading, ran_s),
                longest_wait_s=max(everyone.longest_wait_s * fading, waited_s),
            ),
        }
        project = job.project and f"project {job.project}"
        if project:
            records[project] = Usage(now, self._used(project, now) + node_s)
        return records

    def run_time_s(self, job: JobSummary) -> float:
        """The expected run time: a mean of the user's similar jobs, biased towards short ones."""
        return self.run_times(job.user)[job.walltime_s, job.nodes]

    def run_times(self, user: str) -> Mapping[tuple[float, int], float]:
        """The run time of any job of this user's, by its walltime and size."""
        usage = self._usage.get(f"user {user}")
        return _run_times_from(usage.runs if usage else ())

    def user_share(self, user: str) -> float:
        """The user's share of all the node time that was used lately."""
        return self._share(f"user {user}")

    def project_share(self, project: str | None) -> float:
        return self._share(f"project {project}") if project else 0

    def longest_run_and_wait_s(self, now: float) -> tuple[float, float]:
        """The longest run and the longest wait, lately."""
        everyone = self._usage.get(_EVERYONE, Usage())
        fading = _left(now - everyone.at, _LONGEST_HALF_LIFE_S)
        return everyone.longest_run_s * fading, everyone.longest_wait_s * fading

    def _share(self, key: str) -> float:
        everyone = self._usage.get(_EVERYONE)
        return self._used(key, everyone.at) / everyone.node_s if everyone and everyone.node_s else 0

    def _used(self, key: str, now: float) -> float:
        usage = self._usage.get(key)
        return usage.node_s * _left(now - usage.at, self._half_life_s) if usage else 0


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
