"""Puts service-location together."""

from cobaltlike.component.main import Daemon
from cobaltlike.config.network import required
from cobaltlike.config.settings import Settings
from cobaltlike.locator.api import Locator
from cobaltlike.locator.state import MIGRATIONS


def serve(settings: Settings) -> None:
    network = required(settings.network)
    daemon = Daemon(Locator.name, settings)
    authority = network.files.read(network.files.authority)
    daemon.run(Locator(daemon.reactor, daemon.open_store(MIGRATIONS), network, authority))
