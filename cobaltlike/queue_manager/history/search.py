"""Looking up jobs that have ended."""

from collections.abc import AsyncIterator

import msgspec

from cobaltlike.faults import Fault
from cobaltlike.parsing.queries import ANY, Spec
from cobaltlike.queue_manager.cobalt_views import JOBS
from cobaltlike.queue_manager.jobs.job import Job
from cobaltlike.queue_manager.state import QueueManagerState

MAX_LIMIT = 10_000
PAGE = 200

_END = "json_extract(record, '$.ending.time')"
_ORDERS = {"jobid": "key DESC", "endtime": f"{_END} DESC, key DESC"}
_FILTERS = {
    "user": "json_extract(record, '$.user')",
    "queue": "coalesce(json_extract(record, '$.queue'), 'default')",  # Defaults are not stored.
}
# One row for a whole page: for each row, the thread must wait its turn at the interpreter.
_PAGE_AFTER = f"""
    WITH page AS (
        SELECT {_END} AS ended, key, record FROM history
        WHERE {_END} BETWEEN ?1 AND ?3 AND ({_END} > ?1 OR key > ?2)
        ORDER BY {_END}, key LIMIT ?4
    )
    SELECT ended, key, (SELECT '[' || group_concat(record) || ']' FROM page)
    FROM (SELECT ended, key FROM page ORDER BY ended DESC, key DESC LIMIT 1)
"""
_decode_page = msgspec.json.Decoder(list[Job]).decode


async def search(
    db: QueueManagerState, specs: list[Spec], limit: int, before: int | None
) -> list[Job]:
    """Specs with an id find any job. Others search the `limit` latest of their user and queue.

    Those are the latest by id, unless the spec's `latest_by` is "endtime".
    """
    if not 0 < limit <= MAX_LIMIT:
        raise Fault(f"limit must be from 1 to {MAX_LIMIT:,}")
    named = (db.find(spec["jobid"]) for spec in specs if isinstance(spec.get("jobid"), int))
    found = {job.id: job for job in named if job}
    JOBS.select({}, specs)  # Refuses a query that is too wide, before it costs anything.
    for sql, values in {_latest(spec) for spec in specs if spec.get("jobid", ANY) == ANY}:
        rows = await db.browse(sql, before or 2**62, *values, limit)
        with db.history.reading():
            found |= {job.id: job for job in (db.history.decode(record) for (record,) in rows)}
    specs = [spec | {"latest_by": ANY} for spec in specs]
    return sorted(JOBS.select(found, specs), key=lambda job: job.id)


async def ended_between(
    db: QueueManagerState, first: float, last: float
) -> AsyncIterator[list[Job]]:
    """In pages, the earliest first. The reactor is free between any two."""
    place = first, 0
    while rows := await db.browse(_PAGE_AFTER, *place, last, PAGE):
        ((ended, jobid, records),) = rows
        place = ended, jobid
        with db.history.reading():
            jobs = _decode_page(records)
        yield jobs


def _latest(spec: Spec) -> tuple[str, tuple[str, ...]]:
    if (order := _ORDERS.get(str(spec.get("latest_by", "jobid")))) is None:
        raise Fault(f"latest_by must be {' or '.join(_ORDERS)}")
    wanted = {sql: str(spec[key]) for key, sql in _FILTERS.items() if spec.get(key, ANY) != ANY}
    # A + keeps SQLite off an index that is in the other order, and would need all of it sorted.
    unindexed = _FILTERS["queue"] if order == _ORDERS["jobid"] else "key"
    terms = {"key": "<", **dict.fromkeys(wanted, "=")}
    where = [f"{'+' if term == unindexed else ''}{term} {sign} ?" for term, sign in terms.items()]
    sql = f"SELECT record FROM history WHERE {' AND '.join(where)} ORDER BY {order} LIMIT ?"
    return sql, tuple(wanted.values())
