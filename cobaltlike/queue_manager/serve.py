"""Puts the queue-manager together."""

from cobaltlike.component.main import Daemon
from cobaltlike.config.settings import Settings
from cobaltlike.parsing.urls import IMAGE_STORE
from cobaltlike.queue_manager.api import QueueManager
from cobaltlike.queue_manager.migrations import MIGRATIONS


def serve(settings: Settings) -> None:
    daemon = Daemon(QueueManager.name, settings)
    store = daemon.open_store(MIGRATIONS)
    peers = daemon.peer("system"), daemon.peer("scheduler")
    image_store = daemon.peer(IMAGE_STORE) if settings.system.agent else None
    daemon.run(QueueManager(daemon.reactor, store, settings, *peers, image_store))
