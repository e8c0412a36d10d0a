"""This terminal, attached to a node's console."""

import base64
import os
import re
import select
import signal
import sys
import termios
import threading
import time
import tty
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from cobaltlike.client._connection import Connection
from cobaltlike.faults import Fault, Unavailable
from cobaltlike.parsing.text import printable
from cobaltlike.parsing.urls import CONSOLE

_ESCAPE = 0x1D  # Ctrl-]
_INTERRUPT = 0x03
_HELP = "Ctrl-] and then . leaves; Ctrl-] and then t takes over the typing"
_PATIENCE_S = 60
_POLL_S = 15
_LINGER_S = 2  # After the end of piped input, for the answer to it.
_TICK_S = 0.1
#: Undoes each mode that the daemon lets a console set.
_RESET = "\x1b7\x1b[r\x1b8\x1b[0m\x1b(B\x1b[4l\x1b[?1l\x1b>\x1b[?7h\x1b[?25h\x1b[?2004l"
_SECOND_SCREEN = re.compile(r"\x1b\[\?(?:[0-9]+;)*(?:47|1047|1049)(?:;[0-9]+)*([hl])")


class Attached:
    """One thread shows the console, while the main one sends the keys."""

    def __init__(self, node: str, watch: bool) -> None:
        self._node = node
        self._watch = watch
        self._reader = Connection(CONSOLE, patience_s=_PATIENCE_S)
        self._writer = Connection(CONSOLE, patience_s=0, timeout_s=10)  # No key is sent twice.
        self._key = ""
        self._failure: Exception | None = None
        self._screen = threading.Lock()
        self._is_leaving = False
        self._is_on_second_screen = False
        self._is_escaped = False
        self._last_refusal = ""

    def run(self) -> None:
        """Return when the user leaves. Raises a Fault when they are cut off."""
        reply = Connection(CONSOLE).call("attach_console", self._node, self._watch)
        self._key = reply["key"]
        try:
            with _raw_terminal():
                try:
                    self._tell(f"attached to {self._node}; {_HELP}")
                    self._show(reply["backlog"].replace("\n", "\r\n"))
                    threading.Thread(target=self._follow, daemon=True).start()
                    self._send_keys()
                finally:
                    self._reset_screen()
        finally:
            with suppress(Fault):
                self._writer.call("detach_console", self._node, self._key)
        if self._failure:
            raise self._failure

    def _follow(self) -> None:
        position = 0
        try:
            while not self._is_leaving:
                reply = self._reader.call("read_console", self._node, self._key, position, _POLL_S)
                if reply is None and not self._is_leaving:  # The daemon was restarted.
                    self._key = self._reader.call("attach_console", self._node, self._watch)["key"]
                    position = 0
                    self._tell("attached again; some text may be missing")
                elif reply:
                    position = reply["position"]
                    self._show(base64.b64decode(reply["text"]).decode())
                    if reply["ended"]:
                        raise Fault(reply["ended"])
        except Exception as error:
            self._failure = None if self._is_leaving else error

    def _send_keys(self) -> None:
        until = None
        sources = [sys.stdin.fileno()]
        while not self._failure and (until is None or time.monotonic() < until):
            if not select.select(sources, [], [], _TICK_S)[0]:
                continue
            keys = os.read(sources[0], 1024)
            if not keys:
                sources = []
                until = None if self._watch else time.monotonic() + _LINGER_S
            elif not self._take(keys):
                return

    def _take(self, keys: bytes) -> bool:
        """Act on what was typed. False if that was to leave."""
        typed = bytearray()
        for key in keys:
            if self._is_escaped:
                self._is_escaped = False
                self._type(typed)
                if key in b".q":
                    return False
                if key in b"t":
                    self._watch = False
                    self._ask("take_console")
                else:
                    self._tell(_HELP)
            elif key == _ESCAPE:
                self._is_escaped = True
            elif key == _INTERRUPT and self._watch:
                return False
            else:
                typed.append(key)
        self._type(typed)
        return True

    def _type(self, keys: bytearray) -> None:
        if keys:
            self._ask("write_console", base64.b64encode(keys).decode())
            keys.clear()

    def _ask(self, method: str, *arguments: str) -> None:
        try:
            self._writer.call(method, self._node, self._key, *arguments)
        except Fault as fault:
            if str(fault) != self._last_refusal or method != "write_console":
                self._tell(
                    f"{fault}; {'keys are lost' if isinstance(fault, Unavailable) else _HELP}"
                )
            self._last_refusal = str(fault)
        else:
            self._last_refusal = ""

    def _tell(self, news: str) -> None:
        self._show(f"\r\n[{printable(news)}]\r\n")

    def _show(self, text: str) -> None:
        with self._screen:
            if not self._is_leaving:
                for change in _SECOND_SCREEN.findall(text):
                    self._is_on_second_screen = change == "h"
                _write(text)

    def _reset_screen(self) -> None:
        self._is_leaving = True
        # A reader of our output that has stopped must not keep the terminal raw.
        if self._screen.acquire(timeout=1):
            with suppress(OSError):
                if sys.stdout.isatty():
                    _write("\x1b[?1049l" * self._is_on_second_screen + _RESET)
                _write("\r\n")
            self._screen.release()


def _write(text: str) -> None:
    data = text.encode(sys.stdout.encoding, "replace")
    while data:
        data = data[os.write(sys.stdout.fileno(), data) :]


@contextmanager
def _raw_terminal() -> Iterator[None]:
    """Keys that are still unread at the end were meant for the node, and are discarded."""
    for number in (signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT):
        signal.signal(number, lambda number, frame: sys.exit(128 + number))
    if not sys.stdin.isatty():
        yield
        return
    before = termios.tcgetattr(sys.stdin)
    try:
        tty.setraw(sys.stdin, termios.TCSANOW)
        yield
    finally:
        with suppress(termios.error):  # The terminal may be gone.
            termios.tcflush(sys.stdin, termios.TCIFLUSH)
            termios.tcsetattr(sys.stdin, termios.TCSANOW, before)
