"""One image to many real agents, over slow links, beside other ways to send a file."""

import random
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

from benchmarks import other_senders
from benchmarks.agent_site import AgentSite
from benchmarks.figures import Row, cpu_s
from benchmarks.links import HEAD, MBIT, Links
from cobaltlike.agent.image_file import Format
from cobaltlike.agent.storage.partitions import MARGIN
from cobaltlike.imaging.packing import ImageFile, pack_into, stream_extents

NODES = 16
SIZE = 100_000_000
#: Places in the chain, from 0.
SLOW, KILLED = 4, 10

_DISK = 128 << 20


class _Result(NamedTuple):
    seconds: float  # From when the first write began, until the last had ended.
    sent_mb: float  # By the head.
    cpu_s: float  # Of the agents, the image store and the system daemon.


def relay() -> Iterator[Row]:
    with ExitStack() as exits:
        bench = _Bench(exits)
        one, every = bench.deploy(1), bench.deploy(NODES)
        work = f"100 MB to {NODES} nodes"
        yield Row(f"{work}, against one node", "s", every.seconds, one.seconds, at_most=1.3)
        yield Row("The head sends, against one copy", "MB", every.sent_mb, SIZE / 1e6, at_most=1.5)
        yield Row("Its processor time, against two cores", "s", every.cpu_s, 2 * every.seconds)
        for name, send in (
            ("one HTTP server", other_senders.by_http),
            ("aria2", other_senders.by_aria2),
            ("udpcast", other_senders.by_udpcast),
        ):
            other_s = send(bench.file, bench.links.hosts)
            yield Row(f"{work}, against {name}", "s", every.seconds, other_s, at_most=1)
        faulty = bench.deploy(NODES, kill_after_s=one.seconds / 2)
        work = "One killed and one slow, against one node"
        yield Row(work, "s", faulty.seconds, one.seconds, at_most=2)
        behind = bench.deploy(NODES, slow_first=2)
        work = "The first two slow, against one node"
        yield Row(work, "s", behind.seconds, one.seconds, at_most=2)


class _Bench:
    def __init__(self, exits: ExitStack) -> None:
        self._folder = Path(exits.enter_context(tempfile.TemporaryDirectory(prefix="bench-")))
        self._data = random.Random(1).randbytes(SIZE)
        packed = pack_into(self._folder, stream_extents([self._data]), SIZE, lambda *_: None)
        image = ImageFile(*packed, Format.FILESYSTEM, SIZE + 4 * MARGIN, [])
        self.file = image.path
        self.links = Links(NODES, exits)
        self._site = AgentSite(self._folder / "lab", HEAD, self.links.hosts, "never", exits)
        self._site.add_image(image)

    def deploy(self, count: int, kill_after_s: float | None = None, slow_first: int = 0) -> _Result:
        """With a kill, another node is slow from the start. Slow and killed nodes do not count."""
        self._site.wait_until_off()
        disks = [self._folder / f"disk{number}" for number in range(count)]
        for disk in disks:
            with disk.open("wb") as file:
                file.truncate(_DISK)
        with self._site.deploy(disks) as agents:
            sent, daemons_s = self.links.sent_by_head(), self._daemons_s()
            began = {agent: agent.next_mark() for agent in agents}
            chain = sorted(agents, key=lambda agent: began[agent].time)
            first = began[chain[0]].time
            for slow in chain[:slow_first]:
                self.links.limit(slow.host, MBIT / 10)
            del chain[:slow_first]
            if kill_after_s:
                killed, slow = chain.pop(KILLED), chain.pop(SLOW)
                self.links.limit(slow.host, MBIT / 10)
                time.sleep(max(first + kill_after_s - time.monotonic(), 0))
                self.links.cut(killed.host)
                killed.process.kill()
            ended = {agent: agent.next_mark() for agent in chain}
            result = _Result(
                max(mark.time for mark in ended.values()) - first,
                (self.links.sent_by_head() - sent) / 1e6,
                sum(ended[one].cpu_s - began[one].cpu_s for one in chain)
                + (self._daemons_s() - daemons_s),
            )
        for agent in chain:
            if not agent.disk.read_bytes().startswith(self._data, MARGIN):
                raise RuntimeError(f"the disk at {agent.host.address} does not have the image")
        for agent in agents:
            agent.disk.unlink()
            self.links.mend(agent.host)
        times = " ".join(f"{mark.time - first:.1f}" for mark in ended.values())
        print(f"  ended after {times} s; the head sent {result.sent_mb:.0f} MB", file=sys.stderr)
        return result

    def _daemons_s(self) -> float:
        return sum(cpu_s(self._site.pid(name)) for name in ("image-store", "system"))
