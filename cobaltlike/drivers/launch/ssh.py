"""The script runs on the job's first node, through ssh.

This says how to reach the node and what to run there. forker/remote/ does it.
"""

import math
import posixpath
import re
import shlex
from typing import Annotated

from cobaltlike.config.values import Period
from cobaltlike.drivers.launch import Login, Place, Script
from cobaltlike.drivers.ssh import SshSettings
from cobaltlike.host.remote_run import RemoteRun
from cobaltlike.host.shell_exports import exports
from cobaltlike.host.ssh_folder import site_config_only
from cobaltlike.parsing.text import printable, quoted

_KEEPALIVES = 4
_LONGEST_SILENCE_S = 30
#: A managed image's sshd answers before cloud-init has acted on the job's user data.
_AWAIT_CLOUD_INIT = """\
cl_waited=0
while [ -e /run/cloud-init/status.json ] && [ ! -e /run/cloud-init/result.json ]; do
    [ $((cl_waited += 1)) != 120 ] || echo 'cobaltlike: still waiting for cloud-init to end' >&2
    sleep 1
done"""


def _plain_folder(text: str) -> str:
    """Every login shell must read it as one word."""
    if not re.fullmatch(r"/[A-Za-z0-9_./-]*", text):
        raise ValueError(f"{quoted(text)} is not an absolute path of letters, digits and _.-")
    return text


class SshLauncher:
    """The launcher that runs a script on the job's first node, through ssh."""

    class Settings(SshSettings, frozen=True):
        lost_after_s: Period = 60
        scratch: Annotated[str, _plain_folder] = "/var/tmp"
        allow_head: bool = True
        reboot_wait_s: Period = 10

    def __init__(self, settings: Settings, reactor: object) -> None:
        self.login = Login(settings, settings.scratch)
        self._allows_head = settings.allow_head
        self._settings = settings
        self._env = {} if settings.allow_head else {"SHELL": "/bin/sh"}

    def runs_on_head(self, place: Place) -> bool:
        return place is Place.HEAD or (place is Place.HEAD_IF_ALLOWED and self._allows_head)

    def wrap(self, script: Script, address: str, is_watched: bool = False) -> Script:
        if self.runs_on_head(script.place):
            return script
        program = script.argv[0]
        if "/" in program:
            program = posixpath.join(script.cwd or "/", program)
        settings, keepalives = self._settings, self._keepalives()
        remote = RemoteRun(
            client=settings.run_client(*keepalives) if script.ssh else self._client(keepalives),
            address=address,
            scratch=settings.scratch,
            program=program,
            folder=script.cwd,
            lost_after_s=None if is_watched else settings.lost_after_s,
            reboot_wait_s=settings.reboot_wait_s,
        )
        wrapped = script._replace(relay=_job(script), remote=remote, resumable=True, through=())
        return wrapped._replace(argv=script.argv[:1], env=self._env, cwd=None)

    def _keepalives(self) -> tuple[str, ...]:
        """ssh drops a silent connection early enough for another to be tried."""
        silence_s = min(self._settings.lost_after_s / 2, _LONGEST_SILENCE_S)
        interval_s = math.ceil(silence_s / _KEEPALIVES)
        # ssh gives up one interval after the last keepalive that it may send.
        return f"ServerAliveInterval={interval_s}", f"ServerAliveCountMax={_KEEPALIVES - 1}"

    def _client(self, options: tuple[str, ...]) -> list[str]:
        if self._allows_head:
            return self._settings.client(*options)
        # A job can write its output to any file of its user's. ssh would run the commands in
        # ~/.ssh/config, and a site's ProxyCommand in a shell that reads the user's own files.
        return [*self._settings.client(*options), *site_config_only()]


def _job(script: Script) -> str:
    """Commands that turn a shell in the home folder into the script.

    $1 is the program, $2 the run's folder and $3 the count of reboots. $4 is set if the job's
    folder was missing before a reboot, so that the script goes on where it began.
    """
    lines = [f"umask {script.umask:04o}"]
    if script.ssh:
        lines.append(_AWAIT_CLOUD_INIT)
    if script.cwd:
        missing = f"cobaltlike: {script.nodes[0]} has no folder {printable(script.cwd)}"
        lines += [
            f'[ -n "$4" ] || cd -- {shlex.quote(script.cwd)} 2>/dev/null || {{',
            'true >"$2/is.moved"',
            "printf '%s, so the script runs in %s; qsub --put copies files to the node\\n' "
            f'{shlex.quote(missing)} "$PWD" >&2',
            "}",
        ]
    lines += exports({name: value for name, value in script.env.items() if name != "PWD"})
    lines.append(f"export COBALTLIKE_HOST={shlex.quote(script.nodes[0])}")
    lines.append('export PWD COBALT_NODEFILE="$2/nodes" COBALT_REBOOTS="$3"')
    lines.append(f'exec "$1" {shlex.join(script.argv[1:])}')
    return "\n".join(lines) + "\n"
