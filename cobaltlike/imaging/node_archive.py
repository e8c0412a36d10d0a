"""Fetches a running node's files as tar data. Nothing that the node sends is trusted."""

import base64
import io
import os
import re
import select
import shlex
import subprocess
import tempfile
import time
from collections.abc import Callable, Sequence
from importlib.resources import files
from pathlib import Path, PurePosixPath
from typing import IO, NamedTuple

from cobaltlike.imaging import limits
from cobaltlike.imaging.limits import BadImage, check_contents
from cobaltlike.imaging.node_mounts import Layout, layout_of
from cobaltlike.imaging.packing import Progress
from cobaltlike.imaging.programs import last_line
from cobaltlike.parsing.sizes import as_size
from cobaltlike.parsing.text import printable

#: What the launcher and allocations keep in a node's scratch folders.
LAUNCHER_FILES = ("cobaltlike*", ".cobaltlike-*")
#: These are sparse, with a place for each uid, and so may be too large to send.
LOGIN_RECORDS = ("/var/log/lastlog", "/var/log/faillog")

_BEGIN = b"@cobaltlike begins\n"
_PIECE = 1 << 20
_CHECK_S = 5
_TRIES = 3
_SHRUNK = "tar: short read"  # Busybox's tar gives up on a file that shrinks while it is read.
_HARMLESS = re.compile(
    r"tar: (.*: (No such file or directory|Not a directory|socket ignored)"
    r"|Exiting with failure status due to previous errors|error exit delayed from previous errors"
    r"|[Rr]emoving leading .*)"
)
#: Of GNU tar and of xargs, if tar has left something out and carried on.
_CARRIED_ON = ("2", "123")


class Node(NamedTuple):
    """A running node, and how to reach it."""

    shell: Sequence[str]  # Starts a root shell there, which reads one line of base64 as its script.
    scratch_folders: Sequence[str]
    check: Callable[[], None]  # Raises if the node is no longer ours.


def survey(node: Node) -> Layout:
    def check_size(size: int) -> None:
        _check_report(size, "its list of mounts is")

    output = io.BytesIO()
    _run(node, "survey", output, check_size)
    return layout_of(os.fsdecode(output.getvalue()))


def fetch(node: Node, layout: Layout, target: Path, progress: Progress) -> bool:
    """Write tar files to `target`, one after another. Returns whether they have attributes."""

    def note_size(size: int) -> None:
        check_contents(size)
        progress("receiving", size, 0)

    script = f"{_choose(layout, node.scratch_folders)}\narchive"
    for _ in range(_TRIES):
        with open(target, "wb") as output:
            messages = _run(node, script, output, note_size).split("\n")
        if _SHRUNK not in messages:
            _require_whole(messages)
            return "@cobaltlike busybox" not in messages
    raise BadImage(
        f"in each of {_TRIES} tries a file shrank while busybox's tar read it; "
        "stop the program that writes it, or install GNU tar"
    )


def _choose(layout: Layout, scratch_folders: Sequence[str]) -> str:
    """A shell function that says how much to save of a path: nothing, empty, some or all."""
    unwanted = [*layout.swap_files, *LOGIN_RECORDS]
    paths = [*unwanted, *layout.emptied, *(f"{folder}/*" for folder in scratch_folders)]
    on_the_way = {str(parent) for path in paths for parent in PurePosixPath(path).parents}
    launcher = [_word(f"{folder}/") + name for folder in scratch_folders for name in LAUNCHER_FILES]
    patterns = {
        "nothing": [*map(_word, unwanted), *launcher],
        "empty": list(map(_word, layout.emptied)),
        "some": list(map(_word, sorted(on_the_way))),
        "all": ["*"],
    }
    cases = "".join(f"{'|'.join(words)}) choice={key} ;;\n" for key, words in patterns.items())
    return f"choose() {{ case $1 in\n{cases}esac; }}"


