"""Gives a settings file its `network`, and makes the files that go with it."""

import json
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from cobaltlike.admin.account import Account
from cobaltlike.admin.install import SHIPPED
from cobaltlike.config.network import DAEMONS, Network
from cobaltlike.config.provision import provision
from cobaltlike.config.reader import read_text
from cobaltlike.config.settings import DEFAULT_FILE, Settings, parse_settings
from cobaltlike.faults import Fault
from cobaltlike.host.disk import replace_file
from cobaltlike.parsing.addresses import as_ip, is_loopback
from cobaltlike.parsing.urls import LOCATOR_PORT

#: The key in `hosts` for the daemons that have none of their own.
ALL = ""

_SECTION = """
# TLS, for login nodes, Cobalt's clients and daemons on other hosts. After a change of a host,
# run 'cobaltlike init' again: the certificates name the hosts.
network:
  # The certificates, and the daemons' keys and tokens.
  folder: network
  # The name by which others reach the daemons, and the address at which those listen.
  host: {host}
  listen: {listen}
  # How long a user's token lasts. Only an admin can give it longer.
  #token_lifetime: 90d
  # Each daemon may have its own host, listen and port.
"""


def initialise(
    file: Path, hosts: Mapping[str, str], port: int | None
) -> tuple[Network, list[Path]]:
    """The network, and the files that were written.

    A network that is set already stays, unless it is the one on loopback that `setup` wrote.
    """
    text = read_text(file) if file.exists() else _fresh_settings(file)
    written = []
    unedited = _section({}, LOCATOR_PORT)
    if unedited in text and _section(hosts, port or LOCATOR_PORT) != unedited:
        text = text.replace(unedited, "\n")
    settings = parse_settings(text, file)
    if settings.network is None:
        text = f"{text.rstrip()}\n{_section(hosts, port or LOCATOR_PORT)}"
        settings = parse_settings(text, file)
        save_settings(file.resolve(), text)
        written.append(file)
    assert settings.network is not None
    _require_agreement(file, settings.network, hosts, port)
    return settings.network, written + provision(settings.network, _group(settings))


def _fresh_settings(file: Path) -> str:
    """Anywhere but in /etc, they are for whoever runs this, and keep to their folder."""
    text = (SHIPPED / "cobaltlike" / DEFAULT_FILE.name).read_text()
    if file.resolve() == DEFAULT_FILE.resolve():
        return text
    text = re.sub(r"(?m)^account:", "#account:", text)
    return re.sub(r"(?m)^#(run|state)_dir: .*", r"\1_dir: \1", text)


def _section(hosts: Mapping[str, str], first_port: int) -> str:
    common = hosts.get(ALL, "127.0.0.1")
    if len({is_loopback(hosts.get(name, common)) for name in DAEMONS}) > 1:
        raise Fault("a daemon on another host cannot reach one on loopback; add --host HOST")
    text = _SECTION.format(host=json.dumps(common), listen=json.dumps(_listen(common)))
    for port, name in enumerate(DAEMONS, first_port):
        own = {"host": hosts[name], "listen": _listen(hosts[name])} if name in hosts else {}
        keys = [*(f"{key}: {json.dumps(value)}" for key, value in own.items()), f"port: {port}"]
        text += f"  {name.replace('-', '_')}: {{{', '.join(keys)}}}\n"
    return text


def _listen(host: str) -> str:
    """A name is not resolved: Debian gives a host's own name a loopback address."""
    return as_ip(host) or ("127.0.0.1" if is_loopback(host) else "0.0.0.0")


def _require_agreement(
    file: Path, network: Network, hosts: Mapping[str, str], first_port: int | None
) -> None:
    for offset, name in enumerate(DAEMONS):
        host, _, port = endpoint = network.endpoint(name)
        if hosts.get(name, hosts.get(ALL, host)) != host or first_port not in (None, port - offset):
            advice = "edit its 'network', and run this again without --host and --port"
            raise Fault(f"{file} has {name} at {endpoint.url} already; {advice}")


def save_settings(file: Path, text: str) -> None:
    file.parent.mkdir(parents=True, exist_ok=True)
    if file.exists():
        old = file.stat()
        replace_file(file, text.encode(), old.st_mode & 0o777, old.st_gid)
    else:
        replace_file(file, text.encode())


def _group(settings: Settings) -> int | None:
    """If the account is yet to be added, systemd-tmpfiles gives it the files later."""
    if settings.account and os.geteuid() == 0:
        with suppress(Fault):
            return Account.named(settings.account).gid
    return None
