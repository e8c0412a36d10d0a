"""The certificates and tokens of the daemons here, and the way to every daemon over TLS."""

import os
import stat
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from cobaltlike.admin.account import Account
from cobaltlike.admin.doctor import Finding, shell
from cobaltlike.admin.listeners import listening_problem, lives_here
from cobaltlike.client._connection import exchange
from cobaltlike.client._https import Https
from cobaltlike.component.auth.tls import Credentials
from cobaltlike.config import certificates
from cobaltlike.config.network import DAEMONS, Network
from cobaltlike.config.settings import Settings
from cobaltlike.faults import Fault
from cobaltlike.host.sockets import listener_pid
from cobaltlike.parsing.urls import LOCATOR

_found = partial(Finding, "network")

_TIMEOUT_S = 10
_RENEW = "Run 'cobaltlike init' where it first ran, copy the files here, and reload the daemon."


def check(settings: Settings, account: Account) -> Iterator[Finding]:
    if (network := settings.network) is None:
        return
    here = [name for name in DAEMONS if lives_here(settings, name)]
    findings = [
        finding for name in here for finding in _check_own(settings, network, account, name)
    ]
    yield from findings
    if not here:
        yield _found("the settings put no daemon on this host", "Check network.host.")
    elif not findings:
        yield from _check_ways(settings, network, here)


def _check_own(
    settings: Settings, network: Network, account: Account, name: str
) -> Iterator[Finding]:
    files = network.files
    (host, address, port) = network.endpoint(name)
    try:
        Credentials(network, name)
    except Fault as fault:
        yield _found(str(fault), _RENEW)
        return
    if flaw := certificates.flaw(files.read(files.key(name)), files.read(files.authority), host):
        yield _found(f"the certificate in {files.key(name)} {flaw}", _RENEW)
    for path in (files.key(name), files.token(name)):
        yield from _check_secret(path, account)
    if problem := listening_problem(settings, name, address, port):
        yield _found(f"{name} {problem}", "Change its listen or port in the settings.")


def _check_secret(path: Path, account: Account) -> Iterator[Finding]:
    remedy = f"{shell('chgrp', account.gid, path)}; {shell('chmod', '640', path)}"
    if path.stat().st_mode & stat.S_IROTH:
        yield _found(f"every user can read {path}, and so act as a daemon", remedy)
    elif not account.may(path, os.R_OK):
        yield _found(f"{account.name} cannot read {path}", remedy)


def _check_ways(settings: Settings, network: Network, here: list[str]) -> Iterator[Finding]:
    """Connect to each daemon as a client would. One that is down here has been reported."""
    files = network.files
    route = Https(network.endpoint(LOCATOR).url, files.authority, files.read_token(here[0]))
    down = {name for name in here if listener_pid(settings.run_dir, name) is None}
    if LOCATOR in down:
        return
    for name in (name for name in DAEMONS if name not in down):
        try:
            exchange(route, name, _TIMEOUT_S, "ping")
        except Fault as fault:
            yield _found(str(fault), f"Start or reload {name}; let its port through any firewall.")
            if name == LOCATOR:
                return
