"""Show as a calendar when so many nodes are free for so long, and setres would reserve them.

Running jobs, protected jobs, reservations, and your limits and quotas count. Jobs that give way do
not. The exit status is 1 if no start fits.

examples:
  cobaltlike free -N 4 -d 2h
  cobaltlike free -N 8 -d 1d --where 'memory>=64G' --image debian -s '2027-03-01 09:00'
"""

import argparse
import shlex
import time
from collections.abc import Iterator
from datetime import date, datetime, timedelta, tzinfo
from typing import Any

from cobaltlike.cli.common.arguments import Parser, checked, count, minutes
from cobaltlike.cli.common.calls import add_debug, connect
from cobaltlike.cli.common.output import print_json, print_table
from cobaltlike.cli.jobs._options import attribute_pairs
from cobaltlike.cli.nodes._listing import add_where
from cobaltlike.parsing.durations import as_words
from cobaltlike.parsing.local_time import as_typed, own_zone_name, parse_moment, zone_named
from cobaltlike.parsing.text import counted, printable

_CELL = timedelta(minutes=30)
_CELLS = 48
_LISTED = 10
_LEGEND = "# any start in that half hour fits   + some do   . none does"

Periods = list[dict[str, float]]


def main(program: str, arguments: list[str]) -> int:
    parser = _parser(program)
    options = parser.parse_args(arguments)
    zone = own_zone_name()
    try:
        since = max(parse_moment(options.starttime, time.time(), zone_named(zone)), time.time())
    except ValueError as error:
        parser.error(str(error))
    spec = {key: getattr(options, key) for key in ("nodecount", "duration", "where", "kernel")}
    spec |= {"queue": options.queue, "project": options.project, "timezone": zone}
    spec |= {"attrs": options.attrs and dict(options.attrs), "start": since}
    given = {key: value for key, value in spec.items() if value is not None}
    reply = connect("scheduler", options.debug).call("get_free_times", given)
    if options.json:
        print_json(reply)
    else:
        _show(reply, options, since, zone)
    return int(not reply["starts"])


def _parser(program: str) -> Parser:
    parser = Parser(program, __doc__)
    add = parser.add_argument
    number = checked(count)
    length = checked(minutes)
    add(
        "-N", "-n", "--nodecount", "--nodes", metavar="N", type=number, default=1, help="default: 1"
    )
    add("-d", "-t", "--duration", metavar="TIME", type=length, default=3600, help="default: 1h")
    add("-s", "--starttime", metavar="TIME", default="now", help="look from then on")
    add_where(parser, "what the nodes must match")
    add("--attrs", metavar="K=V:...", type=checked(attribute_pairs), help="which they must have")
    add("-k", "--kernel", "--image", metavar="IMAGE", help="leave time to build this image first")
    add("-q", "--queue", help="the queue whose nodes and rules count (default: default)")
    add("-A", "--project", help="the project whose quota counts")
    parser.add_json()
    add_debug(parser, short=False)
    return parser


def _show(
    reply: dict[str, Any], options: argparse.Namespace, since: float, zone: str | None
) -> None:
    starts = reply["starts"]
    wanted = f"{counted(options.nodecount, 'node')} for {as_words(options.duration)}"
    if starts:
        print(f"Starts that fit {wanted}:\n")
        print("\n".join(calendar(starts, since, reply["until"], zone_named(zone))))
        print(f"\n{_LEGEND}\n")
        rows = [[as_typed(one["first"], zone), as_typed(one["last"], zone)] for one in starts]
        print_table(["First start", "Last start"], rows[:_LISTED])
        if rows[_LISTED:]:
            print(f"and {len(rows) - _LISTED} more, which --json lists")
    else:
        print(f"No start up to {as_typed(reply['until'], zone)} fits {wanted}.")
    if reply["refusal"]:
        print(f"\nYou cannot reserve this: {printable(reply['refusal'])}")
    elif starts:
        first = starts[0]["first"]
        start = "now" if first <= time.time() else as_typed(first, zone)
        print(f"\nTo take the first: {printable(_command(options, start))}")


def calendar(starts: Periods, since: float, until: float, zone: tzinfo | None) -> Iterator[str]:
    """A line of hours, and a line for each day with a mark for each half hour."""
    yield " " * 12 + "".join(f"{hour:<6}" for hour in range(0, 24, 3)).rstrip()
    first, last = (datetime.fromtimestamp(moment, zone).date() for moment in (since, until))
    for day in map(date.fromordinal, range(first.toordinal(), last.toordinal() + 1)):
        midnight = datetime(day.year, day.month, day.day, tzinfo=zone)
        begins = [(midnight + number * _CELL).timestamp() for number in range(_CELLS)]
        marks = (
            _mark(starts, max(begin, since), min(begin + _CELL.total_seconds(), until))
            for begin in begins
        )
        yield f"{day:%a %b %d}  {''.join(marks)}".rstrip()


def _mark(starts: Periods, begin: float, end: float) -> str:
    if end <= begin:
        return " "
    some = [one for one in starts if one["first"] < end and one["last"] >= begin]
    if not some:
        return "."
    return "#" if some[0]["first"] < begin + 60 and some[0]["last"] >= end - 60 else "+"


def _command(options: argparse.Namespace, start: str) -> str:
    attrs = options.attrs and ":".join(
        f"{key}={value}" for key, value in dict(options.attrs).items()
    )
    flags = {"-s": start, "-d": as_words(options.duration), "-N": options.nodecount}
    flags |= {"--where": options.where, "--attrs": attrs, "--image": options.kernel}
    flags |= {"-q": options.queue, "-A": options.project}
    words = (str(word) for flag, value in flags.items() if value for word in (flag, value))
    return f"setres -n NAME {shlex.join(words)}"
