"""Making what was written outlast a loss of power."""

import os
import tempfile
from pathlib import Path


def sync(path: Path) -> None:
    """For a file's content, or a folder's names."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def replace_file(path: Path, content: bytes, mode: int = 0o644, group: int = -1) -> None:
    """Whole or not at all, and never open to more people than `mode` says."""
    descriptor, fresh = tempfile.mkstemp(prefix=f".{path.name}.", dir=path.parent)
    try:
        with open(descriptor, "wb") as file:
            file.write(content)
            if group != -1:  # The units' sandbox forbids the call itself.
                os.fchown(descriptor, -1, group)
            os.fchmod(descriptor, mode)
        sync(Path(fresh))
        os.replace(fresh, path)
    except OSError:
        os.unlink(fresh)
        raise
