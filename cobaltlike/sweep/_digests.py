"""Digests of files and folders, by which a sweep tells that one has changed."""

import hashlib
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from stat import S_ISDIR, S_ISREG

from cobaltlike.sweep._plan import Step

_CHUNK_BYTES = 2**20


def files_in(top: Path) -> Iterator[Path]:
    """The file, or all the files under the folder, in order. Links are followed, as in a copy."""
    mode = top.stat().st_mode
    if S_ISDIR(mode):
        for path in sorted(top.iterdir()):
            yield from files_in(path)
    elif S_ISREG(mode):
        yield top


def content_digest(*tops: Path) -> bytes:
    """A digest of the files' names, run bits and contents."""
    digest = hashlib.sha256()
    for top in tops:
        for file in files_in(top):
            digest.update(heading_of(file, top))
            with file.open("rb") as stream:
                while chunk := stream.read(_CHUNK_BYTES):
                    digest.update(chunk)
    return digest.digest()


def heading_of(file: Path, top: Path) -> bytes:
    """What a content digest takes in before a file's content."""
    name = file.relative_to(top.parent)
    return os.fsencode(f"{name} {file.stat().st_size} {os.access(file, os.X_OK)}")


def stat_digest(*tops: Path) -> bytes:
    """A digest of the files' sizes and times. While it stays the same, so do their contents."""
    digest = hashlib.sha256()
    for top in tops:
        for file in files_in(top):
            stat = file.stat()
            digest.update(os.fsencode(f"{file.name} {stat.st_size} {stat.st_ctime_ns}\0"))
    return digest.digest()


def step_digest(step: Step, inputs: Iterable[bytes]) -> str:
    """A digest of the step's command, and of the content digests of what it puts."""
    parts = [f"{step.processes} {step.run}".encode(), *inputs]
    return hashlib.sha256(b"\0".join(parts)).hexdigest()[:16]
