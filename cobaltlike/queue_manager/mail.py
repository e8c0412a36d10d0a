"""Mail about jobs."""

from cobaltlike.component.store import Store
from cobaltlike.config.settings import Settings
from cobaltlike.core.waiting import Clock
from cobaltlike.queue_manager.books import Books


class Mail:
    def __init__(self, books: Books, store: Store, settings: Settings, clock: Clock) -> None:
        pass

    async def keep_sending(self) -> None:
        pass
