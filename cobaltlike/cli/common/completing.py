"""What may come next on a command line, by the command's own parser."""

import argparse
import os
import re
import shlex
from collections.abc import Iterable

from cobaltlike.cli.commands import SUMMARIES, module_of
from cobaltlike.cli.common.arguments import Parser
from cobaltlike.client._connection import Connection
from cobaltlike.faults import Fault
from cobaltlike.parsing.text import is_name

#: By a word in an argument's metavar: the daemon, the method and the field with its values.
_SOURCES = {
    "JOBID": ("queue-manager", "get_jobs", "jobid"),
    "ID": ("queue-manager", "get_jobs", "jobid"),
    "QUEUE": ("queue-manager", "get_queues", "name"),
    "NODE": ("system", "get_resources", "name"),
    "NODES": ("system", "get_resources", "name"),
    "IMAGE": ("system", "get_images", "name"),
    "RESERVATION": ("scheduler", "get_reservations", "name"),
}
_TIMEOUT_S = 5


class _HelpRequested(BaseException):
    def __init__(self, parser: argparse.ArgumentParser) -> None:
        self.parser = parser


def complete(line: str) -> list[str] | None:
    """The words that the line's last may become. None if it may be any word, such as a file."""
    words = _split(line)
    if len(words) < 2:
        return []
    name, *typed, last = words
    if (name := os.path.basename(name)) == "cobaltlike":
        if typed in ([], ["help"]):
            flags = ["--help", "--version"] if last.startswith("-") and not typed else []
            return _starting(last, [*SUMMARIES, *flags])
        name, *typed = typed
    if name not in SUMMARIES:
        return []
    parser = parser_of(name)
    path = list[str]()
    while typed and typed[0] in _first_choices(parser):
        inner = parser_of(name, [*path, typed[0]])
        if inner.prog == parser.prog:
            break  # It is a plain choice, and no subcommand.
        parser = inner
        path = [*path, typed[0]]
        typed = typed[1:]
    return _next_words(parser, typed, last)


def parser_of(name: str, path: Iterable[str] = ()) -> argparse.ArgumentParser:
    """Run the command with --help, which does nothing else, and catch the parser that answers."""

    def catch(self: Parser, file: object = None) -> None:
        raise _HelpRequested(self)

    usual = Parser.print_help
    Parser.print_help = catch  # type: ignore[method-assign,assignment]
    try:
        module_of(name).main(name, [*path, "--help"])
    except _HelpRequested as requested:
        return requested.parser
    finally:
        Parser.print_help = usual  # type: ignore[method-assign]
    raise Fault(f"{name} has no --help")


def subcommands(name: str) -> dict[str, str]:
    """Each with the first line of its description, as a phrase."""
    outer = parser_of(name)
    found = {}
    for choice in _first_choices(outer):
        if (inner := parser_of(name, [choice])).prog != outer.prog:
            line = (inner.description or "").partition("\n")[0]
            found[choice] = line[:1].lower() + line[1:].removesuffix(".")
    return found


def _split(line: str) -> list[str]:
    """The last word is the one at the cursor, which may be empty or within quotes."""
    for closing in ("", "'", '"'):
        try:
            *typed, last = shlex.split(f"{line}.{closing}")
        except ValueError:
            continue
        return [*typed, last[:-1]]
    return []


def _positionals(parser: argparse.ArgumentParser) -> list[argparse.Action]:
    return [action for action in parser._actions if not action.option_strings]


def _first_choices(parser: argparse.ArgumentParser) -> list[str]:
    return [choice for action in _positionals(parser)[:1] for choice in action.choices or ()]


def _next_words(parser: argparse.ArgumentParser, typed: list[str], last: str) -> list[str] | None:
    flags = {flag: action for action in parser._actions for flag in action.option_strings}
    waiting = _positionals(parser)
    given = list[str]()
    open_flag: argparse.Action | None = None
    for word in typed:
        if open_flag:
            open_flag = None
        elif word.startswith("-"):
            open_flag = flags[word] if word in flags and flags[word].nargs != 0 else None
        elif waiting and waiting[0].nargs == argparse.REMAINDER:
            return None  # The rest is a script's own.
        else:
            given.append(word)
            waiting = waiting[1:] if waiting and waiting[0].nargs in (None, "?") else waiting
    if open_flag:
        return _values(open_flag, "", last, given)
    flag, equals, value = last.partition("=")
    if equals and flag in flags:
        return _values(flags[flag], f"{flag}=", value, given)
    if last.startswith("-") or not waiting:
        shown = (flag for flag, action in flags.items() if action.help != argparse.SUPPRESS)
        return _starting(last, shown)
    return _values(waiting[0], "", last, given)


def _values(action: argparse.Action, head: str, text: str, given: list[str]) -> list[str] | None:
    kinds = re.findall("[A-Z]+", str(action.metavar or action.dest.upper()))
    if action.choices:
        values = list(map(str, action.choices))
    elif kinds == ["METHOD"] and given:
        values = _ask(given[0], "listMethods")
    elif sources := [_SOURCES[kind] for kind in kinds if kind in _SOURCES]:
        values = [value for source in sources for value in _ask(*source)]
        if "IMAGE" in kinds:
            values += _ask("image-store", "get_managed_images", "name")
    else:
        return None
    listed = text[: max(text.rfind(":"), text.rfind(",")) + 1]
    return _starting(head + text, (head + listed + value for value in values))


def _ask(component: str, method: str, field: str | None = None) -> list[str]:
    """A daemon that is away must not hold up the prompt. Only plain names reach the shell."""
    specs = [[{field: "*"}]] if field and not method.endswith("_images") else []
    try:
        if not is_name(component):
            return []
        rows = Connection(component, patience_s=0, timeout_s=_TIMEOUT_S).call(method, *specs)
    except Fault:
        return []
    return [name for row in rows if is_name(name := str(row[field] if field else row))]


def _starting(text: str, words: Iterable[str]) -> list[str]:
    return [word for word in dict.fromkeys(words) if word.startswith(text)]
