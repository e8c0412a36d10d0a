"""Puts the image store together."""

from cobaltlike.component.main import Daemon
from cobaltlike.config.network import required
from cobaltlike.config.settings import Settings
from cobaltlike.image_store.api import ImageStore
from cobaltlike.image_store.disk import DiskThreads
from cobaltlike.image_store.downloads import DownloadServer
from cobaltlike.image_store.state import MIGRATIONS


def serve(settings: Settings) -> None:
    daemon = Daemon(ImageStore.name, settings)
    store = daemon.open_store(MIGRATIONS)
    system = daemon.peer("system")
    images = ImageStore(daemon.reactor, store, settings, system, daemon.peer("queue-manager"))
    if agent := settings.system.agent:
        required(settings.network)
        readers = DiskThreads(store.another_worker)
        server = DownloadServer(daemon.reactor, images.db, images.files, readers, system)
        daemon.listen(server, settings.system.callback.address, agent.image_port, secure=True)
    daemon.run(images)
