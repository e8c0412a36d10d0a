"""Add, change, list or delete queues; hold, start, requeue or delete anyone's jobs.

A new queue is stopped: it takes jobs, and starts none. Its properties are users, groups,
mintime, maxtime, maxqueued, maxuserjobs, maxnodehours, maxrunning, maxtotaljobs,
maxusernodes, totalnodes, cron, priority, policy, kernel, adminemail, preemptable, state, and
for leases provider, maxleased and overflow.

examples:
  cqadm --addq short
  cqadm --setq 'maxtime=1h maxrunning=5' short
  cqadm --start short
  cqadm --unsetq maxtime short
  cqadm --getq
  cqadm --admin-hold 1000 1001
  cqadm --run 'node[01-02]' 1002
  cqadm --requeue --hold --reason 'node02 needs a new disk' 1002
"""

import argparse
import re

from cobaltlike.cli.admin._cqadm_jobs import add_job_flags, change_jobs, is_for_jobs, stops_jobs
from cobaltlike.cli.common.arguments import Parser, checked, count
from cobaltlike.cli.common.output import print_json, print_table
from cobaltlike.cli.common.queue_table import FOR_ADMINS, PROPERTIES, fetch_queues, queue_rows
from cobaltlike.client._connection import Connection
from cobaltlike.faults import Fault
from cobaltlike.parsing.text import printable, quoted, suggestion

Updates = dict[str, str | None]

_STATES = {
    "start": ("running", "take jobs, and start them"),
    "stop": ("stopped", "take jobs, but start none"),
    "drain": ("draining", "start the jobs that wait, but take no more"),
    "kill": ("dead", "neither take nor start jobs; running ones go on"),
}


def main(program: str, arguments: list[str]) -> int:
    parser = _parser(program)
    options = parser.parse_intermixed_args(_regrouped(arguments))
    names = list(dict.fromkeys(options.names))
    updates = _updates(options)
    _check_usage(parser, options, updates)
    if is_for_jobs(options):
        return change_jobs(parser, options)
    manager = Connection("queue-manager")
    if options.setjobid:
        manager.call("set_jobid", options.setjobid)
        print(f"the next job is {options.setjobid}")
    elif options.savestate:
        print(printable(manager.call("save", options.savestate)))
    elif options.getq:
        _list(names, options.json)
    else:
        _change(manager, options, names, updates)
    return 0


def _list(names: list[str], as_json: bool) -> None:
    queues = fetch_queues(names)
    _require(names, [queue["name"] for queue in queues])
    if as_json:
        print_json(queues)
    elif queues:
        print_table(*queue_rows(queues, FOR_ADMINS))


def _change(
    manager: Connection, options: argparse.Namespace, names: list[str], updates: Updates
) -> None:
    specs = [{"name": name} for name in names]
    if options.addq:
        queues = manager.call("add_queues", [{"state": "*"} | spec | updates for spec in specs])
        news = f"added, and {queues[0]['state']}"
    else:
        _require(names, [queue["name"] for queue in manager.call("get_queues", [{"name": "*"}])])
        if options.delq:
            queues = manager.call("del_queues", specs, options.force)
            news = "deleted"
        else:
            queues = manager.call("set_queues", specs, updates)
            news = _describe(updates)
    if not (changed := [queue["name"] for queue in queues]):
        raise Fault("no queue matches; nothing was changed")
    if options.json and options.delq:
        print_json(queues)
    elif options.json:
        _list(changed, as_json=True)
    else:
        print(f"{', '.join(changed)}: {news}")


