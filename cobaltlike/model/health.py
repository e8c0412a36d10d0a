"""How a daemon is doing, as it tells the dashboard and `cobaltlike status`."""

from bisect import bisect_left
from collections import Counter

from msgspec import Struct, field

#: The upper bounds of a histogram's buckets. One more bucket takes the rest.
CALL_BOUNDS_S = (0.001, 0.005, 0.025, 0.1, 0.5, 2.5, 10, 60)
STEP_BOUNDS_S = (1, 5, 15, 60, 180, 600, 1800, 7200)

#: A daemon that gives no answer in this time counts as down.
HEALTH_TIMEOUT_S = 8
#: Shorter, since the system daemon may have to pass the question on.
FORKER_TIMEOUT_S = 6

_GRACE_S = 60

OUTAGE_KINDS = (
    "boot-files",
    "probe",
    "forker",
    "builds",
    "prologue",
    "epilogue",
    "power",
    "network",
    "switch",
    "image-store",
    "agent",
    "hardware",
    "erase",
    "disks",
)

#: The commands and readings that failed in this process, by power controller.
power_failures: Counter[str] = Counter()


class Histogram(Struct):
    """How many values fell in each bucket, and their sum."""

    bounds: tuple[float, ...]
    counts: list[int]
    total: float = 0

    @classmethod
    def empty(cls, bounds: tuple[float, ...]) -> "Histogram":
        return cls(bounds, [0] * (len(bounds) + 1))

    def observe(self, value: float) -> None:
        self.counts[bisect_left(self.bounds, value)] += 1
        self.total += value


class PeriodicTask(Struct):
    """A periodic method."""

    period_s: float
    succeeded: float | None = None
    problem: str | None = None  # Of its last run.


class Outage(Struct, frozen=True):
    """Trouble with something that nodes share. Jobs wait for it to end."""

    kind: str
    since: float
    problem: str


class WorkCounts(Struct, omit_defaults=True):
    """What a daemon has counted for the metrics. Each fills in its own fields."""

    step_times: dict[str, dict[str, Histogram]] = {}  # Of deploys, by pool and step.
    step_failures: dict[str, dict[str, int]] = {}  # Likewise.
    ended_jobs: dict[str, int] = {}  # By outcome.
    images: int = 0  # The versions in the image store now,
    image_bytes: int = 0  # and their size.
    consoles: dict[str, int] = {}  # By their present state.


class Health(Struct):
    """A daemon's report on its calls, its periodic methods and the site."""

    version: str
    started: float
    now: float
    calls: dict[str, Histogram]
    periodic_tasks: dict[str, PeriodicTask]
    power_failures: dict[str, int]
    outages: list[Outage]
    counts: WorkCounts = field(default_factory=WorkCounts)

    def troubles(self) -> list[str]:
        """The outages, and the periodic methods that failed last time or are overdue."""
        return [outage.problem for outage in self.outages] + [
            f"{name} failed: {task.problem}" if task.problem else f"{name} is overdue"
            for name, task in self.periodic_tasks.items()
            if task.problem
            or self.now > (task.succeeded or self.started) + 2 * task.period_s + _GRACE_S
        ]
