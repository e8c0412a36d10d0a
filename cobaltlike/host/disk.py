"""Making what was written outlast a loss of power."""

import os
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
    fresh = path.with_name(f".{path.name}.{os.urandom(6).hex()}")
    descriptor = os.open(fresh, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
    try:
        with open(descriptor, "wb") as file:
            file.write(content)
            if group != -1:  # The units' sandbox forbids the call itself.
                os.fchown(descriptor, -1, group)
            os.fchmod(descriptor, mode)
        sync(fresh)
        os.replace(fresh, path)
    except OSError:
        os.unlink(fresh)
        raise
