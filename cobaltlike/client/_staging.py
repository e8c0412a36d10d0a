"""Parses the SOURCE > TARGET texts that say which files go to and from the hosts."""

import glob
import os
import posixpath
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from cobaltlike.client import _transfer
from cobaltlike.client._hosts import Host
from cobaltlike.client._remote_dir import RemoteDir
from cobaltlike.client._shell import Command, words_of
from cobaltlike.faults import Fault
from cobaltlike.parsing.text import quoted


class Staging(NamedTuple):
    """The files and services that hosts get when ready, and the outputs fetched at the end."""

    shared_data: Sequence[tuple[dict[str, Path], str]] = ()
    services: Sequence[Command] = ()
    outputs: Sequence[tuple[str, str]] = ()
    is_inherited: bool = False  # An earlier holder may have left folders.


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
    wanted = [_source_and_target(os.fspath(text)) for text in outputs]
    for pattern, _ in wanted:
        _transfer.split(pattern)
    return Staging(
        [inputs(*_source_and_target(os.fspath(text))) for text in shared_data],
        list(services),
        [(pattern, os.path.abspath(os.path.expanduser(into))) for pattern, into in wanted],
    )


def inputs(source: str, target: str) -> tuple[dict[str, Path], str]:
    """The files by the names that they get, and the folder that they go to."""
    source = os.path.expanduser(source)
    paths = [source] if os.path.lexists(source) else sorted(glob.glob(source))
    if not paths:
        raise Fault(f"there is no {quoted(source)} in {os.getcwd()}")
    folder, name = posixpath.split(target)
    if name in ("", ".", "..", "~") or paths != [source]:
        folder = target
        name = ""
    files: dict[str, Path] = {}
    for path in map(Path, map(os.path.abspath, paths)):
        if files.setdefault(name or path.name, path) != path:
            raise Fault(f"{files[path.name]} and {path} would both be {quoted(path.name)}")
    return files, folder or "."


def fetch(
    remote_dir: RemoteDir, hosts: Sequence[Host], pattern: str, into: str
) -> dict[str, list[Path]]:
    folder, rest = _transfer.split(pattern)
    into = os.path.expanduser(into)
    targets = {host: Path(os.path.abspath(into.replace("{host}", host.name))) for host in hosts}
    if not (found := remote_dir.get(targets, [rest], folder)):
        raise Fault(f"nothing matches {quoted(pattern)} on any host")
    return found


def _source_and_target(text: str) -> tuple[str, str]:
    """From SOURCE or SOURCE > TARGET."""
    source, *rest = (part.strip() for part in text.split(">"))
    if not source or len(rest) > 1 or rest == [""]:
        raise Fault(f"{quoted(text)} is not SOURCE or SOURCE > TARGET")
    return source, rest[0] if rest else "."
