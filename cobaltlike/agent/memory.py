"""Keeps the bytes of an image from staying in the agent's memory.

A kexec frees nothing, and root in the next system can read all that was there. The kernel wipes
the pages that it gets back, since the ramdisk boots with `init_on_free=1`.
"""

import ctypes
import gc

_LIBC = ctypes.CDLL(None)
_M_PERTURB = -6


def overwrite_what_is_freed() -> None:
    """From now on. This is for the parts of pages, which cannot go back to the kernel."""
    _LIBC.mallopt(_M_PERTURB, 0xFF)


def release_memory() -> None:
    """Gives the kernel back what is no longer used."""
    gc.collect()
    _LIBC.malloc_trim(0)
