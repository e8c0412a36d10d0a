"""What the benchmarks need of a scheduler, and the work that both are given."""

import multiprocessing
import random
import subprocess
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple, Self

from benchmarks.figures import seconds

CLIENTS = 4


class Shape(NamedTuple):
    nodes: int = 1
    minutes: int = 5


def mixed_shapes(count: int) -> list[Shape]:
    pick = random.Random(count)
    sizes = (1, 1, 1, 1, 2, 2, 4, 8, 16, 64)
    return [Shape(pick.choice(sizes), pick.randint(30, 240)) for _ in range(count)]


class Site(ABC):
    """A scheduler in a temporary folder. `script` notes when it starts, and `sleeper` stays."""

    env: dict[str, str]

    def __init__(self, nodes: int) -> None:
        self.nodes = nodes
        self._exits = ExitStack()
        self.folder = Path(self._exits.enter_context(tempfile.TemporaryDirectory(prefix="bench-")))
        self.folder.chmod(0o755)
        self._marks = self.folder / "starts"
        self._marks.touch()
        self.script = self._program("job.sh", f"echo $EPOCHREALTIME >> {self._marks}")
        self.sleeper = self._program("sleep.sh", "exec sleep 86400")

    def __enter__(self) -> Self:
        with self._exits as exits:
            self._start()
            self._exits = exits.pop_all()
        return self

    def __exit__(self, *error: object) -> None:
        self._exits.close()

    def starts(self) -> list[float]:
        return [float(line) for line in self._marks.read_text().split()]

    def run(self, *argv: str | Path) -> str:
        done = subprocess.run(argv, env=self.env, cwd=self.folder, capture_output=True, timeout=300)
        if done.returncode:
            raise RuntimeError(f"{argv[0]}: {done.stderr.decode()}")
        return done.stdout.decode()

    def submissions_per_s(self, shapes: Sequence[Shape], at_once: int = 1) -> float:
        """From several processes."""

        def client(own: Sequence[Shape]) -> None:
            for first in range(0, len(own), at_once):
                self.submit(self.script, own[first : first + at_once])

        fork = multiprocessing.get_context("fork").Process
        clients = [fork(target=client, args=[shapes[n::CLIENTS]]) for n in range(CLIENTS)]
        took_s = seconds(lambda: ([c.start() for c in clients], [c.join() for c in clients]))
        if any(client.exitcode for client in clients):
            raise RuntimeError("a client failed")
        return len(shapes) / took_s

    @abstractmethod
    def submit(self, script: Path, shapes: Sequence[Shape]) -> None:
        """Through the library."""

    @abstractmethod
    def add_many(self, count: int) -> float | None:
        """The quickest way. Returns the jobs a second, if they were submitted in batches."""

    @abstractmethod
    def submit_by_command(self) -> None: ...

    @abstractmethod
    def start_by_the_quickest_way(self) -> None: ...

    @abstractmethod
    def listing(self) -> list[str]:
        """A line for each job."""

    @abstractmethod
    def count(self, waiting: bool = False) -> int:
        """The jobs that have not ended, or only those that are waiting."""

    @abstractmethod
    def restart_s(self) -> float: ...

    @abstractmethod
    def memory_mb(self) -> float: ...

    @abstractmethod
    def _start(self) -> None: ...

    def _program(self, name: str, line: str) -> Path:
        path = self.folder / name
        path.write_text(f"#!/bin/bash\n{line}\n")
        path.chmod(0o755)
        return path
