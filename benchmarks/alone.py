"""Work that has no peer in Slurm, each against a floor or against a smaller self."""

import math
import multiprocessing
import os
import sqlite3
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from statistics import median, quantiles

from benchmarks.figures import Row, median_ms, seconds, wait_for
from benchmarks.ours import Ours
from benchmarks.planning import busy_state, one_pass, plain_sort
from benchmarks.sites import Shape, mixed_shapes
from cobaltlike.client._connection import Connection
from cobaltlike.lab.layout import OUTLETS

_SMALL_CALLS = {
    "queue-manager": ("get_jobs", [{"jobid": 1000, "state": "*"}]),
    "system": ("get_resources", [{"name": "node01", "state": "*"}]),
    "scheduler": ("get_reservations", [{"name": "*"}]),
}
_BOOT_S = 10
_STAGGER_S = 0.5
_IDLE_S = 60
_COPY_HISTORY = """
    WITH RECURSIVE ids (id) AS (SELECT 1001 UNION ALL SELECT id + 1 FROM ids WHERE id < 1000999)
    INSERT INTO history SELECT id, json_set(record, '$.id', id, '$.submit_key', 'k' || id)
    FROM ids, (SELECT record FROM history WHERE key = 1000);
    INSERT OR IGNORE INTO submit_keys SELECT 'root k' || key, key FROM history;
    UPDATE counters SET record = '1000999' WHERE key = 'job'
"""


def planning() -> Iterator[Row]:
    pass_ms, sort_ms = _planning_ms(10_000, 100_000)
    yield Row("A pass over 100,000 jobs, against a sort", "ms", pass_ms, sort_ms, at_most=5)
    untimed = _planning_ms(10_000, 100_000, is_timed=False)
    yield Row("The same, with no build times known", "ms", *untimed, at_most=5)
    by_need_ms = _planning_ms(10_000, 100_000, expressions=100)[0]
    yield Row("With 100 expressions, against none: a pass", "ms", by_need_ms, pass_ms, at_most=2)
    for what, size in (("jobs", (10_000, 10_000)), ("nodes", (1000, 100_000))):
        smaller_ms = _planning_ms(*size)[0]
        yield Row(f"Ten times the {what}: a pass", "ms", pass_ms, smaller_ms, at_most=12)


def calm() -> Iterator[Row]:
    with Ours(10_000) as site:
        site.hold_nodes(but=1)  # With none free, a pass would end at once.
        shapes = [shape._replace(nodes=shape.nodes + 1) for shape in mixed_shapes(100_000)]
        site.submissions_per_s(shapes, at_once=100)
        site.listing()
        site.rest()
        idle = _small_calls_p99_ms(site)
        with _meanwhile(partial(_list, site)), _meanwhile(partial(_cause_passes, site)):
            busy = _small_calls_p99_ms(site)
    for name in _SMALL_CALLS:
        yield Row(f"p99 of {name}, busy against idle", "ms", busy[name], idle[name], at_most=10)


def build(nodes: int = 1000) -> Iterator[Row]:
    pdus = range(1, math.ceil(nodes / OUTLETS) + 1)
    pacing = [f"--set=system.power.pdu{number}.stagger={_STAGGER_S}" for number in pdus]
    with Ours(nodes, "--rebuild=always", f"--boot-seconds={_BOOT_S}", *pacing) as site:
        began = time.time()
        site.submit(site.script, [Shape(nodes)])
        took_s = wait_for(site.starts, "the build", step_s=0.5)[0] - began
    floor_s = (OUTLETS - 1) * _STAGGER_S + 2 * _BOOT_S  # The build image, then the job's.
    yield Row(f"Building {nodes:,} nodes, against the floor", "s", took_s, floor_s, at_most=1.2)


def growth() -> Iterator[Row]:
    for what, costs, sizes in (
        ("jobs", _costs_of_jobs, (100_000, 10_000)),
        ("nodes", _costs_of_nodes, (10_000, 1000)),
    ):
        large, small = map(costs, sizes)
        for work, unit in large:
            figures = large[work, unit], small[work, unit]
            yield Row(f"Ten times the {what}: {work}", unit, *figures, at_most=12)


