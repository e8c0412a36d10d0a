"""Any console, through a program: conserver's client, or SSH to a BMC or a terminal server."""

import re
from typing import Any

from msgspec import Struct

from cobaltlike.config.reader import Duration
from cobaltlike.config.secrets import Secret
from cobaltlike.drivers.console import Listener
from cobaltlike.drivers.console.line import EscapeGuard, TransportLine
from cobaltlike.drivers.console.program import Program
from cobaltlike.parsing.text import quoted

_SSH_ESCAPES = ("\r~", "\n~")


class Command:
    """The console driver that runs a program. `{target}` in its arguments is filled in."""

    class Settings(Struct, frozen=True):
        command: tuple[str, ...]
        password_file: Secret | None = None
        connect_time_s: Duration = 5  # How long it may take to log in and to replay old text.
        #: Those of conserver, of iDRAC, of telnet and of iLO.
        escapes: tuple[str, ...] = ("\x05c", "\x1c", "\x1d", "\x1b(")

        def __post_init__(self) -> None:
            if not any("{target}" in word for word in self.command[1:]):
                raise ValueError("'command' must be a list, with {target} in one of its arguments")
            if not all(self.escapes):
                raise ValueError("an escape cannot be empty")

    def __init__(self, settings: Settings, reactor: Any) -> None:
        self._settings = settings
        self._reactor = reactor

    def target(self, node: str, given: str) -> str:
        if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._:/=+-]{0,199}", given or node):
            raise ValueError(
                f"{quoted(given)} is not a target: start with a letter or digit, and go on with"
                " those or . _ : / = + -"
            )
        return given or node

    async def run(self, target: str, listener: Listener) -> None:
        settings = self._settings
        password = settings.password_file
        argv = [word.replace("{target}", target) for word in settings.command]
        env = dict.fromkeys(["CONSOLE_PASSWORD", "SSHPASS"], password.reveal()) if password else {}
        program = Program(self._reactor, argv, env, listener.received)
        line = TransportLine(program.transport, EscapeGuard([*_SSH_ESCAPES, *settings.escapes]))
        opening = self._reactor.callLater(settings.connect_time_s, listener.opened, line)
        try:
            await program.hold(password)
        finally:
            if opening.active():
                opening.cancel()
