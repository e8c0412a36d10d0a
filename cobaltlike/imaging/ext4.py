"""Reads the folders of an ext4 file system with debugfs, which needs no mount."""

import re
import stat
import subprocess
import tempfile
import threading
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import BinaryIO

from cobaltlike.imaging import limits, programs
from cobaltlike.imaging.limits import BadImage
from cobaltlike.parsing.sizes import as_size

_ROOT_INODE = 2
_TIMEOUT_S = 120
_ENTRY = re.compile(r"^/(\d+)/([0-7]+)/-?\d+/-?\d+/([^/]*)/(\d*)/$", re.MULTILINE)
_SHORT_LINK = re.compile(r'^Fast link dest: "(.*)"$', re.MULTILINE | re.DOTALL)


class TooNew(Exception):
    """The file system has features that this host's debugfs does not know."""


@dataclass(eq=False)
class Ext4File:
    """A file of the file system at `offset` in `disk`. By default it is the root folder."""

    disk: BinaryIO
    offset: int
    looks: Iterator[int]  # Counts the runs of debugfs on the disk. Folders can form a loop.
    inode: int = _ROOT_INODE
    kind: int = stat.S_IFDIR
    size: int = 0

    @cached_property
    def children(self) -> dict[str, "Ext4File"]:
        if self.kind != stat.S_IFDIR:
            return {}
        listing, complaint = self._ask("ls -p")
        if "unsupported" in complaint and "feature" in complaint:
            raise TooNew
        if not (entries := _ENTRY.findall(listing)):  # Even an empty folder has . and ..
            reason = programs.last_line(complaint.replace("ls: Filesystem not open", ""))
            raise BadImage(f"its ext4 file system is damaged ({reason})")
        return {
            name: replace(
                self, inode=int(inode), kind=stat.S_IFMT(int(mode, 8)), size=int(size or 0)
            )
            for inode, mode, name, size in entries
            if int(inode)
        }

    @cached_property
    def target(self) -> str:
        short = _SHORT_LINK.search(self._ask("stat")[0])
        return (short[1] if short else self._ask("cat")[0])[: min(self.size, limits.MAX_PATH)]

    def _ask(self, request: str) -> tuple[str, str]:
        """What debugfs prints, and its complaints. It gets numbers, and never a name."""
        if next(self.looks) > limits.MAX_LOOKS:
            most = f"{limits.MAX_LOOKS:,} folders and links"
            raise BadImage(f"its kernel and init are not within the limit of {most}")
        descriptor = self.disk.fileno()
        device = f"/proc/self/fd/{descriptor}?offset={self.offset}"
        with (
            tempfile.TemporaryFile() as errors,
            subprocess.Popen(
                [programs.find("debugfs"), "-c", "-R", f"{request} <{self.inode}>", device],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=errors,
                pass_fds=[descriptor],
                env={"LC_ALL": "C"},
            ) as debugfs,
        ):
            assert debugfs.stdout
            timer = threading.Timer(_TIMEOUT_S, debugfs.kill)
            timer.start()
            try:
                output = debugfs.stdout.read(limits.MAX_LISTING + 1)
                if len(output) > limits.MAX_LISTING:
                    most = as_size(limits.MAX_LISTING)
                    raise BadImage(f"the listing of a folder is larger than the limit of {most}")
                if debugfs.wait() < 0:
                    raise BadImage("its ext4 file system is damaged (debugfs hung or crashed)")
            finally:
                timer.cancel()
                debugfs.kill()
            errors.seek(0)
            complaint = errors.read(4096).decode(errors="replace").replace(device, "the disk")
        return output.decode(errors="surrogateescape"), complaint
