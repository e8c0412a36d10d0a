"""The free nodes that wait in the ramdisk, by the same rules as in the system daemon."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice

from cobaltlike.config.settings import Pool
from cobaltlike.model.demand import ImageUse
from cobaltlike.model.jobs import JobSummary
from cobaltlike.planner.placement import Layout, Request, by_loss
from cobaltlike.planner.standby import MOST_WRITES_AHEAD, likeliest_image, nodes_wanted, with_use
from cobaltlike.simulator.testbed import Testbed


@dataclass
class _StandbyNode:
    awake: float  # When its agent is up, and its disk is erased.
    image: str | None = None
    written: float = 0  # When that image is on its disk.
    writes: int = 0


class DeploysFromStandby:
    """Each node is named by its bit in the planner's masks."""

    def __init__(self, testbed: Testbed) -> None:
        assert testbed.standby is not None
        self.setup_s = testbed.firmware_s + testbed.build_s + testbed.boot_s
        self.build_node_s = 0.0
        self.jobs_without_write = 0
        self._testbed = testbed
        self._pool = Pool()
        self._bound = testbed.standby.of(testbed.nodes)
        self._nodes: dict[int, _StandbyNode] = {}
        self._uses: tuple[ImageUse, ...] = ()
        self._holding: Counter[str] = Counter()
        self._jobs_write_until = 0.0

    def layout(self, waiting: Sequence[JobSummary], free: int) -> Layout:
        self._holding = Counter()
        for bit, node in self._nodes.items():
            if node.image:
                self._holding[node.image] |= bit
        return Layout(overwrite_order=by_loss(self._holding, (job.image for job in waiting), free))

    def request(self, plain: Request, job: JobSummary) -> Request:
        return plain._replace(
            holding=self._holding[job.image],
            saving_s=self._testbed.build_s,
            standby=sum(self._nodes),
            standby_saving_s=self._testbed.firmware_s,
        )

    def start(self, job: JobSummary, nodes: int, now: float) -> float:
        write_s, writes, ready = self._testbed.build_s, 0, now
        for bit in _bits(nodes):
            node = self._nodes.pop(bit, None) or self._woken(now)
            if node.image == job.image:
                ready = max(ready, min(node.written, now + write_s))
            else:
                ready = max(ready, max(node.awake, now) + write_s)
                writes += 1
        self.build_node_s += writes * write_s
        self.jobs_without_write += ready == now
        if writes:
            self._pause_writes(now, ready)
        return ready + self._testbed.boot_s

    def release(self, job: JobSummary, nodes: int, now: float) -> None:
        self._uses = with_use(self._uses, ImageUse(job.image, job.nodes, now))
        for bit in islice(_bits(nodes), max(self._wanted(now) - len(self._nodes), 0)):
            self._nodes[bit] = self._woken(now)

    def prepare(
        self, waiting: Sequence[JobSummary], promises: Sequence[tuple[JobSummary, int]], now: float
    ) -> float:
        planned = {bit: job.image for job, nodes in promises for bit in _bits(nodes)}
        for bit in planned:
            if bit not in self._nodes and len(self._nodes) < self._bound:
                self._nodes[bit] = self._woken(now)
        self._power_down_surplus(planned, now)
        promised = {job.id for job, nodes in promises if nodes}
        others = [ImageUse(job.image, job.nodes) for job in waiting if job.id not in promised]
        self._write_ahead(planned, others, now)
        return min((time for time in self._changes(planned, now) if time > now), default=math.inf)

    def _changes(self, planned: Mapping[int, str], now: float) -> Iterator[float]:
        """When a node arrives or may be written, and when demand drops or a node is idle."""
        has_surplus = len(self._nodes) > self._wanted(now)
        for bit, node in self._nodes.items():
            yield node.written if bit in planned and node.awake <= now else node.awake
            if has_surplus:
                yield node.awake + self._pool.idle_time_s
        if self._nodes:
            yield from (use.time + self._pool.standby_time_s for use in self._uses)

    def _power_down_surplus(self, planned: Mapping[int, str], now: float) -> None:
        others = sorted(self._nodes.keys() - planned, key=lambda bit: self._nodes[bit].awake)
        for bit in others[: max(len(self._nodes) - self._wanted(now), 0)]:
            if now >= self._nodes[bit].awake + self._pool.idle_time_s:
                del self._nodes[bit]

    def _write_ahead(
        self, planned: Mapping[int, str], waiting: Sequence[ImageUse], now: float
    ) -> None:
        held = Counter(n.image for bit, n in self._nodes.items() if n.image and bit not in planned)
        for bit, node in self._nodes.items():
            if now < max(node.awake, node.written):
                continue
            if image := planned.get(bit):
                if image != node.image and node.writes < MOST_WRITES_AHEAD:
                    self._write(node, image, now)
            elif not node.writes and (image := likeliest_image(waiting, self._uses, held)):
                held[image] += 1
                self._write(node, image, now)

    def _write(self, node: _StandbyNode, image: str, now: float) -> None:
        node.image = image
        node.written = max(now, self._jobs_write_until) + self._testbed.build_s
        node.writes += 1
        self.build_node_s += self._testbed.build_s

    def _pause_writes(self, now: float, until: float) -> None:
        """Writes ahead stand still during a job's."""
        pause_s = min(max(until - max(now, self._jobs_write_until), 0), self._testbed.build_s)
        self._jobs_write_until = max(self._jobs_write_until, until)
        for node in self._nodes.values():
            node.written += pause_s if node.written > now else 0

    def _woken(self, now: float) -> _StandbyNode:
        return _StandbyNode(now + self._testbed.firmware_s)

    def _wanted(self, now: float) -> int:
        return min(nodes_wanted(self._uses, now - self._pool.standby_time_s), self._bound)


def _bits(mask: int) -> Iterator[int]:
    while mask:
        yield (lowest := mask & -mask)
        mask ^= lowest
