"""The recorded text, in files of a bounded size.

FOLDER/NODE/all.log    the newest of everything, for admins; all.old has what came before
FOLDER/NODE/ID.log     the newest of one job's part; ID.old likewise
"""

import os
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path

from cobaltlike.component.threads import Worker
from cobaltlike.faults import Fault
from cobaltlike.timing.waiting import Clock, Condition, sleep

#: The name of a node's whole record. Each part's record has the part's id.
ALL = "all"

_GATHER_S = 0.5
_SHARES = 8  # One record takes up to an eighth of its node's size.
_SUFFIXES = (".old", ".log")


class Records:
    """Collects text in memory, and does all its work on files in one thread, in order."""

    def __init__(self, folder: Path, node_size: int, worker: Worker) -> None:
        self.problem: str | None = None  # Why the last text could not be written.
        self.record_size = node_size // _SHARES
        #: What ended parts may take, beside the whole record and the part that is being written.
        self.room_for_ended = node_size - 2 * self.record_size
        self._folder = folder
        self._worker = worker
        self._unwritten: dict[tuple[str, str], bytearray] = {}
        self._appended = Condition()

    def append(self, node: str, name: str, data: bytes) -> None:
        text = self._unwritten.setdefault((node, name), bytearray())
        text += data
        del text[: -self.record_size]
        self._appended.notify()

    async def keep_writing(self, clock: Clock) -> None:
        while True:
            if not self._unwritten:
                await self._appended.wait()
            await sleep(clock, _GATHER_S)
            await self._worker.run(partial(self._write, self._take()))

    def flush_now(self) -> None:
        """For the daemon's last moment, when no thread is waited for."""
        self._write(self._take())

    async def tail(self, node: str, names: Iterable[str], most: int) -> bytes:
        """The end of these records, joined, as they are at the moment of the call."""
        unwritten = self._take()

        def read() -> bytes:
            self._write(unwritten)
            text = b""
            for path in reversed([path for name in names for path in self._paths(node, name)]):
                with suppress(FileNotFoundError), path.open("rb") as file:
                    file.seek(max(file.seek(0, os.SEEK_END) - (most - len(text)), 0))
                    text = file.read() + text
            return text

        try:
            return await self._worker.run(read)
        except OSError as error:
            raise Fault(f"cannot read the record of {node}: {error.strerror}") from None

    async def sizes(self, node: str, names: Iterable[str]) -> list[int]:
        unwritten = self._take()

        def measure() -> list[int]:
            self._write(unwritten)
            return [sum(map(_size, self._paths(node, name))) for name in names]

        return await self._worker.run(measure)

    async def remove(self, node: str, names: Iterable[str]) -> None:
        def unlink() -> None:
            for path in (path for name in names for path in self._paths(node, name)):
                with suppress(OSError):  # `keep_only` tries again.
                    path.unlink()

        await self._worker.run(unlink)

    async def keep_only(self, names: Mapping[str, Collection[str]]) -> None:
        """Remove every record but these, which are given by node."""

        def unlink() -> None:
            for path in self._folder.glob("*/*"):
                if path.suffix in _SUFFIXES and path.stem not in names.get(path.parent.name, ()):
                    path.unlink()

        try:
            await self._worker.run(unlink)
        except OSError as error:
            raise Fault(f"cannot remove {error.filename}: {error.strerror}") from None

    def _take(self) -> dict[tuple[str, str], bytearray]:
        unwritten, self._unwritten = self._unwritten, {}
        return unwritten

    def _paths(self, node: str, name: str) -> list[Path]:
        return [self._folder / node / f"{name}{suffix}" for suffix in _SUFFIXES]

    def _write(self, texts: dict[tuple[str, str], bytearray]) -> None:
        problem = None
        for (node, name), text in texts.items():
            try:
                self._add(text, *self._paths(node, name))
            except OSError as error:
                problem = f"cannot write to {self._folder / node}: {error.strerror}"
        if texts:
            self.problem = problem

    def _add(self, text: bytearray, old: Path, new: Path) -> None:
        half = self.record_size // 2
        size = _size(new)
        if not size:
            self._folder.mkdir(0o700, exist_ok=True)
            new.parent.mkdir(0o700, exist_ok=True)
        while text:
            if size >= half:
                new.replace(old)
                size = 0
            with open(new, "ab", opener=partial(os.open, mode=0o600)) as file:
                written = file.write(text[: half - size])
            size += written
            text = text[written:]


def _size(path: Path) -> int:
    try:
        return path.stat().st_size
    except OSError:
        return 0
