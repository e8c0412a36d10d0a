"""Mail about jobs: into an outbox in the transaction that causes it, and then to a server."""

import uuid
from collections import defaultdict, deque
from collections.abc import Iterable
from functools import partial

from cobaltlike.component.log import log
from cobaltlike.component.store.store import Store
from cobaltlike.component.store.tables import Table
from cobaltlike.config.settings import Settings
from cobaltlike.faults import Fault
from cobaltlike.parsing.text import printable
from cobaltlike.queue_manager.jobs.job import Job, RequeueCause
from cobaltlike.queue_manager.mail.smtp import MailServer, QueuedMail, Refusal
from cobaltlike.queue_manager.mail.templates import about
from cobaltlike.queue_manager.state import QueueManagerState
from cobaltlike.timing.backoff import Backoff
from cobaltlike.timing.waiting import Clock, Condition, sleep

MAX_WAITING = 10_000
MAX_PER_HOUR = 100
GIVE_UP_S = 86400

_POLL_S = 5
_LIMIT_REACHED = (
    f"\nThis is mail number {MAX_PER_HOUR} about this user's jobs within an hour, which is the\n"
    "limit. What goes beyond it is not sent; 'cobaltlike history' has it all.\n"
)


class MailOutbox:
    """Queues a mail when a job starts, ends or is evicted, and sends the queue to a server."""

    def __init__(
        self, db: QueueManagerState, store: Store, settings: Settings, clock: Clock
    ) -> None:
        self._db = db
        self._settings = settings.mail
        self._server = MailServer(settings.mail)
        self._clock = clock
        self._worker = store.another_worker()
        self._outbox: Table[int, QueuedMail] = store.table("mail", QueuedMail)
        self._last_key = max(self._outbox, default=0)
        self._recent: defaultdict[str, deque[float]] = defaultdict(deque)
        self._retry_at: dict[int, float] = {}
        self._backoff = Backoff(first_s=30, longest_s=900)
        self._full = False
        self._changed = Condition()
        self._outbox.watch(lambda *change: self._changed.notify())
        if self._settings.server:
            db.jobs.trigger(self._job_changed)
            db.history.trigger(self._job_ended)

    async def keep_sending(self) -> None:
        failing_since = None
        while self._settings.server:
            key = await self._next_due()
            try:
                await self._deliver(key)
            except (OSError, Fault) as error:
                if failing_since is None:
                    failing_since = self._clock.monotonic()
                    server = self._settings.server
                    why = printable(str(error))
                    log.warn("cannot mail through {at}: {why}; will retry", at=server, why=why)
                failing_s = self._clock.monotonic() - failing_since
                await sleep(self._clock, self._backoff.delay_after(failing_s))
            else:
                failing_since = None

    def tell(self, user: str, subject: str, body: str) -> None:
        """Part of a transaction. Queues a mail to a user's account, if there is a server."""
        if self._settings.server and self._has_room():
            self._put(user, subject, body)

    def _job_changed(self, old: Job | None, new: Job | None) -> None:
        if old is None or new is None:
            return
        has_started = old.started is None and new.started is not None
        if has_started or (old.run and not new.run and _was_evicted(new)):
            self._notify_about(new)

    def _job_ended(self, job: Job) -> None:
        if job.runs or job.was_deleted_by_another:
            self._notify_about(job)

    def _notify_about(self, job: Job) -> None:
        queue = self._db.queues.get(job.queue)
        admins = (queue and queue.adminemail) or ()
        # Two allowances, so that what a user asks for cannot crowd out the admins' copies.
        self._enqueue(job, admins, f"{job.user}'s jobs, for admins")
        self._enqueue(job, (to for to in job.notify if to not in admins), f"{job.user}'s jobs")

    def _enqueue(self, job: Job, recipients: Iterable[str], allowance: str) -> None:
        now = self._clock.monotonic()
        for to in dict.fromkeys(recipients):
            recent = self._recent[allowance]
            while recent and recent[0] <= now - 3600:
                recent.popleft()
            if len(recent) >= MAX_PER_HOUR or not self._has_room():
                return
            recent.append(now)
            subject, body = about(job)
            if len(recent) == MAX_PER_HOUR:
                log.warn("mail about {whose} has reached its hourly limit", whose=allowance)
                body += _LIMIT_REACHED
            self._put(to, subject, body)

    def _put(self, to: str, subject: str, body: str) -> None:
        self._last_key += 1
        mail = QueuedMail(uuid.uuid4().hex, self._clock.seconds(), to, subject, body)
        self._outbox.put(self._last_key, mail)

    def _has_room(self) -> bool:
        was_full = self._full
        self._full = len(self._outbox) >= MAX_WAITING
        if self._full and not was_full:
            log.error("{count} mails wait to be sent; further ones are dropped", count=MAX_WAITING)
        return not self._full

    async def _next_due(self) -> int:
        while True:
            now = self._clock.monotonic()
            if due := [key for key in self._outbox if self._retry_at.get(key, now) <= now]:
                return min(due)
            await (sleep(self._clock, _POLL_S) if self._outbox else self._changed.wait())

    async def _deliver(self, key: int) -> None:
        mail = self._outbox[key]
        problem = None
        if self._clock.seconds() >= mail.time + GIVE_UP_S:
            problem = "no server took it within a day"
        else:
            try:
                await self._worker.run(partial(self._server.send, mail))
            except Refusal as refusal:
                if not refusal.is_final:
                    pause_s = self._backoff.delay_after(self._clock.seconds() - mail.time)
                    self._retry_at[key] = self._clock.monotonic() + pause_s
                    return
                problem = printable(str(refusal))
        if problem:
            message = "dropped the mail {subject!r} to {to}: {problem}"
            log.warn(message, subject=mail.subject, to=printable(mail.to), problem=problem)
        self._retry_at.pop(key, None)
        await self._remove(key)

    async def _remove(self, key: int) -> None:
        """A full disk must not make us send the mail over and over."""
        while key in self._outbox:
            try:
                await self._db.write(lambda: self._outbox.delete(key))
            except Fault:
                await sleep(self._clock, self._backoff.delay_after(0))


def _was_evicted(job: Job) -> bool:
    """Whether its last run ended so. A pre-emption that cost it no work is worth no mail."""
    run = job.earlier[-1]
    return bool(run.eviction and (run.started or run.eviction.cause is RequeueCause.ADMIN))
