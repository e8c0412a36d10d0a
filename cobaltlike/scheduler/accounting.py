"""What goes into the accounting log."""

from cobaltlike.component.ledger import Ledger
from cobaltlike.core.waiting import Clock
from cobaltlike.scheduler.books import Books


def keep_accounts(books: Books, ledger: Ledger, clock: Clock) -> None:
    pass
