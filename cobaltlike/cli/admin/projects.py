"""List the projects, or add, change and remove them.

Once a site has a project, only its members can charge it with 'qsub -A'. In the listing, a star
marks your default project, and a plus the others that you are in.

examples:
  cobaltlike projects
  cobaltlike projects add optics --members ann,bob --leads ann --max-nodes 8
  cobaltlike projects add course --members @students --node-hours 500 --ends 2027-06-30
  cobaltlike projects set optics --add-members cat --remove-members bob
  cobaltlike projects set optics --share 2 --max-nodes none
  cobaltlike projects default optics
  cobaltlike projects rm course
"""

import argparse
import re
import time
from datetime import date, timedelta
from typing import Any

from cobaltlike.cli.common.arguments import Parser, checked
from cobaltlike.cli.common.output import moment, print_json, print_table
from cobaltlike.cli.common.quota_flags import add_quota_flags, quota_spec
from cobaltlike.client._connection import Connection
from cobaltlike.parsing.durations import as_words
from cobaltlike.parsing.local_time import parse_moment
from cobaltlike.parsing.text import counted

Project = dict[str, Any]

_SET = """\
Its leads may change its members, and admins everything. The waiting jobs of a user who may no
longer charge it are held, and running ones go on."""
_ENDS = "now, never, +90d, 2027-06-30 or '2027-06-30 12:00'"
_LIMITS = {"max_nodes": "node", "max_jobs": "job", "max_preemptable_nodes": "pre-emptable node"}


def main(program: str, arguments: list[str]) -> int:
    parser = _parser(program)
    options = parser.parse_args(arguments)
    manager = Connection("queue-manager")
    match options.action:
        case None:
            _list(parser, manager.call("get_projects"), options.json)
        case "rm":
            manager.call("del_project", options.name)
            print(f"removed project {options.name}")
        case "default":
            manager.call("set_default_project", options.name, options.user)
            whose = f"{options.user}'s" if options.user else "your"
            print(f"{options.name} is {whose} default project")
        case action:
            spec = _spec(options)
            if action == "set" and not spec:
                parser.error("say what to change")
            project = manager.call(f"{action}_project", options.name, spec)
            for warning in project["warnings"]:
                parser.warn(f"warning: {warning}")
            if options.json:
                print_json(project)
            else:
                _print([project])
    return 0


def _parser(program: str) -> Parser:
    parser = Parser(program, __doc__)
    parser.add_json()
    actions = parser.add_subparsers(dest="action", metavar="ACTION")
    add = parser.add_action(actions, "add", "add a project")
    change = parser.add_action(actions, "set", "change a project", _SET)
    remove = parser.add_action(
        actions, "rm", "remove a project without waiting jobs or reservations"
    )
    default = parser.add_action(actions, "default", "choose the project for jobs that name none")
    default.add_argument("-u", "--user", help="for admins: choose it for this user")
    for each in (add, change, remove, default):
        each.add_argument("name", metavar="NAME", help="the project")
    for each in (add, change):
        _add_names(each, "--members", "its users, and its Unix groups as @GROUP")
        _add_names(each, "--leads", "the users who may change its members, and are members too")
        each.add_argument("--share", metavar="N", help="its weight in fair share (1)")
        help = f"when it can no longer be charged: {_ENDS}; a date is its last day"
        each.add_argument("--ends", metavar="TIME", type=checked(_end), help=help)
        each.add_argument(
            "--json", action="store_true", default=argparse.SUPPRESS, help="print JSON"
        )
        add_quota_flags(each)
    _add_names(change, "--add-members", "more users or @GROUPs")
    _add_names(change, "--remove-members", "users or @GROUPs that leave")
    return parser


def _add_names(parser: Parser, flag: str, help: str) -> None:
    def names(text: str) -> list[str]:
        return text.replace(",", " ").split()

    parser.add_argument(flag, metavar="A,B", action="extend", type=names, help=help)


def _end(text: str) -> float | str:
    """Empty for never."""
    if text.lower() in ("never", "none"):
        return ""
    if re.fullmatch(r"[12]\d{3}-\d\d-\d\d", text):
        text = str(date.fromisoformat(text) + timedelta(days=1))
    return parse_moment(text, time.time(), None, _ENDS)


def _spec(options: argparse.Namespace) -> Project:
    given = {key: getattr(options, key) for key in ("leads", "share", "ends")}
    spec = {key: value for key, value in given.items() if value is not None} | quota_spec(options)
    for verb in ("", "add_", "remove_"):
        if (names := getattr(options, f"{verb}members", None)) is not None:
            spec[f"{verb}members"] = [name for name in names if not name.startswith("@")]
            spec[f"{verb}groups"] = [name[1:] for name in names if name.startswith("@")]
    return spec


def _list(parser: Parser, projects: list[Project], as_json: bool) -> None:
    if as_json:
        print_json(projects)
    elif projects:
        _print(projects)
    else:
        parser.warn("the site has no projects, so 'qsub -A' takes any label")


def _print(projects: list[Project]) -> None:
    print_table(["Project", "Share", "Ends", "Quota", "Leads", "Members"], map(_row, projects))


def _row(project: Project) -> list[object]:
    mark = " *" if project.get("is_default") else " +" if project.get("is_member") else ""
    ends = moment(project["ends"])
    members = [*project["members"], *(f"@{group}" for group in project["groups"])]
    return [
        project["name"] + mark,
        f"{project['share']:.7g}",
        f"{ends} (ended)" if project["has_ended"] else ends,
        _quota(project),
        ",".join(project["leads"]),
        ",".join(members),
    ]


def _quota(project: Project) -> str:
    limits = (pair for pair in _LIMITS.items() if project[pair[0]] is not None)
    parts = [counted(project[key], noun) for key, noun in limits]
    if project["node_hours"] is not None:
        parts.append(f"{project['node_hours']:.7g} node hours in {as_words(project['period'])}")
    return ", ".join(parts)
