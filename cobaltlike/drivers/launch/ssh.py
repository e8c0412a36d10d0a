"""The script runs on the job's first node, through ssh.

relay.sh runs on the head and node.sh on the node. Both travel as text in `Script.relay`, because
the job's user may be unable to read this package, and the node has nothing of ours.
"""

import base64
import math
import os
import posixpath
import re
import shlex
from importlib.resources import files
from typing import Annotated

from cobaltlike.config.values import Period
from cobaltlike.drivers.launch import Login, Place, Script
from cobaltlike.drivers.ssh import SshSettings
from cobaltlike.host import script_copy, ssh_folder
from cobaltlike.parsing.text import quoted

_KEEPALIVES = 4
#: For a node that is probed. Its probe can tell its death from an outage, and ssh cannot.
_WATCHED_PATIENCE_S = 86400
_SITE_CONFIG = "/etc/ssh/ssh_config"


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

    def __init__(self, settings: Settings, reactor: object) -> None:
        self.login = Login(settings, settings.scratch)
        self._allows_head = settings.allow_head
        self._settings = settings
        self._env = {} if settings.allow_head else {"SHELL": "/bin/sh"}
        self._relay = (files(__package__) / "relay.sh").read_text()
        self._node = script_copy.FUNCTIONS + (files(__package__) / "node.sh").read_text()

    def runs_on_head(self, place: Place) -> bool:
        return place is Place.HEAD or (place is Place.HEAD_IF_ALLOWED and self._allows_head)

    def wrap(self, script: Script, address: str, is_watched: bool = False) -> Script:
        if self.runs_on_head(script.place):
            return script
        program = script.argv[0]
        if "/" in program:
            program = posixpath.join(script.cwd or "/", program)
        facts = {
            "node": script.nodes[0],
            "address": address,
            "program": program,
            "opening": self._opening(script, program),
        }
        lines = [f"{name}={shlex.quote(fact)}" for name, fact in facts.items()]
        keepalives = self._keepalives(is_watched)
        if script.ssh:
            config = f'"${{{ssh_folder.VARIABLE}%/*}}/unattended"'
            client = f"{shlex.join(self._settings.run_client(*keepalives))} -F {config}"
        else:
            client = shlex.join(self._client(keepalives))
        lines += [f'client() {{ {client} "$@"; }}', self._relay]
        argv = ["/bin/sh", "-s", "--", script.argv[0]]
        relayed = script._replace(relay="\n".join(lines), through=(), contents=None)
        return relayed._replace(argv=argv, env=self._env, cwd=None)

    def _keepalives(self, is_watched: bool) -> tuple[str, ...]:
        # ssh gives up one interval after the last keepalive that it may send.
        interval_s = math.ceil(self._settings.lost_after_s / _KEEPALIVES)
        count = math.ceil(_WATCHED_PATIENCE_S / interval_s) if is_watched else _KEEPALIVES - 1
        return f"ServerAliveInterval={interval_s}", f"ServerAliveCountMax={count}"

    def _client(self, options: tuple[str, ...]) -> list[str]:
        if self._allows_head:
            return self._settings.client(*options)
        # A job can write its output to any file of its user's. ssh would run the commands in
        # ~/.ssh/config, and a site's ProxyCommand in a shell that reads the user's own files.
        config = _SITE_CONFIG if os.path.exists(_SITE_CONFIG) else os.devnull
        return [*self._settings.client(*options), "-F", config]

    def _opening(self, script: Script, program: str) -> str:
        """The first commands for the node's shell. Users' text is in them only as base64."""
        texts = {
            "node.sh": self._node,
            "nodes": "".join(f"{node}\n" for node in script.nodes),
            "program": program,
            "job": _job(script),
        }
        uploads = "".join(_upload(name, text.encode()) for name, text in texts.items())
        last = "locate"
        if script.contents is not None:
            last = f"{_upload('submitted', script.contents)}copy_submitted {script.tag}"
        return f"{self._node}\nbegin {self.login.scratch}\n{uploads}{last}"


def _upload(name: str, data: bytes) -> str:
    return f"receive {name} <<'.'\n{base64.encodebytes(data).decode()}.\n"


def _job(script: Script) -> str:
    """Commands that turn a shell into the script. It has the program in $1, the node file in $2."""
    lines = [f"umask {script.umask:04o}"]
    if script.cwd:
        lines.append(f"cd -- {shlex.quote(script.cwd)} 2>/dev/null")
    # `command` keeps the shell alive when a name is one of its own, and read-only.
    lines += [
        f"command export {name}={shlex.quote(value)} 2>/dev/null"
        for name, value in script.env.items()
        if name.isascii() and name.isidentifier() and name != "PWD"
    ]
    lines.append(f"export COBALTLIKE_HOST={shlex.quote(script.nodes[0])}")
    lines += ['export PWD COBALT_NODEFILE="$2"', f'exec "$1" {shlex.join(script.argv[1:])}']
    return "\n".join(lines) + "\n"
