"""The ssh command line that the probe and the launcher share."""

import math
import re
from pathlib import Path
from typing import Annotated

from msgspec import Struct

from cobaltlike.config.values import Period, Port
from cobaltlike.host.ssh_folder import is_decided_by_run
from cobaltlike.parsing import fields
from cobaltlike.parsing.text import quoted


def _option(text: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9]+[= ].+", text):
        raise ValueError(f"{quoted(text)} is not an ssh option, such as Compression=yes")
    return text


# A user's own ssh_config must not bring in a prompt, a command, or a process that stays behind.
_UNATTENDED = ("BatchMode=yes", "RemoteCommand=none", "ControlPath=none", "ClearAllForwardings=yes")
_ANY_HOST_KEY = (
    "StrictHostKeyChecking=no",
    "UserKnownHostsFile=/dev/null",
    "GlobalKnownHostsFile=/dev/null",
)


class SshSettings(Struct, frozen=True):
    """The settings of ssh that the probe and the launcher share."""

    program: str = "ssh"
    port: Port = 22
    login: Annotated[str, fields.account] | None = None
    identity_file: Path | None = None
    known_hosts_file: Path | None = None  # Without one, any key goes: a build makes new ones.
    options: tuple[Annotated[str, _option], ...] = ()
    timeout_s: Period = 30

    def client(self, *defaults: str) -> list[str]:
        """All that comes before `-- HOST COMMAND`. For each option, ssh takes the first value."""
        options = [*self.options, *_UNATTENDED, f"ConnectTimeout={math.ceil(self.timeout_s)}"]
        if self.identity_file:
            options += [f"IdentityFile={_file(self.identity_file)}", "IdentitiesOnly=yes"]
        if self.known_hosts_file:
            known = _file(self.known_hosts_file)
            options += ["StrictHostKeyChecking=yes", f"UserKnownHostsFile={known}"]
        else:
            options += _ANY_HOST_KEY
        login = ["-l", self.login] if self.login else []
        flags = [f"-o{option}" for option in (*options, *defaults)]
        return [self.program, "-T", "-p", str(self.port), *login, *flags]

    @property
    def run_options(self) -> list[str]:
        """The options that still hold where a run has keys of its own."""
        return [option for option in self.options if not is_decided_by_run(option)]

    def run_client(self, *defaults: str) -> list[str]:
        """Like `client`, for a run with its own keys. Add -F with that run's configuration."""
        options = [*self.run_options, *_UNATTENDED, f"ConnectTimeout={math.ceil(self.timeout_s)}"]
        return [self.program, "-T", *(f"-o{option}" for option in (*options, *defaults))]


def _file(path: Path) -> str:
    """The settings' reader takes ~/x for a relative path, but ssh knows whose home is meant."""
    if "~" in path.parts:
        path = Path(*path.parts[path.parts.index("~") :])
    return '"{}"'.format(re.sub(r'(["\\])', r"\\\1", str(path)))
