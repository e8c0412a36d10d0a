"""The free nodes that wait in the ramdisk, by the same rules as in the system daemon."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from cobaltlike.config.settings import Pool
from cobaltlike.model.demand import ImageUse
from cobaltlike.planner.standby import MOST_WRITES_AHEAD, likeliest_image, nodes_wanted, with_use


@dataclass
class _StandbyNode:
    awake: float  # When its agent is up, and its disk is erased.
    image: str | None = None
    written: float = 0  # When that image is on its disk.
    writes: int = 0


class StandbyNodes:
    """Each node is named by its bit in the planner's masks."""

    def __init__(self, pool: Pool, size: int, firmware_s: float, write_s: float) -> None:
        self.writes = 0
        self._pool = pool
        self._bound = pool.standby.of(size)
        self._firmware_s = firmware_s
        self._write_s = write_s
        self._nodes: dict[int, _StandbyNode] = {}
        self._uses: tuple[ImageUse, ...] = ()
        self._planned: Mapping[int, str] = {}
        self._jobs_write_until = 0.0

    @property
    def mask(self) -> int:
        return sum(self._nodes)

    def images(self) -> dict[str, int]:
        """The nodes that have each image, or are being written with it."""
        masks: Counter[str] = Counter()
        for bit, node in self._nodes.items():
            if node.image:
                masks[node.image] += bit
        return masks

    def next_change(self, now: float) -> float:
        """When a node next arrives in the ramdisk."""
        return min((n.awake for n in self._nodes.values() if n.awake > now), default=math.inf)

    def release(self, image: str, nodes: int, now: float) -> None:
        self._uses = with_use(self._uses, ImageUse(image, nodes.bit_count(), now))
        wanted = self._wanted(now)
        for bit in _bits(nodes):
            if len(self._nodes) < wanted:
                self._nodes[bit] = _StandbyNode(now + self._firmware_s)

    def collect(self, promises: Sequence[tuple[str, int]], now: float) -> None:
        """Wake the free nodes that the plan keeps for jobs with these images."""
        self._planned = {bit: image for image, nodes in promises for bit in _bits(nodes)}
        for bit in self._planned:
            if bit not in self._nodes and len(self._nodes) < self._bound:
                self._nodes[bit] = _StandbyNode(now + self._firmware_s)

    def power_down_surplus(self, now: float) -> None:
        others = sorted(self._nodes.keys() - self._planned, key=lambda bit: self._nodes[bit].awake)
        for bit in others[: max(len(self._nodes) - self._wanted(now), 0)]:
            if now >= self._nodes[bit].awake + self._pool.idle_time_s:
                del self._nodes[bit]

    def write_ahead(self, waiting: Sequence[ImageUse], now: float) -> None:
        others = (node for bit, node in self._nodes.items() if bit not in self._planned)
        held = Counter(node.image for node in others if node.image)
        for bit, node in self._nodes.items():
            if now < max(node.awake, node.written):
                continue
            if image := self._planned.get(bit):
                if image != node.image and node.writes < MOST_WRITES_AHEAD:
                    self._write(node, image, now)
            elif not node.writes and (image := likeliest_image(waiting, self._uses, held)):
                held[image] += 1
                self._write(node, image, now)

    def take(self, image: str, nodes: int, now: float) -> tuple[float, bool]:
        """When these nodes all have the image, and whether that means a wait for a write."""
        ready, writes = now, 0
        waits = False
        for bit in _bits(nodes):
            node = self._nodes.pop(bit, None) or _StandbyNode(now + self._firmware_s)
            if node.image == image:
                written = min(node.written, now + self._write_s)
            else:
                written = max(node.awake, now) + self._write_s
                writes += 1
            ready = max(ready, written)
            waits |= written > now
        self.writes += writes
        if writes:
            self._pause_writes(now, ready)
        return ready, waits

    def _write(self, node: _StandbyNode, image: str, now: float) -> None:
        node.image = image
        node.written = max(now, self._jobs_write_until) + self._write_s
        node.writes += 1
        self.writes += 1

    def _pause_writes(self, now: float, until: float) -> None:
        pause_s = min(max(until - max(now, self._jobs_write_until), 0), self._write_s)
        self._jobs_write_until = max(self._jobs_write_until, until)
        for node in self._nodes.values():
            node.written += pause_s if node.written > now else 0

    def _wanted(self, now: float) -> int:
        return min(nodes_wanted(self._uses, now - self._pool.standby_time_s), self._bound)


def _bits(mask: int) -> Iterator[int]:
    while mask:
        yield (lowest := mask & -mask)
        mask ^= lowest
