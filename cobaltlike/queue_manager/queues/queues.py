"""Queues, and the restrictions that they put on new jobs."""

from collections.abc import Callable, Iterable
from typing import Any

from msgspec.structs import replace

from cobaltlike.component.auth.directory import Directory
from cobaltlike.config.settings import Settings
from cobaltlike.faults import Code, Fault
from cobaltlike.model.jobs import Queue, QueueState
from cobaltlike.parsing import fields
from cobaltlike.parsing.cron import cron
from cobaltlike.parsing.fields import optional
from cobaltlike.parsing.formula import formula
from cobaltlike.parsing.queries import ANY, Spec
from cobaltlike.parsing.text import quoted, suggestion
from cobaltlike.queue_manager.cobalt_views import COUNTS, QUEUES
from cobaltlike.queue_manager.jobs.job import Job
from cobaltlike.queue_manager.queues.limits import broken_rules, require_member
from cobaltlike.queue_manager.quotas.checks import broken_quotas
from cobaltlike.queue_manager.state import QueueManagerState


def _state(value: Any) -> QueueState:
    if value not in list(QueueState):
        raise ValueError(
            f"{quoted(value)} is no state{suggestion(str(value), map(str, QueueState))}"
        )
    return QueueState(value)


def _hours(value: Any) -> float:
    if (hours := fields.number(value)) <= 0:
        raise ValueError(f"{quoted(value)} is not more than 0")
    return hours


def _checked_by(parse: Callable[[str], object]) -> Callable[[Any], str]:
    def read(value: Any) -> str:
        parse(text := fields.line(value).strip())
        return text

    return read


_READERS: fields.Readers = {
    "state": ("state", _state),
    "priority": ("priority", optional(fields.integer, 0)),
    "users": ("users", optional(fields.colon_set(fields.account))),
    "mintime": ("mintime_s", optional(fields.minutes)),
    "maxtime": ("maxtime_s", optional(fields.minutes)),
    **{name: (name, optional(fields.positive)) for name in COUNTS},
    "groups": ("groups", optional(fields.colon_set(fields.account))),
    "maxnodehours": ("maxnodehours", optional(_hours)),
    "cron": ("cron", optional(_checked_by(cron))),
    "policy": ("policy", optional(_checked_by(formula), "default")),
    "kernel": ("image", optional(fields.image)),
    "adminemail": ("adminemail", optional(fields.mailboxes)),
    "provider": ("provider", optional(fields.name)),
    "maxleased": ("maxleased", optional(fields.positive)),
    "preemptable": ("preemptable", optional(fields.flag, False)),
    "overflow": ("overflow_s", optional(fields.minutes)),
}


class Queues:
    """Adds, changes and removes queues, and admits jobs to them. Each change is a transaction."""

    def __init__(self, db: QueueManagerState, directory: Directory, settings: Settings) -> None:
        self._directory = directory
        self._db = db
        self._default_walltime_s = settings.queue_manager.default_walltime_s
        self._providers = list(settings.system.providers)

    def select(self, specs: list[Spec]) -> list[Queue]:
        return sorted(QUEUES.select(self._db.queues, specs), key=lambda queue: queue.name)

    def add(self, specs: list[Spec]) -> list[Queue]:
        added = []
        for spec in specs:
            name = fields.read(spec, {"name": ("name", fields.name)}, Code.QUEUE, ["name"])["name"]
            if name in self._db.queues:
                raise Fault(f"queue {name!r} already exists", Code.QUEUE)
            added.append(self._change(Queue(name), spec))
        return added

    def update(self, specs: list[Spec], updates: Spec) -> list[Queue]:
        lifted = {key: None for key in _READERS.keys() - {"state"} if updates.get(key) == ANY}
        return [self._change(queue, updates | lifted) for queue in self.select(specs)]

    def remove(self, specs: list[Spec], force: bool) -> tuple[list[Queue], list[Job]]:
        """The queues removed, and the jobs that were in them."""
        queues = self.select(specs)
        names = {queue.name for queue in queues}
        jobs = [job for job in self._db.jobs.values() if job.queue in names]
        if jobs and not force:
            message = f"queue {jobs[0].queue!r} contains jobs; move them, or delete it by force"
            raise Fault(message, Code.QUEUE)
        for name in names:
            self._db.queues.delete(name)
        return queues, jobs

    def open_for_reservation(
        self, name: str, users: tuple[str, ...] | None, image: str | None
    ) -> None:
        """An admin may have stopped it, and that holds."""
        queue = self._db.queues.get(name) or Queue(name, QueueState.RUNNING)
        state = QueueState.RUNNING if queue.state is QueueState.DEAD else queue.state
        self._db.queues.put(name, replace(queue, state=state, users=users, image=image))

    def retire(self, name: str) -> None:
        if name not in self._db.queues:
            return
        if any(job.queue == name for job in self._db.jobs.values()):
            self._db.queues.put(name, replace(self._db.queues[name], state=QueueState.DEAD))
        else:
            self._db.queues.delete(name)

    def walltime_s(self, name: str, asked_s: float | None) -> float:
        """No walltime means the default, and one of 0 the most that the queue allows."""
        queue = self.named(name)
        if asked_s is None:
            default_s = max(self._default_walltime_s, queue.mintime_s or 0)
            return min(default_s, queue.maxtime_s or default_s)
        if not (granted_s := asked_s or queue.maxtime_s):
            message = f"a walltime of 0 means the queue's maxtime, and {name!r} has none"
            raise Fault(message, Code.VALIDATION)
        return granted_s

    async def require_members(self, pairs: Iterable[tuple[str, str]]) -> None:
        """Raise unless each of these queues is open to the user that is named with it."""
        for name, user in dict.fromkeys(pairs):
            await require_member(self._directory, self.named(name), user)

    def admit(self, job: Job, arriving: int) -> None:
        """Raise unless its queue and its quotas take the job, and have room for so many more."""
        queue = self.named(job.queue)
        if fault := next(broken_rules(self._db, queue, job, arriving), None):
            raise fault
        self.require_quota(job, arriving)

    def require_quota(self, job: Job, arriving: int = 0) -> None:
        if fault := next(broken_quotas(self._db, self.named(job.queue), job, arriving), None):
            raise fault

    def image(self, name: str) -> str:
        return self.named(name).image or "default"

    def named(self, name: str) -> Queue:
        queue = self._db.queues.get(name)
        if queue is None:
            hint = suggestion(name, self._db.queues) or "; an admin must add it first"
            raise Fault(f"queue {quoted(name)} does not exist{hint}", Code.QUEUE)
        return queue

    def _change(self, queue: Queue, spec: Spec) -> Queue:
        shown = QUEUES.report([queue], spec, lambda user: True)[0]
        for key, value in spec.items():
            if key not in _READERS and value not in (ANY, shown[key]):
                message = f"a queue's {quoted(key)} cannot be set{suggestion(key, _READERS)}"
                raise Fault(message, Code.QUEUE)
        changes = fields.read(spec, _READERS, Code.QUEUE)
        if (provider := changes.get("provider")) and provider not in self._providers:
            hint = suggestion(provider, self._providers) or "; add it, and reload the daemons"
            raise Fault(f"the settings have no provider {quoted(provider)}{hint}", Code.QUEUE)
        queue = replace(queue, **changes)
        if queue.provider and not queue.maxleased:
            raise Fault("a queue with a provider needs maxleased, the most it may hold", Code.QUEUE)
        if queue.overflow_s is not None and not queue.provider:
            raise Fault("a queue with an overflow needs a provider", Code.QUEUE)
        return self._db.queues.put(queue.name, queue)
