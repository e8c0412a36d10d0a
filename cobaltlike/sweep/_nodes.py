"""Where a step runs: in a new folder on each of its job's nodes."""

from collections.abc import Sequence
from pathlib import Path
from typing import Self

from cobaltlike.client._remote.hosts import Host
from cobaltlike.client._remote.remote_dir import RemoteDir
from cobaltlike.client._remote.scripts import passed_on
from cobaltlike.client._remote.transfer import Delivery
from cobaltlike.client._shell import strict
from cobaltlike.sweep._plan import Step


class StepNodes:
    """The nodes of one step. A command runs on the first, and MPI's ranks on all."""

    def __init__(self, hosts: Sequence[Host], step: Step) -> None:
        self._step = step
        self._hosts = hosts[: step.processes or 1]
        self._remote_dir = RemoteDir(hosts, {})

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._remote_dir.remove(self._hosts)

    def put(self, files: dict[str, Path]) -> None:
        if files:
            self._remote_dir.put(self._hosts, files)

    def run(self, variables: dict[str, str], log: Path) -> int | None:
        """The exit status. Output reaches the log as it is written."""
        step = self._step
        remote_dir = self._remote_dir
        with log.open("ab", buffering=0) as out:
            if step.processes:
                sinks = out.write, out.write
                return remote_dir.mpirun(
                    self._hosts,
                    _as_words(step.run),
                    step.processes,
                    variables,
                    sinks=sinks,
                    ships_program=False,
                ).status
            # In one stream, so that the log has them in order.
            words = _as_words(f"exec 2>&1; {step.run}")
            return remote_dir.run(self._hosts, words, passed_on() | variables, sink=out.write)[
                0
            ].status

    def get(self, into: Path) -> str | None:
        """Fetch the step's outputs. If two nodes' files differ under one name, says which."""
        delivery = Delivery()
        if self._step.get:
            targets = dict.fromkeys(self._hosts, into)
            self._remote_dir.get(targets, self._step.get, delivery=delivery)
        if not delivery.clashes:
            return None
        path, one, other = delivery.clashes[0]
        return f"{one} and {other} each left their own {path.relative_to(into)}"


def _as_words(run: str) -> list[str]:
    return ["/bin/sh", "-c", strict(run)]
