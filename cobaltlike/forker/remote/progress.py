"""The follower's record in the spool. Only root can open it, and it never grows.

Its first byte says whether the follower is up to date with the node. Two slots follow, which are
written in turn, so a write that a loss of power tears leaves the one before.
"""

import errno
import fcntl
import json
import os
import struct
import time
from binascii import crc32
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

_PAGE = 4096
_SLOT = 16 * _PAGE
_HEADER = struct.Struct("<II")  # The length and the checksum of the JSON that follows.
_UP_TO_DATE = b"\1"


class Position(NamedTuple):
    """How much of a stream is in the job's file."""

    segment: int = 0
    offset: int = 0
    #: Of a write that may or may not have been made: its length, and the file's size before it.
    unsure: int = 0
    size_before: int = 0


class Outcome(NamedTuple):
    """How a script on a node has ended, in the terms of ForkerReport."""

    status: int
    reason: str
    cause: str | None = None
    may_linger: bool = False
    is_unsignalled: bool = False
    is_unstarted: bool = False


@dataclass
class State:
    """All that a follower needs to go on where another has stopped."""

    serial: int = 0
    #: The node's boot in which the script may have started. With None, it has not.
    boot: str | None = None
    has_started: bool = False  # It was seen to. This is saved only along with other changes.
    reboots: int = 0
    extended_to_s: float = 0  # The walltime that the node has taken since the script started.
    positions: dict[str, Position] = field(default_factory=dict)
    notes: dict[str, str] = field(default_factory=dict)  # By a key, so that each is made once.
    outcome: Outcome | None = None  # Set when nothing more is wanted from the node.


class Progress:
    """The record, open for writing. It waits for an earlier follower to be gone."""

    def __init__(self, path: str) -> None:
        self._file = os.open(path, os.O_RDWR)
        fcntl.flock(self._file, fcntl.LOCK_EX)
        self.state = _load(self._file)
        self._is_behind: bool | None = None
        self.set_behind(True)

    def save(self) -> None:
        self.state.serial += 1
        text = json.dumps(vars(self.state)).encode()
        record = _HEADER.pack(len(text), crc32(text)) + text
        assert len(record) <= _SLOT
        while True:
            try:
                os.pwrite(self._file, record, _PAGE + self.state.serial % 2 * _SLOT)
                os.fdatasync(self._file)
                return
            except OSError as error:
                if error.errno != errno.ENOSPC:  # Some file systems need room even to overwrite.
                    raise
                time.sleep(1)

    def set_behind(self, is_behind: bool) -> None:
        if is_behind != self._is_behind:
            with suppress(OSError):
                os.pwrite(self._file, b"\0" if is_behind else _UP_TO_DATE, 0)
                self._is_behind = is_behind

    def close(self) -> None:
        os.close(self._file)


def create(path: str) -> None:
    """Make the record if there is none, and mark it as behind."""
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
    try:
        os.posix_fallocate(descriptor, 0, _PAGE + 2 * _SLOT)
        os.pwrite(descriptor, b"\0", 0)
    finally:
        os.close(descriptor)


def read(path: str) -> tuple[State, bool]:
    """The state, and whether the follower is behind. A task with no record is not."""
    try:
        with open(path, "rb", buffering=0) as file:
            return _load(file.fileno()), file.read(1) != _UP_TO_DATE
    except FileNotFoundError:
        return State(), False


def _load(descriptor: int) -> State:
    states = [State()]
    for start in (_PAGE, _PAGE + _SLOT):
        header = os.pread(descriptor, _HEADER.size, start).ljust(_HEADER.size, b"\0")
        length, checksum = _HEADER.unpack(header)
        text = os.pread(descriptor, min(length, _SLOT), start + _HEADER.size)
        if text and crc32(text) == checksum:
            states.append(State(**json.loads(text)))
    state = max(states, key=lambda each: each.serial)
    state.positions = {name: Position(*each) for name, each in state.positions.items()}
    state.outcome = state.outcome and Outcome(*state.outcome)
    return state
