"""A folder with all that ssh needs to reach the nodes of one run, by that run's keys.

key          the private login key
known_hosts  the run's host key
config       the nodes' settings, then the user's own and the site's
unattended   the same without the user's own
bin          ssh, scp and sftp, each of which uses `config`
"""

import os
import re
import shlex
from collections.abc import Mapping
from typing import TypedDict

#: Holds the path of `config`.
VARIABLE = "COBALTLIKE_SSH_CONFIG"
SITE_CONFIG = "/etc/ssh/ssh_config"
#: With these options ssh gives up on a silent node within a minute, and prints only errors.
NOTICE_SILENCE = ("ServerAliveInterval=15", "ServerAliveCountMax=3", "LogLevel=ERROR")

_ALIAS = "cobaltlike-run"
_PATH = "/usr/local/bin:/usr/bin:/bin"
_FIXED = {
    "IdentitiesOnly": "yes",
    "IdentityAgent": "none",
    "PubkeyAuthentication": "yes",
    "PreferredAuthentications": "publickey",
    "HostKeyAlias": _ALIAS,
    "HostKeyAlgorithms": "ssh-ed25519",
    "StrictHostKeyChecking": "yes",
    "GlobalKnownHostsFile": os.devnull,
    "CheckHostIP": "no",
    "UpdateHostKeys": "no",
    "ControlPath": "none",
}
_PER_RUN = ("User", "Port", "IdentityFile", "CertificateFile", "UserKnownHostsFile")
_DECIDED = {name.lower() for name in (*_FIXED, *_PER_RUN)}


class SshHost(TypedDict):
    """One node of a run."""

    name: str
    address: str
    port: int
    options: list[str]  # The site's, for the head node.


class SshAccess(TypedDict):
    """How to log in to a run's nodes. It is for the run's owner alone."""

    user: str
    login_key: str
    host_public: str
    hosts: list[SshHost]


def site_config_only() -> list[str]:
    """The flags with which ssh reads the site's settings, and none of its user's own."""
    return ["-F", SITE_CONFIG if os.path.exists(SITE_CONFIG) else os.devnull]


def is_decided_by_run(option: str) -> bool:
    """Whether an ssh option, such as User=root, must give way to the run's own."""
    return option_name(option) in _DECIDED


def option_name(option: str) -> str:
    """In lower case, since ssh takes any."""
    return re.split("[= ]", option)[0].lower()


def write(folder: str, access: SshAccess) -> None:
    """Fill a folder that nobody else can write in. Only the key is closed to other users."""
    nodes = _nodes_config(folder, access)
    site = f"Include {SITE_CONFIG}\n"
    _create(f"{folder}/key", access["login_key"], 0o600)
    _create(f"{folder}/known_hosts", known_hosts(access), 0o644)
    _create(f"{folder}/unattended", nodes + site, 0o644)
    _create(f"{folder}/config", f"{nodes}Include ~/.ssh/config\n{site}", 0o644)
    os.mkdir(f"{folder}/bin")
    config = shlex.quote(f"{folder}/config")
    for name in ("ssh", "scp", "sftp"):
        text = f'#!/bin/sh\nexec "$(PATH={_PATH}; command -v {name})" -F {config} "$@"\n'
        _create(f"{folder}/bin/{name}", text, 0o755)


def is_for(folder: str, access: SshAccess) -> bool:
    """Whether a folder was written for this run."""
    try:
        with open(f"{folder}/known_hosts", "rb") as file:
            return file.read() == known_hosts(access).encode()
    except OSError:
        return False


def variables(folder: str, env: Mapping[str, str]) -> dict[str, str]:
    """What to add to an environment, so that a plain `ssh NODE` works in it."""
    return {VARIABLE: f"{folder}/config", "PATH": f"{folder}/bin:{env.get('PATH', _PATH)}"}


def key_options(key_file: str, known_hosts_file: str) -> dict[str, str]:
    """The ssh options that log in with the run's key alone, and trust only its host key."""
    files = {"IdentityFile": key_file, "UserKnownHostsFile": known_hosts_file}
    return {name: _quoted(path.replace("%", "%%")) for name, path in files.items()} | _FIXED


def user_option(user: str) -> str:
    return f"User={_quoted(user)}"


def known_hosts(access: SshAccess) -> str:
    return f"{_ALIAS} {access['host_public']}\n"


def _nodes_config(folder: str, access: SshAccess) -> str:
    """For each option, ssh takes the first value."""
    names = [word for host in access["hosts"] for word in (host["name"], host["address"])]
    options = key_options(f"{folder}/key", f"{folder}/known_hosts")
    lines = [
        f"Host {' '.join(names)}",
        user_option(access["user"]),
        *(f"{name} {value}" for name, value in options.items()),
    ]
    for host in access["hosts"]:
        lines += [f"Host {host['name']} {host['address']}", f"Port {host['port']}"]
        lines += [*host["options"], f"HostName {host['address'].replace('%', '%%')}"]
    return "\n".join([*lines, "Host *", ""])


def _quoted(text: str) -> str:
    return '"{}"'.format(re.sub(r'(["\\])', r"\\\1", text))


def _create(path: str, text: str, mode: int) -> None:
    with open(os.open(path, os.O_WRONLY | os.O_CREAT, mode), "wb") as file:
        file.write(os.fsencode(text))
