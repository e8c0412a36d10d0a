"""What the commands' parsers share."""

import argparse
import os
import sys
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, NoReturn, TypeVar

from cobaltlike import __version__
from cobaltlike.model.arrays import job_name
from cobaltlike.parsing.durations import parse_duration
from cobaltlike.parsing.text import printable, quoted

T = TypeVar("T")


class _Formatter(argparse.RawDescriptionHelpFormatter):
    """One is made for every flag. Left to find the width, it imports all of shutil."""

    def __init__(self, prog: str) -> None:
        super().__init__(prog, width=_columns() - 2)


@cache
def _columns() -> int:
    given = os.environ.get("COLUMNS", "")
    if given.isdecimal() and int(given):
        return int(given)
    return (os.isatty(1) and os.get_terminal_size(1).columns) or 80


class Parser(argparse.ArgumentParser):
    """A command's argument parser, with the description and examples of its docstring."""

    def __init__(self, prog: str, doc: str | None = None, **options: object) -> None:
        description, _, examples = (doc or "").partition("\n\nexamples:")
        settings = {
            "description": description,
            "epilog": examples and f"examples:{examples}",
            "formatter_class": _Formatter,
        }
        super().__init__(prog, **settings | options)  # type: ignore[arg-type]
        self._intermixed: Sequence[str] = ()  # The words that are being parsed in that way.

    def parse_args(self, args: Any = None, namespace: Any = None) -> Any:
        options, unknown = self.parse_known_args(args, namespace)
        if unknown:
            self.error(self._unrecognized(unknown, args or ()))
        return options

    def parse_intermixed_args(self, args: Any = None, namespace: Any = None) -> Any:
        self._intermixed = args or ()
        try:
            options, unknown = self.parse_known_intermixed_args(args, namespace)
        finally:
            self._intermixed = ()
        if unknown:
            self.error(self._unrecognized(unknown, args or ()))
        return options

    def add_action(
        self, actions: "argparse._SubParsersAction[Parser]", name: str, help: str, more: str = ""
    ) -> "Parser":
        """A sub-command, with those of this command's examples that name it."""
        examples = [
            line for line in (self.epilog or "").splitlines() if line.split()[2:3] == [name]
        ]
        description = f"{help[0].upper()}{help[1:]}.\n\n{more}".strip()
        doc = "\n".join([description, "", "examples:", *examples])
        return actions.add_parser(name, help=help, doc=doc)

    def add_json(self) -> None:
        self.add_argument("--json", action="store_true", help="print JSON")

    def add_jobs(self, nargs: str = "+") -> None:
        help = "an id, or a whole array as in 1000[]"
        self.add_argument("jobs", metavar="JOBID", type=checked(job_name), nargs=nargs, help=help)

    def add_customary(self, *idle: str) -> None:
        """The flags that all of Cobalt's commands have, and `idle` ones that do nothing there."""
        self.add_argument("--version", action="version", version=f"cobaltlike {__version__}")
        self.add_argument("-d", "--debug", *idle, action="store_true", help=argparse.SUPPRESS)

    def error(self, message: str) -> NoReturn:
        if self._intermixed:  # The value of an unknown flag may have been taken for an argument.
            from cobaltlike.cli.common.flag_hints import unknown_flag

            if flag := unknown_flag(self, self._intermixed):
                message = self._unrecognized([flag], self._intermixed)
        self.exit(2, f"{self.prog}: {printable(message)} (see --help)\n")

    def warn(self, message: str) -> None:
        print(f"{self.prog}: {printable(message)}", file=sys.stderr)

    def _unrecognized(self, words: Sequence[str], typed: Sequence[str]) -> str:
        from cobaltlike.cli.common.flag_hints import hint  # Only errors pay for this import.

        flag = next((word for word in words if word.startswith("-")), None)
        return f"unrecognized arguments: {' '.join(words)}{hint(self, flag, typed) if flag else ''}"


def checked(convert: Callable[[str], T]) -> Callable[[str], T]:
    """Have argparse show a converter's own message."""

    def wrapper(text: str) -> T:
        try:
            return convert(text)
        except ValueError as error:
            raise argparse.ArgumentTypeError(str(error)) from None

    return wrapper


def job_id(text: str) -> int:
    if not (text.strip().isdecimal() and len(text) < 10):
        raise ValueError(f"{quoted(text)} is not a job's id")
    return int(text)


def minutes(text: str) -> float:
    """In seconds. A bare number is minutes, as everywhere in Cobalt."""
    return parse_duration(text, bare_unit_s=60)


def count(text: str) -> int:
    if not (text.strip().isdecimal() and len(text) < 10 and int(text) > 0):
        raise ValueError(f"{quoted(text)} is not a whole number of 1 or more")
    return int(text)
