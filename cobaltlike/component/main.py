"""Runs a component as a process."""

import os
import resource
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from twisted.internet.error import CannotListenError
from twisted.protocols.tls import TLSMemoryBIOFactory

from cobaltlike.component.auth.directory import Directory
from cobaltlike.component.auth.expiries import report_expiries
from cobaltlike.component.auth.identity import Accounts, Caller
from cobaltlike.component.auth.tls import Credentials
from cobaltlike.component.auth.tokens import TokenChecker
from cobaltlike.component.base import Component
from cobaltlike.component.log import log, start_logging
from cobaltlike.component.reactor import install_reactor
from cobaltlike.component.registration import stay_registered
from cobaltlike.component.rpc.client import Peer, SocketPeer, TlsPeer
from cobaltlike.component.rpc.dispatch import Dispatcher
from cobaltlike.component.rpc.http_server import RpcServer
from cobaltlike.component.rpc.throttle import Throttle
from cobaltlike.component.store import integrity
from cobaltlike.component.store.store import Store
from cobaltlike.component.systemd import SystemdNotifier
from cobaltlike.component.threads import ThreadWorker
from cobaltlike.config.network import DAEMONS, DASHBOARD, Endpoint, identity_of, required
from cobaltlike.config.settings import Settings
from cobaltlike.faults import Fault
from cobaltlike.host.locks import RESTORE_MARK, lock_holder, lock_instance
from cobaltlike.host.sockets import peer_credentials, socket_address
from cobaltlike.host.systemd import refusal_file
from cobaltlike.parsing.addresses import as_ip
from cobaltlike.parsing.urls import CONSOLE, IMAGE_STORE, LOCATOR

_BESIDE_FORKER = "system"
_BACKLOG = 1024
_MAX_NODE_BODY = 4096
_DESCRIPTORS = 65536
_LAST_REPLIES_S = 0.1


