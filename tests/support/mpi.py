"""MPI listens on every interface, so a lab that runs it has a network of its own."""

import os
from contextlib import contextmanager
from types import SimpleNamespace

from support.lab import PROGRAMS, Lab
from support.namespace import Namespace


def choose_mpich(lab, program):
    """Debian prefers Open MPI where both are installed."""
    (folder := lab.root / "mpich").mkdir()
    for name in ("mpicc", "mpiexec"):
        found = os.path.realpath(program(f"{name}.mpich"))
        (folder / name).write_text(f'#!/bin/sh\nexec {found} "$@"\n')
        (folder / name).chmod(0o755)
    lab.env["PATH"] = f"{folder}:{PROGRAMS}:{lab.env['PATH']}"


@contextmanager
def mpi_lab(program, *arguments):
    namespace = Namespace()
    lab = Lab(*arguments, beside=SimpleNamespace(namespace=namespace, user=None, env={}))
    try:
        choose_mpich(lab, program)
        lab.start()
        yield lab
    finally:
        try:
            lab.close()
        finally:
            namespace.close()
