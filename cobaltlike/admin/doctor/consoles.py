"""Whether the consoles' settings are good, and their sessions open."""

import os
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import Any

from cobaltlike.admin.account import Account
from cobaltlike.admin.doctor import Finding, permissions, shell
from cobaltlike.client._connection import Connection
from cobaltlike.config import secrets
from cobaltlike.config.settings import Settings
from cobaltlike.console.wiring import Wiring
from cobaltlike.faults import Fault
from cobaltlike.parsing.hostlists import fold
from cobaltlike.parsing.urls import CONSOLE

_found = partial(Finding, "consoles")


def check(settings: Settings, account: Account, reactor: Any) -> Iterator[Finding]:
    with secrets.collected() as found:
        try:
            Wiring.from_settings(settings, reactor)
        except Fault as fault:
            yield Finding("settings", str(fault), "Mend that, and restart cobaltlike-console.")
    if not settings.console.is_used:
        return
    for secret in {secret.path: secret for secret in found}.values():
        yield from permissions.check_secret(secret, account)
    folder = settings.state_dir / "consoles"
    if folder.exists() and (folder.stat().st_mode & 0o077 or not account.may(folder, os.W_OK)):
        remedy = shell("install", "-d", "-o", account.name, "-m", "700", folder)
        yield _found(f"{folder} must be {account.name}'s alone", remedy)
    nodes: dict[str, list[str]] = {}
    with suppress(Fault):  # A daemon that does not answer has been reported.
        daemon = Connection(CONSOLE, os.fspath(settings.run_dir), patience_s=0)
        for row in daemon.call("get_consoles"):
            nodes.setdefault(row["problem"], []).append(row["node"])
    for problem in filter(None, nodes):
        remedy = "Check the nodes' 'console' attribute, and that server in the settings."
        yield _found(f"{fold(nodes[problem])}: {problem}", remedy, is_warning=True)
