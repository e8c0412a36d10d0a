"""The rules for a user's reservation that hold whatever its start is."""

from cobaltlike.faults import Fault
from cobaltlike.model.jobs import Queue, QueueState
from cobaltlike.model.reservations import Reservation
from cobaltlike.parsing.durations import as_words
from cobaltlike.parsing.text import counted
from cobaltlike.scheduler.reservations.specs import refusal
from cobaltlike.scheduler.state import SchedulerState

_SECTION = "scheduler.user_reservations"
#: A start may lie so far back, since a person takes a while from reading a time to typing it.
_LATE_S = 600


def most_nodes(db: SchedulerState) -> int:
    """How many nodes one user's reservations may have at a time."""
    return db.settings.scheduler.user_reservations.max_nodes.of(len(db.nodes))


def latest_start(db: SchedulerState) -> float:
    return db.clock.seconds() + db.settings.scheduler.user_reservations.max_ahead_s


def require_allowed(db: SchedulerState) -> None:
    if not db.settings.scheduler.user_reservations.max_nodes.number:
        raise Fault(
            "permission denied: only admins may reserve nodes at this site",
            hint=f"an admin lets users reserve by setting {_SECTION}.max_nodes",
        )


def require_start(db: SchedulerState, wanted: Reservation) -> None:
    now = db.clock.seconds()
    if wanted.start < now - _LATE_S or wanted.end <= now:
        raise refusal(f"{wanted.shown(wanted.start)} has passed", "start it now or later")
    if wanted.start > latest_start(db):
        ahead = as_words(db.settings.scheduler.user_reservations.max_ahead_s)
        raise _over(f"a user's reservation may start {ahead} ahead at most", "max_ahead")


def require_bounds(db: SchedulerState, wanted: Reservation, count: int) -> None:
    """Raise Fault unless the site's bounds and the parent queue's rules allow one of this size."""
    require_allowed(db)
    bounds = db.settings.scheduler.user_reservations
    if count > most_nodes(db):
        raise _over(f"a user may reserve {counted(most_nodes(db), 'node')} at most", "max_nodes")
    if wanted.duration_s > bounds.max_duration_s:
        longest = as_words(bounds.max_duration_s)
        raise _over(f"a user's reservation may last {longest} at most", "max_duration")
    own = [o for o in db.reservations.values() if o.owner == wanted.owner and o.name != wanted.name]
    if len(own) >= bounds.max_per_user:
        most = counted(bounds.max_per_user, "reservation")
        names = ", ".join(sorted(one.name for one in own))
        raise _over(f"a user may have {most}, and {wanted.owner} has {names}", "max_per_user")
    queue = db.queues[str(wanted.parent_queue)]
    _require_size(queue, wanted, count)
    if queue.maxnodehours:
        node_s = count * wanted.duration_s
        node_s += sum(len(o.nodes) * o.duration_s for o in own if o.parent_queue == queue.name)
        jobs = (j for j in db.jobs.values() if (j.queue, j.user) == (queue.name, wanted.owner))
        hours = (node_s + sum(job.nodes * job.walltime_s for job in jobs)) / 3600
        if hours > queue.maxnodehours:
            most = f"{queue.maxnodehours:g} node hours (maxnodehours)"
            raise refusal(
                f"queue {queue.name} allows each user {most}, and this would make {hours:.4g}"
            )


def require_few_left_jobs(db: SchedulerState, wanted: Reservation) -> None:
    """An ended reservation's queue stays while it has jobs, so a user could keep any number."""
    ended = db.own_queues.keys() - {one.queue for one in (*db.reservations.values(), wanted)}
    most = db.settings.scheduler.user_reservations.max_per_user
    jobs = db.jobs.values() if len(ended) > most else ()
    left = sorted(ended.intersection(job.queue for job in jobs if job.user == wanted.owner))
    if len(left) > most:
        problem = f"{wanted.owner} has left jobs in {', '.join(left)}, whose reservations are over"
        raise refusal(problem, "qdel or qmove them first")


def _require_size(queue: Queue, wanted: Reservation, count: int) -> None:
    name = f"queue {queue.name}"
    if queue.state is not QueueState.RUNNING:
        raise refusal(f"{name} is {queue.state}, so its nodes cannot be reserved")
    if queue.preemptable:
        raise refusal(f"the jobs of {name} must give way, so its nodes cannot be reserved")
    if queue.maxtime_s and wanted.duration_s > queue.maxtime_s:
        raise refusal(f"the duration is over the maxtime of {name}, {as_words(queue.maxtime_s)}")
    if queue.mintime_s and wanted.duration_s < queue.mintime_s:
        raise refusal(f"the duration is under the mintime of {name}, {as_words(queue.mintime_s)}")
    for limit in ("maxusernodes", "totalnodes"):
        if (most := getattr(queue, limit)) and count > most:
            raise refusal(f"it needs {counted(count, 'node')}, and the {limit} of {name} is {most}")


def _over(problem: str, setting: str) -> Fault:
    return refusal(f"{problem} ({_SECTION}.{setting})")
