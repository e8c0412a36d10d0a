"""One ssh to a shell on the node, which is given commands and answers each in turn."""

import os
import select
import subprocess
import time
from collections.abc import Callable
from contextlib import suppress

from cobaltlike.forker.as_user import CannotStart
from cobaltlike.forker.task import FAILED

#: The most bytes of a file that one command carries.
CHUNK = 4 << 20

_TICK_S = 0.25
_EXIT_S = 2
_WORDS_BYTES = 2000


class Broken(Exception):
    """The connection has ended. The message is ssh's last words, and empty if it had none."""


class Connection:
    """A shell on the node. `on_wait` is called often while it is awaited, and may raise."""

    def __init__(self, argv: list[str], env: dict[str, str], on_wait: Callable[[], None]) -> None:
        #: Ends each answer. A login may print anything, and so may a script.
        self.token = os.urandom(16).hex()
        self.silent_since = time.monotonic()
        self._on_wait = on_wait
        self._received = bytearray()
        self._words = b""
        pipe = subprocess.PIPE
        try:
            self._ssh = subprocess.Popen(
                [*argv, "exec /bin/sh"], 0, stdin=pipe, stdout=pipe, stderr=pipe, env=env
            )
        except (FileNotFoundError, PermissionError) as error:
            raise CannotStart(f"cannot run {argv[0]}: {error.strerror}", FAILED) from None
        assert self._ssh.stdin and self._ssh.stdout and self._ssh.stderr
        self._pipes = self._ssh.stdin, self._ssh.stdout, self._ssh.stderr
        self._input, self._output, self._errors = (each.fileno() for each in self._pipes)
        for descriptor in (self._input, self._output, self._errors):
            os.set_blocking(descriptor, False)
        self._readable = [self._output, self._errors]

    def ask(self, command: str) -> tuple[bytes, bool]:
        """What a command prints, and whether the shell goes on. Raises Broken."""
        # In braces, a command that is cut short is a syntax error and not another command.
        return self.exchange(os.fsencode(f"{{ {command}\nanswer; }}\n"))

    def exchange(self, data: bytes) -> tuple[bytes, bool]:
        """Send bytes, and wait for the next answer."""
        self.silent_since = time.monotonic()
        unsent, token, searched = memoryview(data), self.token.encode(), 0
        while (end := self._received.find(token, searched, -1)) < 0:
            searched = max(len(self._received) - len(token), 0)
            if searched > 2 * CHUNK:
                raise Broken("its answer has no end")
            unsent = unsent[self._transfer(unsent) :]
        answer, sign = bytes(self._received[:end]), self._received[end + len(token)]
        del self._received[: end + len(token) + 1]
        return answer, sign == ord("+")

    def close(self) -> None:
        self._ssh.kill()
        self._ssh.wait()
        for pipe in self._pipes:
            pipe.close()

    def _transfer(self, unsent: memoryview) -> int:
        """Read what has come, and write what fits. Returns how much that was."""
        writing = [self._input] if unsent else []
        readable, writable, _ = select.select(self._readable, writing, [], _TICK_S)
        sent = 0
        if self._errors in readable:
            self._read_words()
        if self._output in readable:
            if not (data := os.read(self._output, CHUNK)):
                raise Broken(self._last_words())
            self._received += data
        if writable:
            try:
                sent = os.write(self._input, unsent)
            except BrokenPipeError:
                sent = len(unsent)  # Its output ends next.
        if sent or self._output in readable:
            self.silent_since = time.monotonic()
        self._on_wait()
        return sent

    def _read_words(self) -> None:
        with suppress(BlockingIOError):
            if data := os.read(self._errors, 65536):
                self._words = (self._words + data)[-_WORDS_BYTES:]
            else:
                self._readable = [self._output]

    def _last_words(self) -> str:
        with suppress(subprocess.TimeoutExpired):
            self._ssh.wait(_EXIT_S)
        self._read_words()
        for said in (self._words, self._received[-_WORDS_BYTES:]):
            lines = [line.strip() for line in said.decode(errors="replace").splitlines()]
            lines = [x for x in lines if x and not x.startswith("Warning: Permanently added")]
            if lines:
                return " ".join(lines[-2:])
        return ""
