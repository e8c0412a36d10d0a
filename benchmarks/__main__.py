"""Measure cobaltlike, against Slurm and against floors. docs/performance.rst has the method."""

import argparse
import os
import subprocess
import sys

from benchmarks import (
    against_slurm,
    alone,
    flood,
    fresh_nodes,
    job_changes,
    quotas,
    relay,
    stalls,
    write,
)
from benchmarks.figures import table

_TABLES = [
    (
        "Against",
        [fresh_nodes.guest, fresh_nodes.managed, relay.relay, write.write, fresh_nodes.write_ahead],
    ),
    (
        "Slurm",
        [
            against_slurm.latency,
            against_slurm.throughput,
            against_slurm.deep_queue,
            against_slurm.command,
        ],
    ),
    (
        "Against",
        [
            alone.planning,
            quotas.quotas,
            alone.calm,
            alone.build,
            alone.growth,
            alone.history,
            alone.idle,
            stalls.node_down,
            stalls.why,
            job_changes.many_parents,
            job_changes.large_environments,
            flood.flood,
        ],
    ),
]
#: What a case must download, which it cannot do in our namespaces.
_PREPARATIONS = {"guest": fresh_nodes.fetch_for_guests, "write": write.build_debian}


def main() -> None:
    names = [case.__name__ for _, cases in _TABLES for case in cases]
    parser = argparse.ArgumentParser("scripts/benchmark", description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"of {', '.join(names)}")
    chosen = parser.parse_args().cases or names
    for name in set(chosen) - set(names):
        parser.error(f"there is no case {name}")
    for name in chosen if os.getpid() != 1 else ():
        _PREPARATIONS.get(name, lambda: None)()
    _move_into_namespaces()
    for other, cases in _TABLES:
        rows = []
        for case in (case for case in cases if case.__name__ in chosen):
            print(f"{case.__name__}, at load {os.getloadavg()[0]:.1f} ...", file=sys.stderr)
            for row in case():
                print(" ", *row.cells(), sep="  ", file=sys.stderr)
                rows.append(row)
        if rows:
            print(table(["Work", "cobaltlike", other, "Ratio", "Target"], rows), end="\n\n")


def _move_into_namespaces() -> None:
    """Where there is only loopback, and nothing outlives us."""
    if os.getpid() != 1 or os.environ.get("COBALTLIKE_BENCHMARK") != "inside":
        unshare = ["unshare", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"]
        argv = [*unshare, sys.executable, "-u", "-m", "benchmarks", *sys.argv[1:]]
        os.execvpe("unshare", argv, os.environ | {"COBALTLIKE_BENCHMARK": "inside"})
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    # Slurm's look-ups fail where 127.0.0.1 is the only address.
    subprocess.run(["ip", "address", "add", "127.0.0.2/8", "dev", "lo"], check=True)
    if worker := os.fork():  # Process 1 inherits every slurmstepd, and only reaps.
        while (child := os.wait())[0] != worker:
            pass
        sys.exit(os.waitstatus_to_exitcode(child[1]))


if __name__ == "__main__":
    main()
