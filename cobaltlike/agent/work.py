"""One task while it is carried out: its progress, its cancellation and its ways to fail."""

import errno
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from cobaltlike.agent.protocol import Blame, Disk, Progress, Relay


class TaskFailed(Exception):
    """A task cannot be done. The message is a phrase in lower case that names the cause."""

    def __init__(self, blame: Blame, cause: str) -> None:
        super().__init__(cause)
        self.blame = blame


class Cancelled(Exception):
    """The head no longer wants the task, or the agent is being stopped."""


class Status(NamedTuple):
    """The part of a report that is about the task."""

    progress: Progress = Progress.WORKING
    fraction: float = 0
    detail: str = ""
    blame: Blame | None = None
    disk: str = ""


class Work:
    """What the thread that does a task shares with the thread that reports on it."""

    def __init__(self) -> None:
        self.status = Status()
        self.relay: Relay | None = None  # What the head has last said.
        self._cancelled = threading.Event()
        self._may_go_on = threading.Event()
        self._may_go_on.set()
        self._interrupts: list[Callable[[], None]] = []

    @property
    def is_paused(self) -> bool:
        return not self._may_go_on.is_set()

    def pause(self, is_paused: bool) -> None:
        if is_paused:
            self._may_go_on.clear()
        if not is_paused or self._cancelled.is_set():
            self._may_go_on.set()

    def wait_while_paused(self, most_s: float) -> None:
        self.advance(self.status.fraction, "waiting for the writes of jobs")
        self._may_go_on.wait(most_s)
        self.check()

    def cancel(self) -> None:
        self._cancelled.set()
        self._may_go_on.set()
        for interrupt in list(self._interrupts):
            interrupt()

    def check(self) -> None:
        if self._cancelled.is_set():
            raise Cancelled

    def advance(self, fraction: float, detail: str) -> None:
        """Notes the progress. Raises Cancelled if the task should end."""
        self.check()
        self.status = Status(Progress.WORKING, fraction, detail)

    def note_wait(self, detail: str) -> None:
        """For the image store."""
        self.status = Status(Progress.WAITING, self.status.fraction, detail)

    @contextmanager
    def interrupted_by(self, interrupt: Callable[[], None]) -> Iterator[None]:
        """For a block that may hang. Cancelling calls `interrupt`, from another thread."""
        self._interrupts.append(interrupt)
        try:
            self.check()
            yield
        finally:
            self._interrupts.remove(interrupt)


@contextmanager
def blaming_disk(disk: Disk) -> Iterator[None]:
    """Turns the system's errors into failures that name the disk."""
    try:
        yield
    except OSError as error:
        if error.errno == errno.EROFS:
            raise TaskFailed(Blame.NODE, f"disk {disk.name} is read-only") from None
        cause = (error.strerror or str(error)).lower()
        raise TaskFailed(Blame.NODE, f"disk {disk.name} failed: {cause}") from None
