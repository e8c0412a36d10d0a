"""Runs a daemon or the rack: python -m chaos.launcher FOLDER PLANT (serve DAEMON ... | rack)

The daemons get a clock that the campaign can set. The forker loses it with its exec.
"""

import ctypes
import mmap
import os
import struct
import sys
import time
from importlib import import_module
from pathlib import Path

CLOCK = struct.Struct("q")  # The seconds by which the head's clock is ahead.


class _Clock:
    """In place of `time.time`. Every module that has kept that function gets the same offset."""

    offset = bytes(CLOCK.size)
    real = time.time

    def __call__(self):
        return self.real() + CLOCK.unpack_from(self.offset)[0]


time.time = _Clock()  # Before Twisted is imported.


def run(path, plant, *arguments):
    is_rack = arguments == ("rack",)
    sys.orig_argv = [sys.executable, "-P", "-m", "chaos.launcher", path, plant, *arguments]
    sys.argv = ["chaos.rack", path] if is_rack else ["cobaltlike", *arguments]
    if not is_rack:
        with Path(path, "clock").open("rb") as clock:
            _Clock.offset = mmap.mmap(clock.fileno(), CLOCK.size, access=mmap.ACCESS_READ)
    if plant:
        import_module("chaos.plants").BUGS[plant]()
    sys.exit(import_module("chaos.rack" if is_rack else "cobaltlike.cli.main").main())


def run_forked(log, namespace, *arguments):
    """With its output in `log`, and in this UTS namespace if one is given."""
    output = os.open(log, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o644)
    os.dup2(output, 1)
    os.dup2(output, 2)
    if namespace and ctypes.CDLL(None).setns(os.open(namespace, os.O_RDONLY), 0):
        raise OSError(f"cannot enter {namespace}")
    run(*arguments)


if __name__ == "__main__":
    run(*sys.argv[1:])
