"""Completes the receipts of version 0.1.0, which hold only a digest of the command and inputs."""

import hashlib
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from cobaltlike.sweep._digests import files_in, heading_of, step_digest
from cobaltlike.sweep._plan import Plan, Step
from cobaltlike.sweep._receipts import Receipt

#: Version 0.1.0 took in only the name and size of a larger input.
_READ_UP_TO_BYTES = 16 * 2**20


def completed(old: Receipt, file: Path, step: Step, submitted: Plan, base: Path) -> Receipt:
    """The receipt from `file`, with the setup and step of the folder's latest job."""
    then = next((each for each in submitted.steps if each.name == step.name), step)
    receipt = replace(
        old, setup=submitted.setup, run=then.run, processes=then.processes, get=then.get
    )
    with suppress(OSError):
        if old.digest != step.digest and _has_same_inputs(old, file, step, base):
            return replace(receipt, digest=step.digest)
    return receipt


def _has_same_inputs(old: Receipt, file: Path, step: Step, base: Path) -> bool:
    """The old digest must match, and the files that it left unread must be older than it."""
    digests = []
    unread = set()
    for top in (base / path for path in step.put):
        digest = hashlib.sha256()
        unread |= set(files_in(top))
        for each in filter(Path.is_file, sorted(top.rglob("*")) if top.is_dir() else [top]):
            digest.update(heading_of(each, top))
            if each.stat().st_size <= _READ_UP_TO_BYTES:
                digest.update(each.read_bytes())
                unread.discard(each)
        digests.append(digest.digest())
    written = file.stat().st_mtime
    is_older = all(each.stat().st_mtime <= written for each in unread)
    return is_older and step_digest(step, digests) == old.digest
