"""Decides what it means when the first login to a node fails.

When PAM refuses an account, as it does while a node boots, sshd hangs up, and so does a dying node.
Only ssh's debugging output tells the two apart.
"""

import re
import subprocess
import time

from cobaltlike.host.remote_run import PAUSE_AFTER_REFUSAL_S

_PATIENCE_S = 60
#: A boot may wait out systemd's 90 s for each of several units.
_PATIENCE_WHILE_BOOTING_S = 300
_ASKING_S = 15
_BOOTING = "System is booting up"
_CUT_SHORT = re.compile(f"Connection (closed|reset)|{_BOOTING}")
#: The second is OpenSSH's word to a caller that it has locked out for a while.
_WORKING_SSHD = re.compile("Authentications that can continue|Not allowed at this time")


class FirstLogin:
    """The tries so far to log in to a node that has never let us in."""

    def __init__(self, argv: list[str], env: dict[str, str]) -> None:
        #: Whether the node's sshd has been seen to work, and to turn us away.
        self.is_refused = False
        self._argv = argv
        self._env = env
        self._began: float | None = None
        self._patience_s = _PATIENCE_S

    @property
    def shortest_pause_s(self) -> float:
        return PAUSE_AFTER_REFUSAL_S if self.is_refused else 0

    def may_pass(self, words: str) -> bool:
        """Take note of a failure, given ssh's last words. Whether to try again."""
        self._began = self._began or time.monotonic()
        if not _CUT_SHORT.search(words):
            self.is_refused = False
            return False
        if _BOOTING in words:
            self._patience_s = _PATIENCE_WHILE_BOOTING_S
        self.is_refused = self.is_refused or self._is_turned_away()
        return time.monotonic() < self._began + self._patience_s

    def _is_turned_away(self) -> bool:
        *client, dashes, address = self._argv
        try:
            done = subprocess.run(
                [*client, "-v", dashes, address, "true"],
                env=self._env,
                input="",
                capture_output=True,
                errors="replace",
                timeout=_ASKING_S,
                check=False,
            )
        except subprocess.TimeoutExpired:
            return False
        return done.returncode == 255 and bool(_WORKING_SSHD.search(done.stderr))
