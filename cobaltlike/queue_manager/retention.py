"""Forgetting old jobs."""

from cobaltlike.config.settings import Settings
from cobaltlike.queue_manager.books import Books


async def prune(books: Books, settings: Settings, now: float) -> None:
    pass
