"""What changing many jobs at once costs the queue-manager."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from benchmarks.figures import Row, cpu_s, resident_mb
from benchmarks.ours import Ours
from cobaltlike.parsing.queries import Spec

_MANAGER = "queue-manager"
_ENV_BYTES = 60_000


def many_parents() -> Iterator[Row]:
    work = "Deleting 3,000 parents of one job, against 300"
    yield Row(work, "ms", _deleting_ms(3000, 3), _deleting_ms(300, 10), at_most=12)


def large_environments() -> Iterator[Row]:
    with Ours(4) as site:
        env = {"DATA": "x" * _ENV_BYTES}
        for _ in range(25):
            _add(site, 200, {"envs": env})
        before_mb = resident_mb(site.pid(_MANAGER))
        stored_mb = 5000 * _ENV_BYTES / 2**20
        for what, updates in (
            ("a release", {"admin_hold": True, "user_hold": False}),
            ("new environments", {"envs": {"DATA": "y" * _ENV_BYTES}}),
        ):
            Path(f"/proc/{site.pid(_MANAGER)}/clear_refs").write_text("5")  # Resets the peak.
            site.call(_MANAGER, "set_jobs", [{"jobid": "*"}], updates)
            work = f"5,000 jobs of 60 KB, {what}: peak memory, against before"
            yield Row(work, "MiB", _peak_mb(site.pid(_MANAGER)), before_mb, at_most=2)
        _add(site, 1, {})
        wal_mb = os.path.getsize(site.lab / "state" / f"{_MANAGER}.db-wal") / 2**20
        yield Row("The WAL afterwards, against their size", "MiB", wal_mb, stored_mb, at_most=0.1)


def _deleting_ms(parents: int, rounds: int) -> float:
    """Processor time. The kernel counts that in hundredths of a second, so it takes rounds."""
    with Ours(4) as site:
        total_s = 0.0
        for _ in range(rounds):
            jobids = _add(site, parents, {})
            _add(site, 1, {"all_dependencies": jobids, "user_hold": False})
            site.rest()
            before_s = cpu_s(site.pid(_MANAGER))
            site.call(_MANAGER, "del_jobs", [{"jobid": jobid} for jobid in jobids])
            total_s += cpu_s(site.pid(_MANAGER)) - before_s
        return 1000 * total_s / rounds


def _add(site: Ours, count: int, fields: Spec) -> list[int]:
    spec = {"nodes": 1, "walltime": 5, "command": "/bin/true", "user_hold": True, **fields}
    return [job["jobid"] for job in site.call(_MANAGER, "add_jobs", [spec] * count)]


def _peak_mb(pid: int) -> float:
    (kilobytes,) = re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())
    return int(kilobytes) / 1024
