"""Runs the checks, and leaves out those that an earlier finding makes meaningless."""

import os
import shutil
from collections.abc import Coroutine, Generator, Iterator
from pathlib import Path
from typing import Any, TypeVar

from twisted.internet.defer import Deferred
from twisted.python.failure import Failure

from cobaltlike.admin import databases
from cobaltlike.admin.account import Account
from cobaltlike.admin.doctor import (
    Finding,
    boot,
    consoles,
    daemons,
    image_store,
    imaging,
    network,
    permissions,
    power,
    switches,
    trust,
)
from cobaltlike.admin.doctor import nodes as node_checks
from cobaltlike.admin.listeners import lives_here
from cobaltlike.component.reactor import install_reactor
from cobaltlike.config import secrets
from cobaltlike.config.settings import Settings, SystemSettings, load_settings
from cobaltlike.faults import Fault
from cobaltlike.image_store.state import Version
from cobaltlike.model.jobs import Queue
from cobaltlike.model.nodes import Node
from cobaltlike.parsing.urls import IMAGE_STORE
from cobaltlike.queue_manager.mail.smtp import MailServer
from cobaltlike.system.drivers import Drivers
from cobaltlike.timing.waiting import together

T = TypeVar("T")

_EDIT = "Mend that, and run this again: other checks depend on it."


def examine(file: Path) -> Iterator[Finding]:
    try:
        settings = load_settings(file)
        account = Account.of(settings)
    except Fault as fault:
        remedy = _EDIT if file.exists() else "Run 'cobaltlike setup', or name a file with --config."
        yield Finding("settings", str(fault), remedy)
        return
    if os.geteuid() not in (0, account.uid):
        raise Fault(f"run this as root, to see what {account.name} may and may not do")
    reactor = install_reactor()
    has_nodes = lives_here(settings, "system")
    hardware = (yield from _drivers(settings, account, reactor)) if has_nodes else None
    yield from permissions.check(settings, file, account)
    yield from trust.check(settings)
    if lives_here(settings, "queue-manager"):
        yield from _check_mail(settings, account)
    yield from daemons.check(settings)
    yield from network.check(settings, account)
    if hardware:
        yield from boot.check(settings, account)
    nodes = yield from _table(settings, account, "system", "nodes", Node)
    queues = yield from _table(settings, account, "queue-manager", "queues", Queue)
    if not has_nodes:
        return
    versions = yield from _table(settings, account, IMAGE_STORE, "versions", Version)
    yield from image_store.check(settings, account, versions)
    yield from consoles.check(settings, account, reactor)
    yield from node_checks.check(settings, nodes, queues)
    if hardware:
        yield from imaging.check(settings, nodes or [])
    account.become()  # What follows must work for the daemon, and is not root's to run.
    yield from _check_scripts(settings.system)
    if hardware and (nodes or hardware.switches):
        of_power = power.check(hardware, nodes or [])
        of_switches = switches.check(hardware.switches, settings.system.networks, nodes or [])
        for findings in _run(reactor, together([of_power, of_switches])):
            yield from findings


def examine_erase(settings: Settings) -> Iterator[Finding]:
    """Only whether disks are erased between users."""
    nodes = yield from _table(settings, Account.of(settings), "system", "nodes", Node)
    yield from imaging.check_erase(settings, nodes or [])


def _drivers(
    settings: Settings, account: Account, reactor: Any
) -> Generator[Finding, None, Drivers | None]:
    hardware = None
    with secrets.collected() as found:
        try:
            hardware = Drivers.from_settings(settings.system, reactor)
        except Fault as fault:
            yield Finding("settings", str(fault), _EDIT)
    for secret in {secret.path: secret for secret in found}.values():
        yield from permissions.check_secret(secret, account)
    return hardware


def _check_mail(settings: Settings, account: Account) -> Iterator[Finding]:
    with secrets.collected() as found:
        try:
            MailServer(settings.mail)
        except Fault as fault:
            yield Finding("settings", str(fault), "Mend that, and restart the queue-manager.")
    for secret in found:
        yield from permissions.check_secret(secret, account)


def _check_scripts(settings: SystemSettings) -> Iterator[Finding]:
    """Whether the prologues, epilogues and hooks can be run. Call this as the daemons' user."""
    programs = {"hooks.allocate": settings.hooks.allocate, "hooks.release": settings.hooks.release}
    for name, pool in settings.pools.items():
        programs[f"pools.{name}.prologue"] = pool.prologue
        programs[f"pools.{name}.epilogue"] = pool.epilogue
    for key, argv in programs.items():
        if argv and not shutil.which(argv[0]):
            remedy = "Give the absolute path of an executable file. With arguments, give a list."
            yield Finding("settings", f"system.{key}: the daemon cannot run {argv[0]}", remedy)


def _table(
    settings: Settings, account: Account, daemon: str, table: str, kind: type[T]
) -> Generator[Finding, None, list[T] | None]:
    """From the file, so that the daemon may be down. None if that cannot be read."""
    path = settings.state_dir / f"{daemon}.db"
    if not account.may(path, os.R_OK):
        return None  # Its daemon has never run, or the permissions are wrong: both are reported.
    try:
        with account.acting():
            return list(databases.records(path, table, kind).values())
    except Fault as fault:
        remedy = "If the file's folder is in order, put a backup in place: cobaltlike restore FILE"
        yield Finding("state", str(fault), remedy)
        return None


def _run(reactor: Any, work: Coroutine[Any, Any, T]) -> T:
    """A reactor runs only once."""
    outcomes: list[T | Failure] = []

    def start() -> None:
        Deferred.fromCoroutine(work).addBoth(outcomes.append).addBoth(lambda _: reactor.stop())

    reactor.callLater(0, start)
    reactor.run()
    if not outcomes:  # The reactor takes SIGINT for itself.
        raise KeyboardInterrupt
    outcome = outcomes[0]
    if isinstance(outcome, Failure):
        outcome.raiseException()
    return outcome
