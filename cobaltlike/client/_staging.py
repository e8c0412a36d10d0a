"""The files that a program sends to its hosts, and fetches from them."""

import glob
import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from cobaltlike.client._remote.hosts import Host
from cobaltlike.client._remote.remote_dir import RemoteDir
from cobaltlike.client._shell import Command, words_of
from cobaltlike.faults import Fault
from cobaltlike.parsing.staged_files import folder_and_name, source_and_target, split
from cobaltlike.parsing.text import quoted

#: For the head node, in place of a target that SOURCE > TARGET cannot express.
_SPARE_TARGET = "~/cobaltlike-outputs/$jobid"


class NoMatch(Fault):
    """A pattern matches nothing on any host."""


class Staging(NamedTuple):
    """The files and services that hosts get when ready, and the outputs fetched at the end."""

    shared_data: Sequence[tuple[dict[str, Path], str]] = ()
    services: Sequence[Command] = ()
    outputs: Sequence[tuple[str, str]] = ()
    is_inherited: bool = False  # An earlier holder may have left folders.
    head_has_outputs: bool = False  # The job has a `get`.

    def outputs_for_head(self) -> list[str]:
        """The job's `get`, for the case that this program cannot fetch the outputs itself."""
        return [f"{p} > {_SPARE_TARGET if '>' in into else into}" for p, into in self.outputs]


def read_staging(
    shared_data: Sequence[str], services: Sequence[Command], outputs: Sequence[str]
) -> Staging:
    """Mistakes are named now, rather than after the wait for the nodes."""
    for name, items in {
        "shared_data": shared_data,
        "services": services,
        "outputs": outputs,
    }.items():
        if isinstance(items, str):
            raise TypeError(f"{name} takes a list, as in [{quoted(items)}]")
    for command in services:
        words_of(command)
    wanted = [source_and_target(os.fspath(text)) for text in outputs]
    for pattern, _ in wanted:
        split(pattern)
    return Staging(
        [inputs(*source_and_target(os.fspath(text))) for text in shared_data],
        list(services),
        [(pattern, os.path.abspath(os.path.expanduser(into))) for pattern, into in wanted],
        head_has_outputs=bool(wanted),
    )


def inputs(source: str, target: str) -> tuple[dict[str, Path], str]:
    """The files by the names that they get, and the folder that they go to."""
    source = os.path.expanduser(source)
    paths = [source] if os.path.lexists(source) else sorted(glob.glob(source))
    if not paths:
        raise Fault(f"there is no {quoted(source)} in {os.getcwd()}")
    folder, name = folder_and_name(target) if paths == [source] else (target, "")
    files: dict[str, Path] = {}
    for path in map(Path, map(os.path.abspath, paths)):
        if files.setdefault(name or path.name, path) != path:
            raise Fault(f"{files[path.name]} and {path} would both be {quoted(path.name)}")
    return files, folder or "."


def fetch(
    remote_dir: RemoteDir, hosts: Sequence[Host], pattern: str, into: str
) -> dict[str, list[Path]]:
    folder, rest = split(pattern)
    into = os.path.expanduser(into)
    targets = {host: Path(os.path.abspath(into.replace("{host}", host.name))) for host in hosts}
    if not (found := remote_dir.get(targets, [rest], folder)):
        raise NoMatch(f"nothing matches {quoted(pattern)} on any host")
    return found
