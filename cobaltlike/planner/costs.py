"""What it takes to bring a node up with an image, and to take it back."""

from collections.abc import Iterable, Sequence
from statistics import median
from typing import NamedTuple

from cobaltlike.config.settings import Rebuild, SystemSettings
from cobaltlike.model.images import ImageRecord
from cobaltlike.model.managed_images import is_managed
from cobaltlike.model.nodes import Node

_SLACK_S = 30


class Overhead(NamedTuple):
    """The time that a node takes before and after a job's script."""

    build_s: float = 0
    boot_s: float = 0  # All else that comes before the script.
    release_s: float = 0
    wake_s: float = 0  # For a managed image, the firmware. An entry image's build includes that.

    @property
    def setup_s(self) -> float:
        return self.wake_s + self.build_s + self.boot_s


def slowest(overheads: Iterable[Overhead]) -> Overhead:
    return Overhead(*map(max, zip(Overhead(), *overheads, strict=True)))


class Costs:
    """Estimates the overhead of each image in each pool from the measured times."""

    def __init__(self, settings: SystemSettings, records: Iterable[ImageRecord]) -> None:
        self._settings = settings
        self._measured = {
            (record.pool, record.image): Overhead(
                _typical(record.builds_s),
                _typical(record.boots_s) + _typical(record.extras_s),
                _typical(record.releases_s),
                _typical(record.wakes_s),
            )
            for record in records
            if record.boots_s
        }
        self._estimated: dict[tuple[str, str], Overhead] = {}

    def of(self, pool: str, image: str) -> Overhead:
        if (pool, image) not in self._estimated:
            known = self._estimate(pool, image)
            never_builds = self._rebuild(pool) is Rebuild.NEVER
            self._estimated[pool, image] = known._replace(build_s=0) if never_builds else known
        return self._estimated[pool, image]

    def lead_s(self, pool: str, image: str) -> float:
        """How long ahead to start, to be sure of a node: twice the usual, or else the deadlines."""
        settings = self._settings.pool(pool)
        deadlines_s = settings.build_timeout_s + settings.boot_timeout_s
        if (pool, image) not in self._measured:
            return deadlines_s
        return min(2 * self.of(pool, image).setup_s + _SLACK_S, deadlines_s)

    def wake_s(self, pool: str) -> float:
        """How long the pool's nodes take from a power cycle until their agent calls."""
        own = (each for (its_pool, _), each in self._measured.items() if its_pool == pool)
        return max((each.wake_s for each in own), default=0)

    @property
    def copy_s(self) -> float:
        """The longest that a job's inputs may take, or its outputs."""
        return self._settings.staging_timeout_s

    @property
    def depend_on_user(self) -> bool:
        return any(pool.rebuild is Rebuild.USER_CHANGE for pool in self._settings.pools.values())

    def needs_build(self, node: Node, image: str, user: str | None) -> bool:
        return self._rebuild(node.pool).applies(node, image, user)

    def _estimate(self, pool: str, image: str) -> Overhead:
        """What has not been measured is taken to be as slow as the pool's slowest of its kind."""
        known = self._measured.get((pool, image))
        if known and not (is_managed(image) and 0 in (known.wake_s, known.build_s)):
            return known
        in_pool = {key[1]: each for key, each in self._measured.items() if key[0] == pool}
        same = [each for name, each in in_pool.items() if is_managed(name) == is_managed(image)]
        worst = slowest(same or in_pool.values())
        if known is None:
            return worst
        # It has only met nodes that were awake, or that had it already.
        wake_s = known.wake_s or worst.wake_s
        return known._replace(wake_s=wake_s, build_s=known.build_s or worst.build_s)

    def _rebuild(self, pool: str) -> Rebuild:
        return self._settings.pool(pool).rebuild


def _typical(times_s: Sequence[float]) -> float:
    return median(times_s) if times_s else 0
