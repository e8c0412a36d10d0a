"""What it takes to bring a node up with an image, and to take it back."""

from collections.abc import Iterable, Sequence
from statistics import median
from typing import NamedTuple

from cobaltlike.config.settings import Rebuild, SystemSettings
from cobaltlike.model.images import ImageRecord
from cobaltlike.model.nodes import Node

_SLACK_S = 30


class Overhead(NamedTuple):
    """The time that a node takes before and after a job's script."""

    build_s: float = 0
    boot_s: float = 0  # All else that comes before the script.
    release_s: float = 0

    @property
    def setup_s(self) -> float:
        return self.build_s + self.boot_s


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
            )
            for record in records
            if record.boots_s
        }

    def of(self, pool: str, image: str) -> Overhead:
        """An image's overhead. One that is new to a pool is taken to be as slow as the slowest."""
        known = self._measured.get((pool, image))
        known = known or slowest(each for key, each in self._measured.items() if key[0] == pool)
        return known._replace(build_s=0) if self._rebuild(pool) is Rebuild.NEVER else known

    def lead_s(self, pool: str, image: str) -> float:
        """How long ahead to start, to be sure of a node: twice the usual, or else the deadlines."""
        settings = self._settings.pool(pool)
        deadlines_s = settings.build_timeout_s + settings.boot_timeout_s
        if (pool, image) not in self._measured:
            return deadlines_s
        return min(2 * self.of(pool, image).setup_s + _SLACK_S, deadlines_s)

    @property
    def copy_s(self) -> float:
        """The longest that a job's inputs may take, or its outputs."""
        return self._settings.staging_timeout_s

    def needs_build(self, node: Node, image: str, user: str | None) -> bool:
        return self._rebuild(node.pool).applies(node, image, user)

    def _rebuild(self, pool: str) -> Rebuild:
        return self._settings.pool(pool).rebuild


def _typical(times_s: Sequence[float]) -> float:
    return median(times_s) if times_s else 0
