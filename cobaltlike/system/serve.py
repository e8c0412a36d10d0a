"""Puts the system daemon together."""

from cobaltlike.component.main import Daemon
from cobaltlike.component.rpc.dispatch import Dispatcher
from cobaltlike.config.settings import Settings
from cobaltlike.system.api import System
from cobaltlike.system.drivers import Drivers
from cobaltlike.system.execution.forker_client import ForkerClient
from cobaltlike.system.migrations import MIGRATIONS


def serve(settings: Settings) -> None:
    daemon = Daemon(System.name, settings)
    system = System(
        daemon.reactor,
        daemon.open_store(MIGRATIONS),
        settings,
        Drivers.from_settings(settings.system, daemon.reactor),
        ForkerClient(daemon.reactor, settings.run_dir),
        daemon.peer("queue-manager"),
    )
    callback = settings.system.callback
    for_nodes = Dispatcher(system, only={"node_done_building"})
    daemon.listen_to_nodes(for_nodes, callback.address, callback.port)
    daemon.run(system)
