"""Whether a daemon could start on these settings, and having it do so."""

import os
import signal
import time
from contextlib import suppress
from pathlib import Path

from cobaltlike.admin import databases
from cobaltlike.admin.account import Account
from cobaltlike.config.network import DASHBOARD, identity_of, required
from cobaltlike.config.pools import require_pools
from cobaltlike.config.settings import Settings
from cobaltlike.faults import Fault
from cobaltlike.host.locks import lock_holder
from cobaltlike.host.ownership import exposure
from cobaltlike.host.sockets import listener_pid
from cobaltlike.host.systemd import refusal_file
from cobaltlike.model.nodes import Node
from cobaltlike.parsing.urls import CONSOLE, IMAGE_STORE, LOCATOR

_RELOAD_TIMEOUT_S = 60
_POLL_S = 0.05
_FOLDERS = "a reload cannot change run_dir or state_dir; stop the daemons, and move the folders"


def forker_account(settings: Settings, file: Path) -> int:
    """Whom the forker obeys. Whoever can edit the settings could have it run jobs as root."""
    uid = Account.named(settings.account).uid if settings.account else os.geteuid()
    if uid != os.geteuid() and (problem := exposure(file)):
        raise Fault(f"{file} is not safe to use: {problem}; only root may be able to change it")
    return uid


def check(name: str, settings: Settings, file: Path, replacing: int | None) -> None:
    """Raise the Fault that would stop a daemon from starting, in place of process `replacing`."""
    if replacing is not None:
        for lock in (settings.run_dir / f"{name}.pid", settings.state_dir / f"{name}.lock"):
            if lock_holder(lock) != replacing:
                raise Fault(f"{lock} is not the running {name}'s: {_FOLDERS}")
    if name == "forker":
        forker_account(settings, file)
        return
    if name == "system":
        _check_hardware(settings, is_reload=replacing is not None)
    if name == "queue-manager":
        from cobaltlike.queue_manager.mail.smtp import MailServer

        MailServer(settings.mail)
    if name == CONSOLE:
        _check_consoles(settings)
    _check_listeners(name, settings)


def reload(name: str, run_dir: Path) -> None:
    """Return once the running daemon serves afresh, or raise its reason for refusing to."""
    if (pid := listener_pid(run_dir, name)) is None:
        raise Fault(f"{name} is not running in {run_dir} ({_FOLDERS})")
    listener = run_dir / f"{name}.sock"
    refusal = refusal_file(run_dir, name)
    old_listener = _birth(listener)
    old_refusal = _birth(refusal)
    deadline = time.monotonic() + _RELOAD_TIMEOUT_S
    os.kill(pid, signal.SIGHUP)
    while _birth(listener) == old_listener or listener_pid(run_dir, name) != pid:
        if _birth(refusal) != old_refusal:
            raise Fault(f"{name} keeps its old settings: {refusal.read_text()}")
        if not Path(f"/proc/{pid}").exists():
            raise Fault(f"{name} ended while it reloaded; its log says why")
        if time.monotonic() > deadline:
            raise Fault(f"{name} has not reloaded in {_RELOAD_TIMEOUT_S} s; its log says why")
        time.sleep(_POLL_S)


def _check_listeners(name: str, settings: Settings) -> None:
    # Slow to import, and of no use to the forker.
    from cobaltlike.admin.listeners import callback_problem, listening_problem
    from cobaltlike.component.auth.tls import Credentials
    from cobaltlike.component.main import endpoint_of

    if name == "system" and (problem := callback_problem(settings)):
        raise Fault(f"system.callback: {problem}")
    if name == IMAGE_STORE and (agent := settings.system.agent):
        required(settings.network)
        address = settings.system.callback.address
        if problem := listening_problem(settings, name, address, agent.image_port):
            raise Fault(f"system.agent.image_port: {problem}")
    if name == DASHBOARD:
        own = settings.required_dashboard()
        if settings.network:
            Credentials(settings.network, identity_of(name))
        if problem := listening_problem(settings, name, own.listen, own.port):
            raise Fault(f"dashboard: {problem}")
    elif settings.network or name == LOCATOR:
        network = required(settings.network)
        Credentials(network, identity_of(name))
        _, address, port = endpoint_of(settings, name)
        if problem := listening_problem(settings, name, address, port):
            keys = {IMAGE_STORE: "image_store.port", CONSOLE: "console.port"}
            raise Fault(f"{keys.get(name, 'network')}: {problem}")


def _check_hardware(settings: Settings, is_reload: bool) -> None:
    from cobaltlike.component.reactor import install_reactor
    from cobaltlike.system.drivers import Drivers
    from cobaltlike.system.networks.ports import require_networks_in_use

    drivers = Drivers.from_settings(settings.system, install_reactor())
    nodes = _stored_nodes(settings)
    require_pools(settings.system.pools, nodes)
    if is_reload:
        require_networks_in_use(drivers.switches, nodes)


def _check_consoles(settings: Settings) -> None:
    from cobaltlike.component.reactor import install_reactor
    from cobaltlike.console.wiring import Wiring

    Wiring.from_settings(settings, install_reactor())


def _stored_nodes(settings: Settings) -> list[Node]:
    path = settings.state_dir / "system.db"
    if not path.exists():
        return []
    with Account.of(settings).acting():
        return list(databases.records(path, "nodes", Node).values())


def _birth(path: Path) -> int | None:
    with suppress(FileNotFoundError):
        return path.stat().st_mtime_ns
    return None
