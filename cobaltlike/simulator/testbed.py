"""The simulated machine, and what its disks hold where no node waits on standby."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from cobaltlike.config.imaging import NodeShare
from cobaltlike.config.settings import Rebuild
from cobaltlike.model.jobs import JobSummary
from cobaltlike.planner.placement import Layout, Request, by_loss


@dataclass(frozen=True)
class Testbed:
    """The simulated machine: its size, its build and boot times, and its rebuild policy."""

    nodes: int
    build_s: float = 0
    boot_s: float = 0  # After a build, or with the policy `never` after a change of image.
    rebuild: Rebuild = Rebuild.ALWAYS
    boot_aware: bool = True  # Else nodes are taken in the order of their names.
    firmware_s: float = 0  # From a power cycle until a build can begin.
    standby: NodeShare | None = None  # With one, each job gets a fresh disk and a managed image.


class Deploys(Protocol):
    """How long a job waits for its nodes, which follows from what they did before."""

    setup_s: float  # The longest such wait.
    build_node_s: float
    jobs_without_write: int

    def layout(self, waiting: Sequence[JobSummary], free: int) -> Layout: ...

    def request(self, plain: Request, job: JobSummary) -> Request:
        """The request with the nodes that would be ready sooner, as of the last `layout`."""

    def start(self, job: JobSummary, nodes: int, now: float) -> float:
        """When its script starts."""

    def release(self, job: JobSummary, nodes: int, now: float) -> None: ...

    def prepare(
        self, waiting: Sequence[JobSummary], promises: Sequence[tuple[JobSummary, int]], now: float
    ) -> float:
        """Work on the free nodes, some of which are promised. Returns when to go on with that."""


class DeploysOnDemand:
    """A node is built when a job gets it, unless the rebuild policy has kept that job's image."""

    def __init__(self, testbed: Testbed) -> None:
        self._testbed = testbed
        self._masks: dict[tuple[str, str], int] = {}
        self._build_s = 0 if testbed.rebuild is Rebuild.NEVER else testbed.build_s
        self.setup_s = testbed.firmware_s + self._build_s + testbed.boot_s
        self.build_node_s = 0.0
        self.jobs_without_write = 0
        self._are_kept = self.setup_s > 0 and testbed.rebuild is not Rebuild.ALWAYS
        self._is_aware = self._are_kept and testbed.boot_aware

    def layout(self, waiting: Sequence[JobSummary], free: int) -> Layout:
        if not self._is_aware:
            return Layout()
        return Layout(overwrite_order=by_loss(self._masks, map(self._key, waiting), free))

    def request(self, plain: Request, job: JobSummary) -> Request:
        if not self._is_aware:
            return plain
        return plain._replace(holding=self._holding(job), saving_s=self.setup_s)

    def start(self, job: JobSummary, nodes: int, now: float) -> float:
        stale = (nodes & ~self._holding(job)).bit_count()
        self.build_node_s += stale * self._build_s
        self.jobs_without_write += not (stale and self._build_s)
        if self._are_kept:
            others = ((key, mask & ~nodes) for key, mask in self._masks.items())
            self._masks = {key: mask for key, mask in others if mask}
            self._masks[self._key(job)] = self._holding(job) | nodes
        return now + self.setup_s if stale else now

    def release(self, job: JobSummary, nodes: int, now: float) -> None:
        """Its disks stay as they are."""

    def prepare(
        self, waiting: Sequence[JobSummary], promises: Sequence[tuple[JobSummary, int]], now: float
    ) -> float:
        return math.inf

    def _holding(self, job: JobSummary) -> int:
        return self._masks.get(self._key(job), 0)

    def _key(self, job: JobSummary) -> tuple[str, str]:
        return job.image, job.user if self._testbed.rebuild is Rebuild.USER_CHANGE else ""
