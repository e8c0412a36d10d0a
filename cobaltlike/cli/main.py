"""Finds the command, runs it, and turns its failure into one line."""

import gc
import os
import sys

from cobaltlike import __version__
from cobaltlike.cli.commands import COMMANDS, SUMMARIES, module_of
from cobaltlike.faults import Fault
from cobaltlike.parsing.text import printable, suggestion

_YOUNG_OBJECTS = 100_000  # More than most commands ever make.


def main() -> int:
    """cobaltlike COMMAND [ARGUMENT...]"""
    match sys.argv[1:]:
        case [] | ["-h" | "--help" | "help"]:
            print(_overview())
        case ["--version"]:
            print(f"cobaltlike {__version__}")
        case ["help", name, *path] if name in SUMMARIES:
            from cobaltlike.cli.common.completing import subcommands

            path = [word for word in path[:1] if word in subcommands(name)]
            return run(name, f"cobaltlike {name}", [*path, "--help"])
        case [name, *arguments] if name in SUMMARIES:
            return _run_briefly(name, f"cobaltlike {name}", arguments)
        case ["help", name, *_] | [name, *_]:
            print(f"cobaltlike: no command {name!r}{suggestion(name, SUMMARIES)}", file=sys.stderr)
            return 2
    return 0


def alias() -> int:
    """One of Cobalt's commands, called by its own name."""
    name = os.path.basename(sys.argv[0])
    return _run_briefly(name, name, sys.argv[1:])


def _run_briefly(name: str, program: str, arguments: list[str]) -> int:
    """As the whole of a process, which can do with less garbage collection."""
    gc.set_threshold(_YOUNG_OBJECTS)
    status = run(name, program, arguments)
    gc.freeze()  # Or Python's last collection would take a tenth of the command's time.
    return status


def run(name: str, program: str, arguments: list[str]) -> int:
    if arguments == ["--version"]:
        print(f"cobaltlike {__version__}")
        return 0
    try:
        status = module_of(name).main(program, arguments)
        sys.stdout.flush()
        return int(status)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except KeyboardInterrupt:
        return 130
    except Fault as fault:
        problem = str(fault)
    except UnicodeEncodeError as error:
        character = ascii(error.object[error.start])
        problem = f"cannot write {character} in {error.encoding}; check the text and your locale"
    except OSError as error:
        problem = f"{error.filename}: {error.strerror}" if error.filename else str(error)
    print(f"{program}: {printable(problem)}", file=sys.stderr)
    return 1


def _overview() -> str:
    lines = [
        "usage: cobaltlike COMMAND [ARGUMENT...]",
        "",
        "A batch scheduler for bare-metal testbeds.",
    ]
    for title, group in COMMANDS.items():
        lines += ["", f"{title}:", *(f"  {name:12}{SUMMARIES[name]}" for name in group)]
    return "\n".join([*lines, "", "'cobaltlike COMMAND --help' says more."])
