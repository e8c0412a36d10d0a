"""What jobs have used."""

from typing import Any

from cobaltlike.queue_manager.books import Books


async def usage(
    books: Books, since: float, until: float, by: list[str], now: float
) -> list[dict[str, Any]]:
    return []
