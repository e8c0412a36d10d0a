"""Private folders for the files of a conversion."""

import errno
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from cobaltlike.faults import Fault

_FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """A folder that only this user can enter, and that is removed afterwards."""
    # /tmp is often in memory, and too small for a disk.
    usual = "/var/tmp" if os.access("/var/tmp", os.W_OK) else tempfile.gettempdir()
    parent = os.path.abspath(os.environ.get("TMPDIR") or usual)
    try:
        with tempfile.TemporaryDirectory(prefix="cobaltlike-image-", dir=parent) as folder:
            yield Path(folder)
    except OSError as error:
        if error.errno not in _FULL:
            raise
        raise Fault(
            f"the scratch space in {parent} ran out ({error.strerror}); "
            "set TMPDIR to a folder with more room"
        ) from None


def raise_if_full(complaint: str) -> None:
    """Turn a program's words about a full disk into the error that `scratch_folder` explains."""
    for number in _FULL:
        if os.strerror(number).lower() in complaint.lower():
            raise OSError(number, os.strerror(number))
