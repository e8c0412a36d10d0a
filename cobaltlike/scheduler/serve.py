"""Puts the scheduler together."""

from cobaltlike.component.main import Daemon
from cobaltlike.config.settings import Settings
from cobaltlike.scheduler.api import Scheduler
from cobaltlike.scheduler.state import MIGRATIONS


def serve(settings: Settings) -> None:
    daemon = Daemon(Scheduler.name, settings)
    peers = daemon.peer("system"), daemon.peer("queue-manager")
    daemon.run(Scheduler(daemon.reactor, daemon.open_store(MIGRATIONS), settings, *peers))
