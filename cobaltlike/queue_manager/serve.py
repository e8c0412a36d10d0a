"""Puts the queue-manager together."""

from cobaltlike.component.main import Daemon
from cobaltlike.config.settings import Settings
from cobaltlike.queue_manager.api import QueueManager
from cobaltlike.queue_manager.migrations import MIGRATIONS


def serve(settings: Settings) -> None:
    daemon = Daemon(QueueManager.name, settings)
    store = daemon.open_store(MIGRATIONS)
    peers = daemon.peer("system"), daemon.peer("scheduler")
    daemon.run(QueueManager(daemon.reactor, store, settings, *peers))
