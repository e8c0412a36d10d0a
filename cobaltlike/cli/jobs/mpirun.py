"""Inside a job: run an MPI program on its nodes, and exit with the program's status.

It runs in a new folder on each node, which is removed however it ends. A program such as
./solver is copied there. It gets this command's environment, without what describes the login,
such as HOME and SSH_*. The ranks end with this command, however that ends.

The status is that of the first rank to fail, or the code of MPI_Abort. A rank that aborts over its
peer's death can come first. After a 0, a --get that fails makes it 1.

examples:
  cobaltlike mpirun -n 16 ./solver
  cobaltlike mpirun -n 16 --put input.dat --get 'out/*.csv' --into results ./solver -v
  cobaltlike mpirun --mpiexec mpiexec.openmpi --keep logs hostname
"""

import argparse
import os
import signal
import sys
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import BinaryIO

from cobaltlike.cli.common.arguments import Parser, checked, count
from cobaltlike.faults import Fault


def main(program: str, arguments: list[str]) -> int:
    parser = Parser(program, __doc__, usage="%(prog)s [FLAG...] PROGRAM [ARGUMENT...]")
    add = parser.add_argument
    help = "how many ranks (default: the job's --proccount, or one on each node)"
    add("-n", "-np", dest="processes", metavar="N", type=checked(count), help=help)
    help = "copy this file, folder or pattern to each node first"
    add("--put", metavar="PATH", action="append", default=[], help=help)
    help = "copy the matches back afterwards, even after a failure"
    add("--get", metavar="PATTERN", action="append", default=[], help=help)
    help = "where those go, with {host} filled in (default: here)"
    add("--into", metavar="FOLDER", default=".", help=help)
    add("--keep", metavar="FOLDER", help="also write the output to stdout and stderr in there")
    help = "MPICH's or Open MPI's, on the nodes (default: mpiexec)"
    add("--mpiexec", metavar="PROGRAM", default="mpiexec", help=help)
    add("words", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)
    options = parser.parse_args(arguments)
    if options.words[:1] == ["--"]:
        del options.words[0]
    if not options.words:
        parser.error("name the program to run")
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, _unwind)
    return _run(parser, options)


def _run(parser: Parser, options: argparse.Namespace) -> int:
    from cobaltlike.client import _staging
    from cobaltlike.client._remote.hosts import hosts_of_this_job
    from cobaltlike.client._remote.remote_dir import RemoteDir
    from cobaltlike.parsing import staged_files

    inputs = [_staging.inputs(path, ".") for path in options.put]
    for pattern in options.get:
        staged_files.split(pattern)
    hosts = hosts_of_this_job()
    size = os.environ.get("COBALT_JOBSIZE", "")
    processes = options.processes or (int(size) if size.isdecimal() else len(hosts))
    with ExitStack() as stack:
        out = _sink(stack, sys.stdout.buffer, options.keep, "stdout")
        err = _sink(stack, sys.stderr.buffer, options.keep, "stderr")
        place = stack.enter_context(RemoteDir(hosts, {}))
        for files, folder in inputs:
            place.put(hosts, files, folder)
        ran = place.mpirun(hosts, options.words, processes, {}, options.mpiexec, sinks=(out, err))
        status = ran.status or 0
        for pattern in options.get:
            try:
                _staging.fetch(place, hosts, pattern, options.into)
            except Fault as fault:
                parser.warn(str(fault))
                status = status or 1
    return status


def _sink(stack: ExitStack, own: BinaryIO, keep: str | None, name: str) -> Callable[[bytes], None]:
    streams = [own]
    if keep:
        os.makedirs(keep, exist_ok=True)
        streams.append(stack.enter_context(open(Path(keep, name), "ab")))  # noqa: SIM115

    def write(chunk: bytes) -> None:
        for stream in streams:
            stream.write(chunk)
            stream.flush()

    return write


def _unwind(number: int, frame: object) -> None:
    signal.signal(number, signal.SIG_IGN)
    sys.exit(128 + number)
