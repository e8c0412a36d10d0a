"""What the forker needs of the host's accounts. Its own loop never looks one up."""

import ctypes
import re
from contextlib import suppress
from pathlib import Path

_SOURCES = re.compile(r"^\s*(?:passwd|group|initgroups|shadow)\s*:([^#\n]*)", re.MULTILINE)


def load_libraries() -> None:
    """Load the name service's libraries, which each fork would otherwise load again.

    A look-up would load them too, but it may wait for a directory server.
    """
    with suppress(OSError):
        sources = " ".join(_SOURCES.findall(Path("/etc/nsswitch.conf").read_text(errors="replace")))
        for source in set(filter(str.isidentifier, sources.split())):
            with suppress(OSError):
                ctypes.CDLL(f"libnss_{source}.so.2")
