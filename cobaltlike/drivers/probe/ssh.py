"""A node is up when a command succeeds on it, which can prove what image it runs."""

import math
import re
import shlex
from typing import Any

from cobaltlike.drivers.commands import CommandError, run
from cobaltlike.drivers.probe import ProbeError
from cobaltlike.drivers.ssh import SshSettings
from cobaltlike.host.remote_run import PAUSE_AFTER_REFUSAL_S
from cobaltlike.parsing.text import printable
from cobaltlike.timing.waiting import within

_SSH_FAILED = 255
# A refused login is not among these: a build image may well refuse ours.
_OUR_MISTAKE = re.compile(r"^(command-line:? line \d+:|no such identity:|Load key ).*\S", re.M)


class SshProbe:
    """The probe that runs a command on the node, through ssh."""

    class Settings(SshSettings, frozen=True):
        command: str = "true"

    def __init__(self, settings: Settings, reactor: Any) -> None:
        self._settings = settings
        self._reactor = reactor
        self._refused_until: dict[str, float] = {}

    async def answers(self, address: str, image: str = "") -> bool:
        if self._reactor.monotonic() < self._refused_until.get(address, -math.inf):
            return False
        command = self._settings.command.replace("{image}", shlex.quote(image))
        argv = [*self._settings.client("LogLevel=INFO"), "--", address, command]
        timeout_s = self._settings.timeout_s
        try:
            # Ours is the shorter limit, since a slow node is not an error of the probe's.
            done = await within(self._reactor, timeout_s, run(self._reactor, argv, 2 * timeout_s))
        except TimeoutError:
            return False
        except CommandError as error:
            raise ProbeError(str(error)) from None
        mistake = _OUR_MISTAKE.search(done.stderr) if done.status == _SSH_FAILED else None
        if mistake:
            raise ProbeError(f"ssh cannot use the probe's settings: {printable(mistake[0])}")
        if done.status == _SSH_FAILED and _is_refusal(done.stderr):
            self._refused_until[address] = self._reactor.monotonic() + PAUSE_AFTER_REFUSAL_S
        return done.status == 0


def _is_refusal(words: str) -> bool:
    """After a refusal by PAM, sshd only hangs up."""
    is_hung_up = "Connection closed by" in words and "kex_exchange" not in words
    return is_hung_up or "Permission denied" in words
