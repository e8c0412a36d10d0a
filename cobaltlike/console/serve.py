"""Puts the console daemon together."""

from cobaltlike.component.main import Daemon
from cobaltlike.config.settings import Settings
from cobaltlike.console.api import Console
from cobaltlike.console.state import MIGRATIONS
from cobaltlike.console.wiring import Wiring


def serve(settings: Settings) -> None:
    daemon = Daemon(Console.name, settings)
    wiring = Wiring.from_settings(settings, daemon.reactor)
    store = daemon.open_store(MIGRATIONS)
    daemon.run(Console(daemon.reactor, store, settings, wiring, daemon.peer("system")))
