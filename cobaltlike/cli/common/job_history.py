"""Reading jobs as the queue-manager's history gives them."""

from collections.abc import Iterator
from typing import Any

from cobaltlike.client._connection import Connection

Job = dict[str, Any]

PAGE = 5000


def start_of(job: Job) -> float | None:
    """Cobalt sends the time as text, and -1 for a job that has not started."""
    return None if job["starttime"] == "-1" else float(job["starttime"])


def every_ended(spec: Job) -> Iterator[Job]:
    """All the matches, which need the field `jobid`, in no useful order."""
    queue_manager = Connection("queue-manager")
    before = None
    while page := queue_manager.call("get_history", [spec], PAGE, before):
        yield from page
        before = page[0]["jobid"]