def _word(path: str) -> str:
    return shlex.quote(f".{path}")


def _require_whole(messages: list[str]) -> None:
    """A file that went away meanwhile is no failure, but one that could not be read is."""
    statuses = [line.split()[-1] for line in messages if line.startswith("@cobaltlike status ")]
    complaints = [line for line in messages if line.startswith("tar: ")]
    serious = [line for line in complaints if not _HARMLESS.fullmatch(line)]
    allowed = {"0", *(_CARRIED_ON if complaints and not serious else ())}
    if not allowed.issuperset(statuses):
        reason = _last_words("\n".join(serious[:1] or messages)) or "it was killed"
        raise BadImage(f"its tar failed: {reason}")
    if len(statuses) != 2 or messages.count("@cobaltlike listed") != 2:
        raise BadImage("it is cut short: the node did not list all its files")


def _run(node: Node, command: str, output: IO[bytes], note_size: Callable[[int], None]) -> str:
    """Write what a function of node_archive.sh prints to `output`, and return its messages."""
    script = (files(__package__) / "node_archive.sh").read_bytes() + os.fsencode(command)
    with tempfile.TemporaryFile() as request:
        request.write(base64.b64encode(script) + b"\n")
        request.seek(0)
        pipe = subprocess.PIPE
        with subprocess.Popen(node.shell, stdin=request, stdout=pipe, stderr=pipe) as ssh:
            try:
                messages = _receive(ssh, _Output(output, note_size), node.check)
                status = ssh.wait(limits.MAX_SILENCE_S)
            except subprocess.TimeoutExpired:
                raise _silence() from None
            finally:
                ssh.kill()
    node.check()
    if status:
        reason = _last_words(messages) or f"status {status}"
        raise BadImage(f"the connection failed or was cut short: {reason}")
    return messages


class _Output:
    """Writes what follows the line with which our script begins."""

    def __init__(self, file: IO[bytes], note_size: Callable[[int], None]) -> None:
        self._file = file
        self._note_size = note_size
        self._greeting: bytes | None = b""

    def write(self, data: bytes) -> None:
        if self._greeting is not None:
            greeting, begun, data = (self._greeting + data).partition(_BEGIN)
            _check_report(len(greeting), "what its login prints is")
            self._greeting = None if begun else greeting
        self._note_size(self._file.tell() + len(data))
        self._file.write(data)


def _receive(ssh: subprocess.Popen[bytes], output: _Output, check: Callable[[], None]) -> str:
    assert ssh.stdout and ssh.stderr
    messages = bytearray()
    pipes = select.poll()
    open_pipes = {ssh.stdout.fileno(), ssh.stderr.fileno()}
    for pipe in open_pipes:
        pipes.register(pipe, select.POLLIN)
    heard = checked = time.monotonic()
    while open_pipes:
        ready = pipes.poll(1000 * _CHECK_S)
        for pipe, _ in ready:
            data = os.read(pipe, _PIECE)
            if not data:
                pipes.unregister(pipe)
                open_pipes.remove(pipe)
            elif pipe == ssh.stdout.fileno():
                output.write(data)
            else:
                messages += data
                _check_report(len(messages), "its error messages are")
        now = time.monotonic()
        if ready:
            heard = now
        elif now - heard > limits.MAX_SILENCE_S:
            raise _silence()
        if now - checked >= _CHECK_S:
            check()
            checked = time.monotonic()
    return messages.decode(errors="replace")


def _check_report(size: int, subject: str) -> None:
    if size > limits.MAX_REPORT:
        raise BadImage(f"{subject} over the limit of {as_size(limits.MAX_REPORT)}")


def _silence() -> BadImage:
    return BadImage(f"it has sent nothing for the limit of {limits.MAX_SILENCE_S:g} s")


def _last_words(messages: str) -> str:
    return printable(last_line(re.sub(r"(?m)^@cobaltlike .*\n?", "", messages)))
