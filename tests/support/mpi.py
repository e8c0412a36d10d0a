"""MPI listens on every interface, so a lab that runs it has a network of its own."""

import os
import shutil
from contextlib import contextmanager
from types import SimpleNamespace

import pytest

from support.allocators.cache import installed, output_of
from support.lab import PROGRAMS, Lab
from support.namespace import Namespace

# Open MPI 5's daemons do not use loopback. Both ends of this link stay in the namespace.
_INTERFACE = """
ip link add mpi0 type veth peer name mpi1
ip address add 192.0.2.1/24 dev mpi0
ip link set mpi0 up
ip link set mpi1 up
"""


def tools_of(mpi, program):
    """The command that compiles for mpich, openmpi or openmpi5, and its mpiexec."""
    if mpi != "openmpi5":
        return program(f"mpicc.{mpi}"), program(f"mpiexec.{mpi}")
    if not shutil.which("micromamba"):
        pytest.skip("Open MPI 5 comes from conda-forge, and micromamba is not installed")
    folder = installed("openmpi-5", _install_open_mpi_5) / "bin"
    return f"env OMPI_CC={program('gcc')} {folder}/mpicc", str(folder / "mpiexec")


def _install_open_mpi_5(draft):
    """Its programs have their prefix built in, which is where the draft will be."""
    channel = ["--override-channels", "--channel=conda-forge"]
    prefix = [f"--prefix={draft}", f"--relocate-prefix={draft.with_suffix('')}"]
    draft.rmdir()
    output_of("micromamba", "create", "--yes", *channel, *prefix, "openmpi=5")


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
        namespace.run("sh", "-ec", _INTERFACE)
        choose_mpich(lab, program)
        lab.start()
        yield lab
    finally:
        try:
            lab.close()
        finally:
            namespace.close()
