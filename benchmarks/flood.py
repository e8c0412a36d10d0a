"""One user's qsub while another calls flat out from 50 processes, against an idle head."""

import multiprocessing
import os
import pwd
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from statistics import median
from typing import Any

from benchmarks.figures import Row, seconds, wait_for
from benchmarks.ours import Ours
from benchmarks.sites import Shape
from cobaltlike.client._connection import Connection
from cobaltlike.component.rpc.throttle import CONTENTION_S
from cobaltlike.faults import Fault

PROCESSES = 50
QUEUED = 2000
FLOODER, OTHER = "daemon", "nobody"  # Every Debian has these accounts.

_JOB = {"nodes": 1, "walltime": 5, "command": "/bin/true", "outputdir": "/tmp"}
_FIELDS = dict.fromkeys(["jobid", "user", "state", "nodes", "walltime", "queue", "location"], "*")
#: The submissions come last, since they lengthen the queue.
_CALLS: dict[str, tuple[Any, ...]] = {
    "pings": ("ping",),
    f"listings of {QUEUED:,} jobs": ("get_jobs", [_FIELDS]),
    "submissions": ("add_jobs", [_JOB]),
}
_FORK = multiprocessing.get_context("fork")


def flood() -> Iterator[Row]:
    """Each qsub comes after so long a silence that the flood has the daemon to itself by then."""
    options = "--rebuild=never", "--set=system.agent=", "--set=system.networks="
    with Ours(4, *options, agent=True) as site:  # So it has TLS.
        site.hold_nodes()
        site.submit(site.script, [Shape()] * QUEUED)
        routes = {"the socket": _on_socket, "TLS": _over_tls}
        site.rest()
        qsubs = {name: _qsub(site, route(site, OTHER)) for name, route in routes.items()}
        idle_ms = {name: _median_ms(qsub, 5, 0.3) for name, qsub in qsubs.items()}
        for kind, call in _CALLS.items():
            for name, route in routes.items():
                with _flooding(route(site, FLOODER), call) as count:
                    began, before = time.monotonic(), count()
                    busy_ms = _median_ms(qsubs[name], 3, CONTENTION_S + 0.2)
                    rate = (count() - before) / (time.monotonic() - began)
                print(f"  the flood made {rate:,.0f} calls a second", file=sys.stderr)
                work = f"qsub in a flood of {kind}, on {name}"
                yield Row(work, "ms", busy_ms, idle_ms[name], at_most=5)


def _median_ms(work: Callable[[], object], times: int, pause_s: float) -> float:
    samples = []
    for _ in range(times):
        time.sleep(pause_s)
        samples.append(seconds(work))
    return 1000 * median(samples)


def _on_socket(site: Ours, user: str) -> dict[str, str]:
    return {"COBALTLIKE_SERVER": site.server}


def _over_tls(site: Ours, user: str) -> dict[str, str]:
    token = site.call("service-location", "add_token", user)
    authority = site.folder / "ca.pem"
    authority.write_text(token["ca"])
    authority.chmod(0o644)
    env = {"COBALTLIKE_SERVER": token["server"], "COBALTLIKE_TOKEN": token["token"]}
    return env | {"COBALTLIKE_CA": str(authority)}


def _qsub(site: Ours, env: dict[str, str]) -> Callable[[], object]:
    """The user may read any folder, since this Python may lie in one that only root can enter."""
    ids = f"--reuid={OTHER}", f"--regid={pwd.getpwnam(OTHER).pw_gid}", "--clear-groups"
    rights = "--inh-caps=+dac_read_search", "--ambient-caps=+dac_read_search"
    quiet = "-o", os.devnull, "-e", os.devnull, "--debuglog", os.devnull
    qsub = str(Path(sys.executable).with_name("qsub"))
    argv = ["setpriv", *ids, *rights, qsub, *quiet, "-n1", "-t5", str(site.script)]
    env = site.env | env | {"HOME": "/tmp"}
    return lambda: subprocess.run(argv, env=env, cwd="/tmp", stdout=subprocess.DEVNULL, check=True)


@contextmanager
def _flooding(env: dict[str, str], call: tuple[Any, ...]) -> Iterator[Callable[[], int]]:
    """Gives a function that says how many of the flood's calls have been answered."""
    counts = _FORK.RawArray("q", PROCESSES)

    def call_flat_out(number: int) -> None:
        os.environ.update(env)
        connection = Connection("queue-manager")
        connection.call("ping")  # This imports what it needs. The next call connects anew.
        os.setuid(pwd.getpwnam(FLOODER).pw_uid)
        while True:
            with suppress(Fault):
                connection.call(*call)
                counts[number] += 1

    processes = [_FORK.Process(target=call_flat_out, args=[n]) for n in range(PROCESSES)]
    try:
        for process in processes:
            process.start()
        wait_for(lambda: all(counts), "an answer to each of the flood's processes", 60)
        yield lambda: sum(counts)
    finally:
        for process in filter(lambda one: one.pid, processes):
            process.kill()
            process.join()
