"""The agent's memory: how much an image may take, and that none of it stays there.

A kexec frees nothing, and root in the next system can read all that was there. The kernel wipes
the pages that it gets back, since the ramdisk boots with `init_on_free=1`.
"""

import ctypes
import gc
import os

_LIBC = ctypes.CDLL(None)
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_PERTURB = -1, -3, -6
_REUSED = 32 << 20


def spare_memory() -> int:
    """A third of what is free. Unpacking and the page cache need the rest."""
    return os.sysconf("SC_AVPHYS_PAGES") * os.sysconf("SC_PAGESIZE") // 3


def overwrite_what_is_freed() -> None:
    """From now on. This is for the parts of pages, which cannot go back to the kernel."""
    _LIBC.mallopt(_M_PERTURB, 0xFF)
    # Fresh pages for each frame would cost more than its unpacking.
    _LIBC.mallopt(_M_MMAP_THRESHOLD, _REUSED)
    _LIBC.mallopt(_M_TRIM_THRESHOLD, 2 * _REUSED)
    gc.freeze()  # So that `release_memory` need not look through the modules.


def release_memory() -> None:
    """Gives the kernel back what is no longer used."""
    gc.collect()
    _LIBC.malloc_trim(0)