def _parser(program: str) -> Parser:
    parser = Parser(program, __doc__, allow_abbrev=False)
    help = "'*' stands for every queue, and 1000[] for a whole array"
    parser.add_argument("names", metavar="QUEUE|JOBID", nargs="*", help=help)
    action = parser.add_mutually_exclusive_group()
    action.add_argument("--addq", action="store_true", help="add queues")
    action.add_argument("--delq", action="store_true", help="delete them, if they are empty")
    action.add_argument("--getq", action="store_true", help="list them")
    help = "raise the id that the next job gets"
    action.add_argument("-j", "--setjobid", metavar="ID", type=checked(count), help=help)
    help = "say where the state is: it is always saved, and FILE is not written"
    action.add_argument("--savestate", metavar="FILE", help=help)
    help = "with --delq: their jobs too; with --kill, --preempt or --requeue: SIGKILL at once"
    parser.add_argument("-f", "--force", action="store_true", help=help)
    states = parser.add_mutually_exclusive_group()
    for verb, (state, help) in _STATES.items():
        # In Cobalt, a bare --kill is for jobs.
        flags = ["--killq"] if verb == "kill" else [f"--{verb}", f"--{verb}q"]
        states.add_argument(*flags, dest="state", action="store_const", const=state, help=help)
    for flag, metavar, convert, help in (
        ("--setq", "'KEY=VALUE ...'", _assignments, "set properties"),
        ("--unsetq", "'KEY ...'", _removals, "lift restrictions"),
    ):
        parser.add_argument(
            flag, metavar=metavar, type=checked(convert), action="append", default=[], help=help
        )
    parser.add_argument("--policy", metavar="FORMULA", help="the score of their jobs")
    parser.add_json()
    parser.add_customary()
    add_job_flags(parser)
    return parser


def _regrouped(arguments: list[str]) -> list[str]:
    """Lets '--setq a=1 b=2' go without quotes. No queue has = in its name."""
    words: list[str] = []
    for word in arguments:
        if words[-2:-1] == ["--setq"] and re.match(r"\w+=", word):
            words[-1] += f" {word}"
        else:
            words.append(word)
    return words


def _updates(options: argparse.Namespace) -> Updates:
    updates: Updates = {"state": options.state} if options.state else {}
    updates |= {"policy": options.policy} if options.policy else {}
    for change in (*options.unsetq, *options.setq):
        updates |= change
    return updates


def _check_usage(parser: Parser, options: argparse.Namespace, updates: Updates) -> None:
    alone = options.delq or options.getq or options.setjobid or options.savestate
    if not (updates or options.addq or alone or is_for_jobs(options)):
        parser.error("say what to do, such as --getq, --addq, --start or --kill")
    if is_for_jobs(options) and (updates or options.addq or alone):
        parser.error("flags for jobs cannot go with flags for queues")
    if updates and alone:
        parser.error("--delq, --getq, --setjobid and --savestate cannot go with a change")
    if options.reason is not None and not stops_jobs(options):
        parser.error("--reason goes with --kill, --preempt or --requeue")
    if options.setjobid or options.savestate:
        if options.names:
            parser.error("--setjobid and --savestate take no queue or job")
    elif not (options.names or options.getq):
        parser.error(f"name the {'jobs' if is_for_jobs(options) else 'queues'}")


def _assignments(text: str) -> Updates:
    updates: Updates = {}
    # A formula and a cron have spaces, so only a key and a single = end such a value.
    for word in re.split(r"\s+(?=\w+=(?!=))", text.strip()):
        key, _, value = word.partition("=")
        if not value:
            raise ValueError(f"{quoted(word)} is not KEY=VALUE; --unsetq lifts a restriction")
        updates[_property(key, (*PROPERTIES, "state"))] = value
    return updates


def _removals(text: str) -> Updates:
    return {_property(key, PROPERTIES): None for key in re.split(r"[\s,]+", text.strip())}


def _property(key: str, known: tuple[str, ...]) -> str:
    if key.lower() not in known:
        raise ValueError(f"no property {quoted(key)}{suggestion(key.lower(), known)}")
    return key.lower()


def _require(names: list[str], known: list[str]) -> None:
    for name in names:
        if name not in (*known, "*"):
            raise Fault(f"there is no queue {quoted(name)}{suggestion(name, known)}")


def _describe(updates: Updates) -> str:
    return ", ".join(
        f"{key} unset" if value is None else f"{key}={value}" for key, value in updates.items()
    )