def history() -> Iterator[Row]:
    with Ours(64) as full, Ours(64) as empty:
        for site in (full, empty):
            site.submit(site.script, [Shape()])
            wait_for(lambda site=site: site.starts() and not site.count(), "the first job")
        full.restart_s(meanwhile=partial(_fill_history, full))
        restarts = _in_turns(full, empty, Ours.restart_s)
        for site in (full, empty):
            site.hold_nodes()
        rates = _in_turns(full, empty, lambda site: site.submissions_per_s(mixed_shapes(1000)))
    yield Row("A million in history, against one: restart", "s", *restarts, at_most=1.1)
    yield Row("A million in history, against one: submissions", "/s", *rates, at_least=0.9)


def idle() -> Iterator[Row]:
    with Ours(1000) as site:
        site.rest()
        before = site.cpu_s()
        time.sleep(_IDLE_S)
        used_s = site.cpu_s() - before
    yield Row("Idle with 1,000 nodes, against one core", "s", used_s, _IDLE_S, at_most=0.01)


def _planning_ms(
    nodes: int, jobs: int, is_timed: bool = True, expressions: int = 0
) -> tuple[float, float]:
    with tempfile.TemporaryDirectory() as folder:
        db = busy_state(Path(folder), nodes, jobs, is_timed, expressions)
        assert one_pass(db), "a pass that starts nothing has too easy a time"
        waiting = [db.jobs[jobid] for jobid in db.backlog.kinds]
        works = partial(one_pass, db), partial(plain_sort, waiting)
        passes, sorts = zip(*([seconds(work) for work in works] for _ in range(9)), strict=True)
    return 1000 * median(passes), 1000 * median(sorts)


def _small_calls_p99_ms(site: Ours) -> dict[str, float]:
    lines = {name: Connection(name, site.server) for name in _SMALL_CALLS}
    times: dict[str, list[float]] = {name: [] for name in lines}
    for _ in range(1000):
        for name, line in lines.items():
            time.sleep(0.005)
            times[name].append(seconds(partial(line.call, *_SMALL_CALLS[name])))
    return {name: 1000 * quantiles(each, n=100)[-1] for name, each in times.items()}


@contextmanager
def _meanwhile(work: Callable[[], None]) -> Iterator[None]:
    def repeat() -> None:
        while not done.is_set():
            work()
            rounds.value += 1

    context = multiprocessing.get_context("fork")
    done = context.Event()
    rounds = context.Value("i")
    process = context.Process(target=repeat)
    process.start()
    try:
        yield
    finally:
        done.set()
        process.join()
    assert process.exitcode == 0 and rounds.value > 3, "too little went on meanwhile"


def _list(site: Ours) -> None:
    os.sched_setscheduler(0, os.SCHED_IDLE, os.sched_param(0))  # As if on a login node.
    site.listing()


def _cause_passes(site: Ours) -> None:
    site.submit(site.script, [Shape(2)])
    time.sleep(0.2)


def _costs_of_jobs(count: int) -> dict[tuple[str, str], float]:
    with Ours(1000) as site:
        site.hold_nodes()
        costs = {("submitting", "s"): count / site.add_many(count)}
        site.rest()
        costs["qstat", "ms"] = median_ms(site.listing, 5)
        return costs | _costs_of_state(site)


def _costs_of_nodes(count: int) -> dict[tuple[str, str], float]:
    with Ours(count) as site:
        site.rest()
        listing_ms = median_ms(partial(site.command, "nodelist"), 5)
        return {("nodelist", "ms"): listing_ms} | _costs_of_state(site)


def _costs_of_state(site: Ours) -> dict[tuple[str, str], float]:
    return {("memory", "MB"): site.memory_mb(), ("restart", "s"): site.restart_s()}


def _fill_history(site: Ours) -> None:
    with closing(sqlite3.connect(site.lab / "state/queue-manager.db")) as database:
        database.executescript(_COPY_HISTORY)
        assert database.execute("SELECT count(*) FROM history").fetchone() == (10**6,)


def _in_turns(first: Ours, second: Ours, measure: Callable[[Ours], float]) -> tuple[float, float]:
    firsts, seconds = zip(*((measure(first), measure(second)) for _ in range(7)), strict=True)
    return median(firsts), median(seconds)
