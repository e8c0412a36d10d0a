"""cqadm's flags for jobs."""

import argparse

from cobaltlike.cli.common.arguments import Parser, checked, minutes
from cobaltlike.cli.common.job_changes import Job, JobChanges, after_release
from cobaltlike.cli.common.output import hosts
from cobaltlike.model.arrays import job_name
from cobaltlike.parsing.durations import as_clock, as_minutes

_HOLDS = (
    (
        "admin_hold",
        True,
        "--admin-hold --hold",
        "hold them, so that only an admin can release them",
    ),
    ("admin_hold", False, "--admin-release --release", "lift that hold"),
    ("user_hold", True, "--user-hold", "hold them, as qhold does"),
    ("user_hold", False, "--user-release", "lift that hold"),
)


def add_job_flags(parser: Parser) -> None:
    add = parser.add_argument_group("for jobs").add_argument
    for field, value, flags, help in _HOLDS:
        add(*flags.split(), dest=field, action="store_const", const=value, help=help)
    add("--queue", help="move them to this queue")
    help = "set their walltime; a running job's can be raised, whatever that delays"
    add("--time", type=checked(minutes), help=help)
    help = "start one job on these nodes now, whatever its queue's state and limits"
    add("--run", metavar="NODES", type=checked(_nodes), help=help)
    add("--kill", action="store_true", help="delete them")
    add("--preempt", action="store_true", help="have pre-emptable jobs give their nodes up now")
    help = "stop them, and put them back in the queue; with --hold, on hold"
    add("--requeue", action="store_true", help=help)
    add("--reason", metavar="TEXT", help="with --kill, --preempt or --requeue: why, for the owners")


def is_for_jobs(options: argparse.Namespace) -> bool:
    return bool(_updates(options) or options.run or stops_jobs(options))


def stops_jobs(options: argparse.Namespace) -> bool:
    return bool(options.kill or options.preempt or options.requeue)


def change_jobs(parser: Parser, options: argparse.Namespace) -> int:
    try:
        options.jobs = [job_name(name) for name in options.names]
    except ValueError as error:
        parser.error(str(error))
    changes = JobChanges(parser, options)
    updates = _updates(options)
    holds = options.requeue and updates == {"admin_hold": True}
    actions = updates and not holds, options.run, options.kill, options.preempt, options.requeue
    if sum(map(bool, actions)) > 1:
        parser.error("--run, --kill, --preempt and --requeue cannot go with another change")
    if options.kill:
        return changes.delete()
    if options.preempt:
        results = changes.call_for_each("preempt_jobs", None, options.force, options.reason)
        return changes.conclude(results, "pre-empt", lambda _: "being pre-empted")
    if options.requeue:
        results = changes.call_for_each("requeue_jobs", None, options.force, options.reason, holds)
        news = f"being stopped, and will be {'held' if holds else 'queued'}"
        return changes.conclude(results, "requeue", lambda _: news)
    if options.run:
        if len(options.jobs) > 1:
            parser.error("--run takes one job")
        news = f"starting on {hosts(options.run)}"
        return changes.conclude(
            changes.call_for_each("run_jobs", options.run), "start", lambda _: news
        )
    if updates.keys() == {"walltime"}:
        return changes.alter(updates, "change", _walltime, also_active=True)
    return changes.alter(updates, "change", lambda job: _describe(job, updates))


def _updates(options: argparse.Namespace) -> dict[str, object]:
    updates = {field: getattr(options, field) for field in ("admin_hold", "user_hold", "queue")}
    updates["walltime"] = None if options.time is None else as_minutes(options.time)
    return {field: value for field, value in updates.items() if value is not None}


def _describe(job: Job, updates: dict[str, object]) -> str:
    news = []
    if "queue" in updates:
        news.append(f"in queue {job['queue']}")
    if "walltime" in updates:
        news.append(_walltime(job))
    if holds := [updates[field] for field in ("admin_hold", "user_hold") if field in updates]:
        news.append("held" if any(holds) else after_release(job))
    return " and ".join(news)


def _walltime(job: Job) -> str:
    return f"given a walltime of {as_clock(60 * job['walltime'])}"


def _nodes(text: str) -> list[str]:
    from cobaltlike.parsing.hostlists import expand  # Slow to import, and seldom needed.

    return expand(text.replace(":", ","))
