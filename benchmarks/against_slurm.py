"""The same work on both, one after the other."""

import random
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from statistics import median
from typing import TypeVar

from benchmarks.figures import Row, median_ms, wait_for
from benchmarks.ours import Ours
from benchmarks.sites import Shape, Site, mixed_shapes
from benchmarks.slurm import Slurm

T = TypeVar("T")

_SAMPLES = 21


def latency() -> Iterator[Row]:
    ours, slurm = _on_both(_latency_ms, nodes=16)
    yield Row("qsub or sbatch to script start", "ms", ours[0], slurm[0], at_most=0.25)
    yield Row("Python API or srun to script start", "ms", ours[1], slurm[1], at_most=1)


def throughput() -> Iterator[Row]:
    yield Row("500 trivial jobs on 16 nodes", "/s", *_on_both(_jobs_per_s, nodes=16), at_least=6)


def deep_queue() -> Iterator[Row]:
    ours, slurm = _on_both(_deep_queue, nodes=1000)
    for work, unit, target in (
        ("Submissions, one job a call", "/s", {"at_least": 1}),
        ("Submissions, ours 100 a call", "/s", {"at_least": 5}),
        ("qstat or squeue, 10,000 jobs", "ms", {"at_most": 1}),
        ("Restart to first answer, 100,000 jobs", "s", {"at_most": 0.5}),
        ("Memory, 100,000 jobs", "MB", {"at_most": 2}),
    ):
        yield Row(work, unit, ours.pop(0), slurm.pop(0), **target)


def command() -> Iterator[Row]:
    (qsub, python), (sbatch, _) = _on_both(_command_ms, nodes=16)
    yield Row("One qsub or sbatch", "ms", qsub, sbatch)
    yield Row("One qsub, against a bare Python", "ms", qsub, python, at_most=3)


def _on_both(work: Callable[[Site], T], nodes: int) -> tuple[T, T]:
    """Each in a process of its own, since libslurm reads its settings once."""
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        ours, slurm = (pool.submit(_on, kind, nodes, work).result() for kind in (Ours, Slurm))
    return ours, slurm


def _on(kind: Callable[[int], Site], nodes: int, work: Callable[[Site], T]) -> T:
    with kind(nodes) as site:
        return work(site)


def _warm_up(site: Site) -> None:
    """Our nodes are off until they have had a job. Slurm's are always up."""
    site.submit(site.script, [Shape(site.nodes)])
    wait_for(lambda: site.starts() and not site.count(), "the first job")


def _fill(site: Site, size: int) -> None:
    site.submit(site.sleeper, [Shape(size, 60 + n) for n in range(site.nodes // size)])
    wait_for(lambda: not site.count(waiting=True), "a full machine", step_s=0.5)


def _latency_ms(site: Site) -> list[float]:
    pauses = random.Random(1)

    def sample(submit: Callable[[], None]) -> float:
        time.sleep(pauses.uniform(0.2, 1.2))  # So as not to lock on to anybody's timer.
        before = len(site.starts())
        began = time.time()
        submit()
        time.sleep(0.2)  # Looking would take a core from what is measured.
        started = wait_for(lambda: site.starts()[before:], "a start")[0]
        wait_for(lambda: not site.count(), "an end", step_s=0.1)
        return 1000 * (started - began)

    _warm_up(site)
    ways = site.submit_by_command, site.start_by_the_quickest_way
    return [median(sample(way) for _ in range(_SAMPLES)) for way in ways]


def _jobs_per_s(site: Site, jobs: int = 500) -> float:
    _warm_up(site)
    began = time.time()
    for _ in range(jobs):
        site.submit(site.script, [Shape()])
    wait_for(lambda: len(site.starts()) > jobs, "all starts", step_s=0.2)
    return jobs / (max(site.starts()) - began)


def _deep_queue(site: Site) -> list[float]:
    _fill(site, size=5)
    singly = site.submissions_per_s(mixed_shapes(10_000))
    assert len(site.listing()) == 10_200
    listing_ms = median_ms(site.listing, 9)
    in_batches = site.add_many(90_000) or singly
    memory_mb = site.memory_mb()
    restart_s = median(site.restart_s() for _ in range(3))
    assert site.count() == 100_200
    return [singly, in_batches, listing_ms, restart_s, memory_mb]


def _command_ms(site: Site) -> tuple[float, float]:
    _fill(site, size=site.nodes)
    python = [sys.executable, "-c", "pass"]
    pairs = [
        (median_ms(site.submit_by_command, 1), median_ms(lambda: subprocess.run(python), 1))
        for _ in range(100)
    ]
    return median(first for first, _ in pairs), median(second for _, second in pairs)