class Daemon:
    """One process's reactor, locks and listeners."""

    def __init__(self, name: str, settings: Settings) -> None:
        self._name = name
        self._settings = settings
        self._accounts = Accounts(settings.admins)
        self._ports: list[int] = []
        self._fatal: Fault | None = None
        for folder in (settings.run_dir, settings.state_dir):
            folder.mkdir(mode=0o755, parents=True, exist_ok=True)
        lock_instance(settings.state_dir / f"{name}.lock", name)
        lock_instance(settings.run_dir / f"{name}.pid", name)
        if (mark := settings.state_dir / RESTORE_MARK).exists():
            raise Fault(f"a restore was cut short ({mark} exists); run 'cobaltlike restore' again")
        self._identity = identity_of(name)
        self._credentials = settings.network and Credentials(settings.network, self._identity)
        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, _DESCRIPTORS)), hard))
        self.reactor = install_reactor()
        self._throttle = Throttle(self.reactor, settings.calls)

    def open_store(self, migrations: Sequence[str]) -> Store:
        path = self._settings.state_dir / f"{self._name}.db"
        integrity.examine(path)
        store = Store(path, migrations, self.reactor, ThreadWorker(self.reactor))
        integrity.note_made(path)
        store.on_damage = self._stop_for
        return store

    def peer(self, name: str) -> Peer:
        ours = self._credentials
        if ours and ours.network.are_apart(self._identity, name):
            return TlsPeer(self.reactor, ours, name, endpoint_of(self._settings, name))
        return SocketPeer(self.reactor, self._settings.run_dir, name)

    def listen_to_nodes(self, dispatcher: Dispatcher, address: str, port: int) -> None:
        server = RpcServer(self.reactor, dispatcher, _node, max_body=_MAX_NODE_BODY)
        self.listen(server, address, port)

    def listen_to_agents(self, calls: Dispatcher, address: str, port: int, max_body: int) -> None:
        self.listen(RpcServer(self.reactor, calls, _node, max_body=max_body), address, port, True)

    def listen(self, server: Any, address: str, port: int, secure: bool = False) -> None:
        if secure:
            assert isinstance(self._credentials, Credentials)
            server = TLSMemoryBIOFactory(self._credentials.as_server, False, server)
            server.noisy = False
        _listen(f"{address} port {port}", self.reactor.listenTCP, port, server, _BACKLOG, address)
        self._ports.append(port)

    def run(self, component: Component) -> None:
        """Serve until SIGTERM or SIGINT. SIGHUP reloads."""
        dispatcher = Dispatcher(component)
        if self._credentials and self._name != DASHBOARD:
            self._listen_on_tls(component, dispatcher, self._credentials)
        directory = Directory(self.reactor, partial(ThreadWorker, self.reactor))
        look_up = partial(self._accounts.look_up, directory)
        server = RpcServer(
            self.reactor, dispatcher, self._local_caller, look_up=look_up, throttle=self._throttle
        )
        address = socket_address(self._settings.run_dir, self._name)
        with suppress(FileNotFoundError):
            os.unlink(address)  # We hold the lock, so it is a dead daemon's.
        _listen(address, self.reactor.listenUNIX, address, server, _BACKLOG, 0o666)
        port_file(self._settings, self._name).write_text("".join(f"{p}\n" for p in self._ports))
        start_logging(self._settings.log_level)
        supervision = SystemdNotifier(
            self.reactor, refusal_file(self._settings.run_dir, self._name)
        )
        self.reactor.callWhenRunning(component.start)
        self.reactor.callWhenRunning(supervision.start)
        self.reactor.addSystemEventTrigger("before", "shutdown", component.stop)
        log.info("{name} serves in {folder}", name=self._name, folder=self._settings.run_dir)
        self.reactor.run()
        if self._fatal:
            raise self._fatal

    def _stop_for(self, fault: Fault) -> None:
        if self._fatal is None:
            self._fatal = fault
            self.reactor.callLater(_LAST_REPLIES_S, self.reactor.stop)

    def _listen_on_tls(self, component: Component, calls: Dispatcher, ours: Credentials) -> None:
        endpoint = endpoint_of(self._settings, self._name)
        locator = self.peer(LOCATOR)
        logins = TokenChecker(self.reactor, self._accounts, ours.daemons, locator)
        server = RpcServer(self.reactor, calls, _stranger, logins, throttle=self._throttle)
        self.listen(server, endpoint.listen, endpoint.port, secure=True)
        if self._name != LOCATOR:
            work = stay_registered(self.reactor, locator, self._name, endpoint.url)
            self.reactor.callWhenRunning(component.keep_running, work)
        if self._name == _BESIDE_FORKER:
            work = report_expiries(self.reactor, locator, self._settings.run_dir)
            self.reactor.callWhenRunning(component.keep_running, work)

    def _local_caller(self, transport: Any) -> Caller:
        pid, uid = peer_credentials(transport.socket)
        names = (*DAEMONS, IMAGE_STORE, CONSOLE)
        locks = (self._settings.run_dir / f"{name}.pid" for name in names)
        is_daemon = uid == os.geteuid() and pid in map(lock_holder, locks)
        return replace(self._accounts.with_uid(uid), is_daemon=is_daemon)


def endpoint_of(settings: Settings, name: str) -> Endpoint:
    """Where a daemon takes calls over TLS. Two have ports of their own on the system's host."""
    endpoint = required(settings.network).endpoint(identity_of(name))
    ports = {IMAGE_STORE: settings.image_store.port, CONSOLE: settings.console.port}
    return endpoint._replace(port=ports.get(name, endpoint.port))


def port_file(settings: Settings, name: str) -> Path:
    """Lists a daemon's TCP ports, so that a check of new settings can tell whose they are."""
    return settings.run_dir / f"{name}.port"


def _node(transport: Any) -> Caller:
    return Caller.node(as_ip(transport.getPeer().host) or "")


def _stranger(transport: Any) -> Caller:
    return replace(_node(transport), roles=frozenset())


def _listen(place: str, listen: Callable[..., object], *arguments: object) -> None:
    try:
        listen(*arguments)
    except CannotListenError as error:
        raise Fault(f"cannot listen on {place}: {error.socketError}") from None
