"""Servers that are installed once for a machine, outside the repository."""

import fcntl
import shutil
import subprocess
from pathlib import Path

_CACHE = Path("/var/cache/cobaltlike-tests")


def installed(name, install):
    """The folder that `install(folder)` has filled. A new recipe needs a new name."""
    _CACHE.mkdir(exist_ok=True)
    folder, draft = _CACHE / name, _CACHE / f"{name}.draft"
    with (_CACHE / f"{name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not folder.exists():
            shutil.rmtree(draft, ignore_errors=True)
            draft.mkdir()
            install(draft)
            draft.rename(folder)
    return folder


def output_of(*command):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, f"{command} failed:\n{done.stdout}{done.stderr}"
    return done.stdout
