"""Show what you and your projects have used of your quotas, what is left, and your fair share.

Admins set users' quotas with `set`, and projects' with `cobaltlike projects set`.

examples:
  cobaltlike quota
  cobaltlike quota --all
  cobaltlike quota set --default --max-nodes 8 --max-jobs 100
  cobaltlike quota set ann bob --node-hours 500 --period 7d
  cobaltlike quota set ann --max-nodes none --node-hours default
  cobaltlike quota rm ann
"""

import argparse
from collections.abc import Iterator
from typing import Any

from cobaltlike.cli.common.arguments import Parser
from cobaltlike.cli.common.output import moment, print_json, print_table
from cobaltlike.cli.common.quota_flags import QUOTA_FLAGS, add_quota_flags, quota_spec
from cobaltlike.client._connection import Connection
from cobaltlike.model.quotas import EVERY_USER, as_number
from cobaltlike.parsing.durations import as_words
from cobaltlike.parsing.text import printable

Row = dict[str, Any]

_AMOUNTS = {
    "nodes": "Nodes at once",
    "jobs": "Jobs in the queue",
    "node_hours": "Node hours in {period}",
    "preemptable_nodes": "Pre-emptable nodes",
    "preemptable_jobs": "Pre-emptable jobs",
    "preemptable_node_hours": "Pre-emptable node hours",
}


def main(program: str, arguments: list[str]) -> int:
    parser = _parser(program)
    options = parser.parse_args(arguments)
    connection = Connection("queue-manager")
    if options.action:
        users = [EVERY_USER.name] * options.default + options.users
        if not users:
            parser.error("name some users, or give --default")
        is_removed = options.action == "rm"
        spec = dict.fromkeys(QUOTA_FLAGS, "default") if is_removed else quota_spec(options)
        if not spec:
            parser.error("give a limit to set, such as --max-nodes")
        _print_quotas(connection.call("set_quotas", users, spec), options.json)
        return 0
    rows = connection.call("get_quotas", EVERY_USER.name if options.all else options.user)
    if options.json:
        print_json(rows)
    elif options.all:
        _print_all(rows)
    else:
        for row in rows:
            _print_holder(row, is_first=row is rows[0])
    return 0


def _parser(program: str) -> Parser:
    parser = Parser(program, __doc__)
    whose = parser.add_mutually_exclusive_group()
    whose.add_argument("-u", "--user", help="show this user's")
    whose.add_argument("--all", action="store_true", help="a line for each user and project")
    parser.add_json()
    actions = parser.add_subparsers(dest="action", metavar="ACTION")
    more = "A limit that a user has not been given, or is given as 'default', follows the default."
    setter = parser.add_action(actions, "set", "change users' quotas", more)
    add_quota_flags(setter)
    remover = parser.add_action(actions, "rm", "remove users' own quotas, or the default")
    for action in (setter, remover):
        action.add_argument("users", metavar="USER", nargs="*", help="a user's name")
        action.add_argument("--default", action="store_true", help="the quota that every user has")
        action.add_argument(
            "--json", action="store_true", default=argparse.SUPPRESS, help="print JSON"
        )
    return parser


def _print_quotas(quotas: list[Row], as_json: bool) -> None:
    if as_json:
        print_json(quotas)
        return
    keys = "max_nodes", "max_jobs", "node_hours", "max_preemptable_nodes"
    print_table(
        ["User", "Nodes", "Jobs", "NodeHours", "PreemptableNodes", "Period"],
        (
            [_name(one["user"]), *(_number(one[key]) for key in keys), as_words(one["period"])]
            for one in quotas
        ),
    )


def _print_all(rows: list[Row]) -> None:
    keys = "nodes", "jobs", "node_hours", "preemptable_nodes"
    print_table(
        ["Kind", "Name", "Nodes", "Jobs", "NodeHours", "PreemptableNodes", "Period", "RecentUse"],
        (
            [
                *(row["kind"], _name(row["name"])),
                *(_used_of(row[key], row["name"] == EVERY_USER.name) for key in keys),
                *(as_words(row["period"]), f"{row['fair_share']['used']:.0%}"),
            ]
            for row in rows
        ),
    )


def _print_holder(row: Row, is_first: bool) -> None:
    if not is_first:
        print()
    print_table(
        [printable(f"{row['kind'].title()} {row['name']}"), "Used", "Limit", "Left"],
        (
            [
                label.format(period=as_words(row["period"])),
                *(_number(row[key][part]) for part in ("used", "limit", "left")),
            ]
            for key, label in _AMOUNTS.items()
            if _is_shown(key, row[key])
        ),
    )
    print("\n".join(_notes(row["node_hours"], row["fair_share"])))


def _is_shown(key: str, amount: Row) -> bool:
    has_own_limit = key == "preemptable_nodes" and amount["limit"] is not None
    return bool(amount["used"] or has_own_limit or not key.startswith("preemptable"))


def _notes(hours: Row, share: Row) -> Iterator[str]:
    if hours["held"] >= 0.0001:
        yield f"Running jobs and reservations hold {_number(hours['held'])} of the node hours used."
    if (hours["next_freed"] or 0) >= 0.0001 and hours["limit"] is not None:
        yield f"The next {_number(hours['next_freed'])} free at {moment(hours['next_freed_at'])}."
    entitled = "" if share["entitled"] is None else f", for a share of {share['entitled']:.0%}"
    yield f"Fair share: {share['used']:.0%} of all recent use{entitled}."


def _used_of(amount: Row, is_default: bool) -> str | None:
    if is_default:
        return _number(amount["limit"])
    limit = "" if amount["limit"] is None else f" of {_number(amount['limit'])}"
    return f"{_number(amount['used'])}{limit}"


def _name(name: str) -> str:
    return "(default)" if name == EVERY_USER.name else name


def _number(amount: float | None) -> str | None:
    return None if amount is None else as_number(amount)
