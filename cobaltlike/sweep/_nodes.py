"""Where a step runs: in a folder of its own, on the host that runs the job's script."""

import os
import shutil
import subprocess
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Self

from cobaltlike.sweep._plan import Step
from cobaltlike.sweep._results import matches

#: Left to itself, MPICH finds COBALT_NODEFILE, and the nodes do not have this folder.
_MPI = ("mpiexec", "-launcher", "fork", "-hosts", "localhost", "-n")


class Workplace:
    def __enter__(self) -> Self:
        self._temporary = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
        self._folder = Path(self._temporary.name)
        return self

    def __exit__(self, *error: object) -> None:
        self._temporary.cleanup()

    def put(self, files: dict[str, Path]) -> None:
        for name, path in files.items():
            _copy(path, self._folder / name)

    def run(self, step: Step, variables: dict[str, str], log: Path) -> int:
        """The exit status. Output reaches the log as it is written."""
        ranks = [*_MPI, str(step.processes)] if step.processes else []
        command, env = [*ranks, "/bin/sh", "-c", step.run], os.environ | variables
        with log.open("ab") as out:
            status = subprocess.call(command, cwd=self._folder, env=env, stdout=out, stderr=out)
        return status if status >= 0 else 128 - status

    def get(self, patterns: Iterable[str], into: Path) -> None:
        for name in {name for pattern in patterns for name in matches(self._folder, pattern)}:
            _copy(self._folder / name, into / name)


def _copy(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    if source.is_dir():
        shutil.copytree(source, target, dirs_exist_ok=True)
    else:
        shutil.copy2(source, target)
