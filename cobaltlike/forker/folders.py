"""The folders that the forker shares with the daemons.

Whoever could swap the spool could have root write, through a link, to any file. Where the
daemons run as the forker's own user, as in a lab, there is nobody to guard against.
"""

import os
from pathlib import Path

from cobaltlike.faults import Fault
from cobaltlike.host.ownership import exposure

_SHARE = "it and the folders above it must be root's, and it may have mode 1775 for the daemons"


def prepare_shared(folder: Path, account: int) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    problem = exposure(folder, shared=True) if account != os.geteuid() else None
    if problem:
        raise Fault(f"{folder} is not safe to use: {problem}; {_SHARE}")


def prepare_spool(state_dir: Path, account: int) -> Path:
    prepare_shared(state_dir, account)
    (spool := state_dir / "spool").mkdir(mode=0o711, exist_ok=True)
    problem = exposure(spool) if account != os.geteuid() else None
    if problem:
        raise Fault(f"{spool} is not safe to use: {problem}; move it away")
    return spool
