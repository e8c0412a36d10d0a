"""Puts the system daemon together."""

import hashlib

from twisted.internet.ssl import Certificate

from cobaltlike.agent import protocol
from cobaltlike.component.main import Daemon
from cobaltlike.component.rpc.dispatch import Dispatcher
from cobaltlike.config.reader import SettingsError
from cobaltlike.config.settings import Settings
from cobaltlike.parsing.urls import CONSOLE, IMAGE_STORE
from cobaltlike.system.agents.reports import MAX_REPORT
from cobaltlike.system.api import System
from cobaltlike.system.drivers import Drivers
from cobaltlike.system.execution.forker_client import ForkerClient
from cobaltlike.system.migrations import MIGRATIONS


def serve(settings: Settings) -> None:
    daemon = Daemon(System.name, settings)
    agent = settings.system.agent
    system = System(
        daemon.reactor,
        daemon.open_store(MIGRATIONS),
        settings,
        Drivers.from_settings(settings.system, daemon.reactor),
        ForkerClient(daemon.reactor, settings.run_dir),
        daemon.peer("queue-manager"),
        daemon.peer(IMAGE_STORE),
        daemon.peer(CONSOLE),
        _pin(settings) if agent else "",
    )
    callback = settings.system.callback
    for_nodes = Dispatcher(system, only={"node_done_building"})
    daemon.listen_to_nodes(for_nodes, callback.address, callback.port)
    if agent:
        for_agents = Dispatcher(system, only={protocol.METHOD})
        daemon.listen_to_agents(for_agents, callback.address, agent.port, MAX_REPORT)
    daemon.run(system)


def _pin(settings: Settings) -> str:
    """The digest of the certificate by which agents know the head."""
    if settings.network is None:
        raise SettingsError("system.agent needs TLS; 'cobaltlike init' sets it up")
    files = settings.network.files
    certificate = Certificate.loadPEM(files.read(files.key(System.name)).encode())
    return hashlib.sha256(certificate.dump()).hexdigest()
