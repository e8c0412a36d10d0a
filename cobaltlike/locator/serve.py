"""Puts service-location together."""

from cobaltlike.component.daemon import Daemon
from cobaltlike.config.network import required
from cobaltlike.config.settings import Settings
from cobaltlike.locator.books import MIGRATIONS
from cobaltlike.locator.component import Locator


def serve(settings: Settings) -> None:
    network = required(settings.network)
    daemon = Daemon(Locator.name, settings)
    authority = network.files.read(network.files.authority)
    daemon.run(Locator(daemon.reactor, daemon.open_store(MIGRATIONS), network, authority))
