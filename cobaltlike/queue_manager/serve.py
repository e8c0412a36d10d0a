"""Puts the queue-manager together."""

from cobaltlike.component.daemon import Daemon
from cobaltlike.config.settings import Settings
from cobaltlike.queue_manager.books import MIGRATIONS
from cobaltlike.queue_manager.component import QueueManager


def serve(settings: Settings) -> None:
    daemon = Daemon(QueueManager.name, settings)
    store = daemon.open_store(MIGRATIONS)
    peers = daemon.peer("system"), daemon.peer("scheduler")
    daemon.run(QueueManager(daemon.reactor, store, settings, *peers))
